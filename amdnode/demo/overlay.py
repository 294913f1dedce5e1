"""Draws a SEG on its source image, from the two DICOM objects alone."""

from collections.abc import Mapping

import cv2
import numpy as np
from pydicom import Dataset

from amdnode.domain.arrays import Mask, Pixels
from amdnode.ingest.header import Instance
from amdnode.ingest.pixels import decode
from amdnode.report.overlays import legend, planes_by_frame


def masks_by_frame(seg: Dataset) -> dict[tuple[str, int], dict[int, Mask]]:
    """For each source instance and frame number, each segment's mask."""
    planes = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
    return {
        key: {segment: planes[index] > 0 for segment, index in own.items()} for key, own in planes_by_frame(seg).items()
    }


def draw(seg: Dataset, sources: Mapping[str, Instance]) -> Pixels:
    """The source frame with the most lesion in it, outlined in the SEG's own colours."""
    (uid, number), masks = max(masks_by_frame(seg).items(), key=lambda item: sum(m.sum() for m in item[1].values()))
    picture = np.atleast_3d(decode(sources[uid])[number - 1]) * np.ones(3, np.uint8)
    for segment, mask in masks.items():
        outlines, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        cv2.drawContours(picture, outlines, -1, legend(seg)[segment][1], 1 + max(mask.shape) // 1200)
    return picture
