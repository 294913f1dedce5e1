"""What a frame's pixels say of its colours, where the header may be wrong."""

import cv2
import numpy as np

from amdnode.domain.arrays import Pixels

_YCBCR_TO_RGB = np.array([[1, 0, 1.402, -179.456], [1, -0.344136, -0.714136, 135.459], [1, 1.772, 0, -226.816]])
_GAMUT_SLACK = 24  # lossy compression pushes true colours a little outside
_MOST_OUT_OF_GAMUT = 0.02
_LEAST_RED_CHROMA = 100  # neutral is 128, and no eye is cyan


def as_rgb(frame: Pixels, *, labelled_ybr: bool) -> Pixels:
    """Three stored components as RGB. Transcoders leave stale labels, so the label only settles a doubt.

    RGB read as YCbCr gives colours that do not exist, or a cyan picture. YCbCr read as RGB gives a blue one.
    """
    sample = frame[::8, ::8].astype(np.float32)
    out_of_gamut = (np.abs(cv2.transform(sample, _YCBCR_TO_RGB) - 127.5) > 127.5 + _GAMUT_SLACK).any(axis=2).mean()
    _, second, third = np.median(sample, axis=(0, 1))
    possible = out_of_gamut < _MOST_OUT_OF_GAMUT and third >= _LEAST_RED_CHROMA
    if not possible or not (labelled_ybr or third >= second):
        return frame
    return cv2.transform(frame, _YCBCR_TO_RGB)


def is_grey(frame: Pixels) -> bool:
    """True also of grey stored as RGB, with a little compression noise or a few coloured marks."""
    return frame.ndim == 2 or bool(np.mean(np.ptp(frame[::8, ::8].transpose(2, 0, 1).copy(), axis=0) > 6) < 0.02)


def is_blank(frame: Pixels) -> bool:
    return bool(frame[::8, ::8].std() <= 8)


def is_page(frame: Pixels) -> bool:
    """Whether it is mostly white paper, as a rendered report or a scanned letter is."""
    return bool(np.mean(np.atleast_3d(frame[::8, ::8]).min(axis=2) >= 245) > 0.4)
