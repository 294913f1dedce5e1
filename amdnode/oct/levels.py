"""Brings any scanner's B-scan to the size and grey levels that the networks expect."""

import cv2
import numpy as np

from amdnode.arrays import Mask, Pixels, resize

# Most scanners image about 2 mm of depth whatever their row count, so a fixed size is also a nearly fixed scale.
SEGMENT_SHAPE = (512, 384)
STAGE_SHAPE = (288, 224)
_ZERO_DELAY_ROWS = 8  # some scanners leave a bright line along the top, which would pass for a membrane


def standardise(bscan: Pixels, shape: tuple[int, int] = SEGMENT_SHAPE) -> Pixels:
    """The scan at the segmentation size, its noise floor black and its brightest tissue white."""
    scan = resize(bscan, *shape)
    blank = padding(scan)
    blank[:_ZERO_DELAY_ROWS] = True
    imaged = scan[~blank & (scan > 0)]
    if imaged.size == 0:
        return np.zeros(shape, np.uint8)
    share = np.cumsum(np.bincount(imaged)) / imaged.size
    floor, peak = np.searchsorted(share, (0.25, 0.997))
    levels = np.clip((np.arange(256) - floor) * 240 / max(peak - floor, 8), 0, 255).astype(np.uint8)
    return levels[scan] * ~blank


def padding(scan: Pixels) -> Mask:
    """The white wedges that alignment leaves along the edges of some exports."""
    _, regions = cv2.connectedComponents((scan >= 245).astype(np.uint8))
    edge = np.concatenate([regions[0], regions[-1], regions[:, 0], regions[:, -1]])
    is_padding = np.bincount(edge, minlength=regions.max() + 1) >= 16
    is_padding[0] = False
    return cv2.dilate(is_padding[regions].astype(np.uint8), np.ones((5, 5), np.uint8)) > 0
