"""Brings any scanner's B-scan to the size and grey levels that the networks expect."""

import cv2
import numpy as np

from amdnode.domain.arrays import Mask, Pixels, resize

# Most scanners image about 2 mm of depth whatever their row count, so a fixed size is also a nearly fixed scale.
SEGMENT_SHAPE = (512, 384)
STAGE_SHAPE = (288, 224)
_ZERO_DELAY_ROWS = 8  # some scanners leave a bright line along the top, which would pass for a membrane


def standardise(bscan: Pixels, shape: tuple[int, int] = SEGMENT_SHAPE) -> Pixels:
    """The scan at the segmentation size, its noise floor black and its brightest tissue white."""
    scan = resize(bscan, *shape)
    blank = padding(scan)
    blank[:_ZERO_DELAY_ROWS] = True
    counts = cv2.calcHist([scan], [0], (~blank).view(np.uint8), [256], [0, 256]).ravel().astype(int)
    counts[0] = 0
    if not counts.any():
        return np.zeros(shape, np.uint8)
    floor, peak = np.searchsorted(np.cumsum(counts) / counts.sum(), (0.25, 0.997))
    lookup = np.clip((np.arange(256) - floor) * 240 / max(peak - floor, 8), 0, 255).astype(np.uint8)
    return cv2.LUT(scan, lookup) * ~blank


def padding(scan: Pixels) -> Mask:
    """The white wedges that alignment leaves along the edges of some exports."""
    count, regions = cv2.connectedComponents((scan >= 245).view(np.uint8))
    edge = np.concatenate([regions[0], regions[-1], regions[:, 0], regions[:, -1]])
    is_padding = np.bincount(edge, minlength=count) >= 16
    is_padding[0] = False
    if not is_padding.any():
        return np.zeros(scan.shape, bool)
    return cv2.dilate(is_padding[regions].astype(np.uint8), np.ones((5, 5), np.uint8)) > 0
