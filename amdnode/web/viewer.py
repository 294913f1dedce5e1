"""An image's pixels, outlines and maps, from the stored files and the SEG that was sent."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from pydicom import dcmread
from pydicom.pixels.utils import pixel_array

from amdnode.domain.arrays import Floats, Pixels
from amdnode.domain.images import Raster
from amdnode.ingest.geometry import lay_out_photograph, lay_out_scan
from amdnode.ingest.header import Instance
from amdnode.ingest.pixels import decode, decode_frame
from amdnode.report.overlays import legend, planes_by_frame

_MAP_ROWS = 256
_FULL_TINT = 0.08  # of a B-scan's depth: a lesion this thick has its colour at full strength


@dataclass(frozen=True, eq=False)
class Stack:
    """One analysed image. It holds nothing that names a patient, so it may be cached."""

    frames: list[tuple[Path, int]]  # in the order in which they lie on the retina
    names: list[str]  # each frame's, as the report prints it
    shape: tuple[int, int]
    spacing_mm: tuple[float, float] | None
    raster: Raster | None
    seg: Path | None
    planes: list[dict[int, int]]  # for each frame, each segment's plane in `seg`
    legend: dict[int, tuple[str, tuple[int, int, int]]]

    def picture(self, frame: int) -> tuple[bytes, str]:
        """At the image's own size, with its media type. A photograph would take seconds as a PNG."""
        pixels = decode_frame(*self.frames[frame])
        if pixels.ndim == 2:
            return _png(pixels), "image/png"
        options = (cv2.IMWRITE_JPEG_QUALITY, 98, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)
        return cv2.imencode(".jpg", pixels[..., ::-1], options)[1].tobytes(), "image/jpeg"

    def outlines(self, frame: int) -> dict[int, str]:
        """Each segment's borders as an SVG path, through the centres of its outermost pixels.

        Each has a step too small to see, since a browser does not draw a path of one point.
        """
        return {
            segment: "".join(
                f"M{' '.join(map(str, contour.ravel()))}h.01z"
                for contour in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
            )
            for segment, mask in self._masks(frame)
        }

    def _masks(self, frame: int) -> Iterator[tuple[int, Pixels]]:
        for segment, plane in self.planes[frame].items():
            assert self.seg
            yield segment, pixel_array(self.seg, index=plane)


@lru_cache(32)
def stack_of(files: tuple[Path, ...], segs: tuple[Path, ...], *, is_scan: bool) -> Stack:
    instances = [Instance(path, dcmread(path, stop_before_pixels=True)) for path in files]
    shape = (instances[0].header.Rows, instances[0].header.Columns)
    layout = lay_out_scan(instances, shape) if is_scan else lay_out_photograph(instances[0])
    keys = [(frame.instance.uid, frame.index + 1) for frame in layout.frames]
    headers = ((path, dcmread(path, stop_before_pixels=True)) for path in segs if path.exists())
    found = ((path, header, planes_by_frame(header)) for path, header in headers)
    seg, header, planes = next((one for one in found if one[2].keys() & keys), (None, None, {}))
    return Stack(
        [(frame.instance.path, frame.index) for frame in layout.frames],
        [layout.frame_name(index) for index in range(len(keys))],
        shape,
        layout.spacing_mm,
        layout.raster,
        seg,
        [planes.get(key, {}) for key in keys],
        legend(header) if header else {},
    )


@lru_cache(32)
def projection(stack: Stack) -> bytes:
    """A volume seen from the front: the mean of each A-scan."""
    means: dict[tuple[Path, int], Floats] = {}
    for path in dict.fromkeys(path for path, _ in stack.frames):
        frames = decode(Instance(path, dcmread(path, stop_before_pixels=True)))
        means |= {(path, index): np.atleast_3d(frame).mean(axis=(0, 2)) for index, frame in enumerate(frames)}
    front = np.array([means[frame] for frame in stack.frames])
    low, high = np.percentile(front, (0.5, 99.5))
    return _png(_by_place(stack, 30 + 190 * np.clip((front - low) / max(high - low, 1), 0, 1)))


@lru_cache(32)
def lesion_map(stack: Stack) -> bytes:
    """At each A-scan its thickest lesion, in that lesion's colour, and the stronger the thicker it is."""
    rows, columns = stack.shape
    colours, thickest = np.zeros((len(stack.frames), columns, 3)), np.zeros((len(stack.frames), columns))
    whole = pixel_array(stack.seg).reshape(-1, rows, columns).sum(axis=1) if stack.seg else np.zeros(0)
    for frame, planes in enumerate(stack.planes):
        for segment, plane in planes.items():
            colours[frame, whole[plane] > thickest[frame]] = stack.legend[segment][1][::-1]
            thickest[frame] = np.maximum(thickest[frame], whole[plane])
    opacity = np.where(thickest, 140 + 115 * np.minimum(thickest / (_FULL_TINT * rows), 1), 0)
    return _png(_by_place(stack, np.dstack([colours, opacity])))


def _by_place(stack: Stack, per_frame: Floats) -> Pixels:
    """B-scans may lie unevenly, so each row of a map shows the one nearest to it."""
    assert stack.raster
    places = np.array(stack.raster.across_mm)
    nearest = np.abs(np.linspace(0, places[-1], _MAP_ROWS)[:, None] - places).argmin(axis=1)
    return per_frame[nearest].astype(np.uint8)


def _png(pixels: Pixels) -> bytes:
    return cv2.imencode(".png", pixels)[1].tobytes()
