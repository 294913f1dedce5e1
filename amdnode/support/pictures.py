"""Reads JPEG, PNG and TIFF files, and writes PNG."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from amdnode.domain.arrays import Mask, Pixels
from amdnode.support.errors import UserError

SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp")
_MOST_PAINTED = 0.5  # more is a white ground, or the photograph itself under the outline


def read_picture(path: Path, *, colour: bool) -> Pixels:
    """The file as 8-bit RGB or grey."""
    return _read(path, cv2.IMREAD_COLOR_RGB if colour else cv2.IMREAD_GRAYSCALE)


def read_mask(path: Path) -> Mask:
    """Where a picture is painted: in any colour on black, or on a transparent ground."""
    picture = np.atleast_3d(_read(path, cv2.IMREAD_UNCHANGED))
    transparent = picture.shape[2] == 4 and not picture[..., 3].all()
    paint = picture[..., 3] if transparent else picture[..., :3].max(axis=2)
    painted = paint > paint.max() / 2
    if np.mean(paint > paint.max() / 10) > _MOST_PAINTED:
        raise UserError(f"{path} is mostly painted. Save the outline alone, filled in, on black or on a clear ground.")
    return painted


def write_png(path: Path, pixels: Pixels) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1])


def _read(path: Path, flags: int) -> NDArray[Any]:
    picture = cv2.imread(str(path), flags)
    if picture is None:
        raise UserError(f"{path} is missing, or is no JPEG, PNG or TIFF image.")
    return picture
