"""Array types, and the conversions that training and serving must agree on."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

type Pixels = NDArray[np.uint8]
type Floats = NDArray[np.floating[Any]]
type Mask = NDArray[np.bool_]
type Point = tuple[float, float]  # x, y
INPUT_MEAN, INPUT_SCALE = 128.0, 64.0


def resize(image: NDArray[Any], rows: int, columns: int) -> NDArray[Any]:
    """Resample without aliasing: by area where the image shrinks, linearly where it grows."""
    shrinks = rows < image.shape[0] or columns < image.shape[1]
    return cv2.resize(image, (columns, rows), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def between(upper: Floats, lower: Floats, rows: int) -> Mask:
    """In each column, the pixels from one line down to another."""
    depth = np.arange(rows)[:, None]
    return (depth >= upper) & (depth < lower)


def to_batch(images: Sequence[Pixels]) -> Floats:
    """Grey or RGB images as a network's input: batch, channel, row, column."""
    stacked = np.stack([np.atleast_3d(image) for image in images]).astype(np.float32)
    return ((stacked - INPUT_MEAN) / INPUT_SCALE).transpose(0, 3, 1, 2)


def sigmoid(logits: Floats | float) -> Floats:
    return np.exp(-np.logaddexp(0, -logits))
