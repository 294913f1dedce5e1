"""The study page's pictures, from the stored images and the SEGs that were sent."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pydicom import dcmread
from pydicom.pixels.utils import pixel_array

from amdnode.domain.arrays import Pixels, resize
from amdnode.ingest.geometry import lay_out_scan
from amdnode.ingest.header import Instance
from amdnode.ingest.pixels import decode_frame
from amdnode.report.overlays import legend, planes_by_frame

_LONGEST_PX = 1400


@dataclass(frozen=True)
class Stack:
    """One analysed image. It holds nothing of the headers, so it may be cached."""

    frames: list[tuple[Path, int]]  # in the order in which they lie on the retina
    planes: list[dict[int, int]]  # for each frame, each segment's plane in `seg`
    seg: Path | None
    legend: dict[int, tuple[str, tuple[int, int, int]]]

    def describe(self) -> dict[str, Any]:
        marked = [index for index, planes in enumerate(self.planes) if planes]
        segments = [
            {"number": n, "label": label, "colour": "#{:02x}{:02x}{:02x}".format(*rgb)}
            for n, (label, rgb) in self.legend.items()
        ]
        return {
            "frames": len(self.frames),
            "start": marked[len(marked) // 2] if marked else len(self.frames) // 2,
            "segments": segments,
        }

    def picture(self, frame: int) -> bytes:
        pixels = _fitted(decode_frame(*self.frames[frame]))
        return cv2.imencode(".jpg", np.atleast_3d(pixels)[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 92))[1].tobytes()

    def overlay(self, frame: int, segment: int) -> bytes:
        """A tint with a solid outline, on a clear ground."""
        layer = np.zeros((1, 1, 4), np.uint8)
        if self.seg and (plane := self.planes[frame].get(segment)) is not None:
            mask = (_fitted(pixel_array(self.seg, index=plane) * np.uint8(255)) > 0).astype(np.uint8)
            layer = np.full((*mask.shape, 4), (*self.legend[segment][1][::-1], 0), np.uint8)
            layer[..., 3] = np.where(cv2.erode(mask, np.ones((3, 3), np.uint8)), 70, 255) * mask
        return cv2.imencode(".png", layer)[1].tobytes()


@lru_cache(16)
def stack_of(files: tuple[Path, ...], segs: tuple[Path, ...]) -> Stack:
    instances = [Instance(path, dcmread(path, stop_before_pixels=True)) for path in files]
    frames = lay_out_scan(instances, (instances[0].header.Rows, instances[0].header.Columns)).frames
    places, keys = (
        [(one.instance.path, one.index) for one in frames],
        [(one.instance.uid, one.index + 1) for one in frames],
    )
    for path in segs:
        seg = dcmread(path, stop_before_pixels=True)
        if (planes := planes_by_frame(seg)).keys() & keys:
            return Stack(places, [planes.get(key, {}) for key in keys], path, legend(seg))
    return Stack(places, [{} for _ in keys], None, {})


def _fitted(pixels: Pixels) -> Pixels:
    scale = _LONGEST_PX / max(pixels.shape[:2])
    return resize(pixels, *(max(1, round(side * scale)) for side in pixels.shape[:2])) if scale < 1 else pixels
