"""Puts B-scans in order, and takes from their headers only the geometry that can be believed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from amdnode.domain.arrays import Floats, Point
from amdnode.domain.images import Raster
from amdnode.ingest.header import Instance, numbers, text

_BELIEVABLE_DEPTH_MM = (0.8, 8)
_BELIEVABLE_WIDTH_MM = (1.5, 26)
_BELIEVABLE_SPAN_MM = (0.2, 26)
_SAME_PLACE_MM = 1e-3
_LOCATION = "OphthalmicFrameLocationSequence"


@dataclass(frozen=True)
class Frame:
    instance: Instance
    index: int

    def numbers(self, group: str, keyword: str, count: int) -> tuple[float, ...] | None:
        return self.instance.frame_numbers(self.index, group, keyword, count)


@dataclass(frozen=True)
class Placement:
    """Distinct, parallel frames in the source's own frame of reference."""

    frame_of_reference_uid: str
    orientation: tuple[float, ...]
    positions: list[tuple[float, ...]]


@dataclass(frozen=True)
class Layout:
    """Where each frame of an image came from, and what is known of its place."""

    frames: list[Frame]
    spacing_mm: tuple[float, float] | None = None
    raster: Raster | None = None
    placement: Placement | None = None

    @property
    def between_mm(self) -> float | None:
        return self.raster.across_mm[-1] / (len(self.frames) - 1) if self.raster else None

    def frame_name(self, index: int) -> str:
        """As a viewer counts: by frame within one object, else by place in the series."""
        return f"{1 + (self.frames[index].index if len(self.instances) == 1 else index)} of {len(self.frames)}"

    @property
    def localizer(self) -> tuple[str, Floats] | None:
        """The photograph that the B-scans refer to, and on it the x and y of both ends of each."""
        uids = {text(item, "ReferencedSOPInstanceUID") for one in self.instances for item in one.groups(_LOCATION)}
        lines = _lines(self.frames)
        return (uids.pop(), lines) if len(uids) == 1 and lines is not None else None

    @property
    def instances(self) -> list[Instance]:
        return list(dict.fromkeys(frame.instance for frame in self.frames))


def lay_out_photograph(instance: Instance) -> Layout:
    frames = [Frame(instance, 0)]
    return Layout(frames, _spacing(frames))


def lay_out_scan(instances: Sequence[Instance], shape: tuple[int, ...]) -> Layout:
    numbered = sorted(
        instances, key=lambda instance: (numbers(instance.header, "InstanceNumber", 1) or (0,), instance.uid)
    )
    frames = [Frame(instance, index) for instance in numbered for index in range(instance.frame_count)]
    spacing = _spacing(frames)
    if spacing and not (
        _within(spacing[0] * shape[0], _BELIEVABLE_DEPTH_MM) and _within(spacing[1] * shape[1], _BELIEVABLE_WIDTH_MM)
    ):
        spacing = None
    orientations = _gather(frames, "PlaneOrientationSequence", "ImageOrientationPatient", 6)
    if not _is_raster(frames, orientations):
        return Layout(frames, spacing)
    positions = _gather(frames, "PlanePositionSequence", "ImagePositionPatient", 3)
    if positions is None or np.ptp(positions, axis=0).max() < _SAME_PLACE_MM:
        step = _stated_step(frames) or _step_on_localizer(frames, spacing[1] * shape[1]) if spacing else None
        places = tuple(index * step for index in range(len(frames))) if step else ()
        return Layout(frames, spacing, Raster(places, _axes(frames, None)) if places else None)

    # Devices' orientations are not always true to their positions, so the positions alone give the order.
    axis = np.linalg.svd(positions - positions.mean(axis=0), full_matrices=False)[2][0]
    axis *= np.sign(axis[np.abs(axis).argmax()])
    offsets = positions @ axis
    order = np.argsort(offsets, kind="stable")
    frames, gaps = [frames[index] for index in order], np.diff(offsets[order])
    if not spacing or not _within(gaps.sum(), _BELIEVABLE_SPAN_MM):
        return Layout(frames, spacing)
    references = {text(instance.header, "FrameOfReferenceUID") for instance in instances}
    placement = None
    if orientations is not None and len(references) == 1 and all(references) and _stacks(orientations[0], axis, gaps):
        placement = Placement(references.pop(), tuple(orientations[0]), [tuple(row) for row in positions[order]])
    directions = None if orientations is None else np.stack([orientations[0, :3], axis])
    return Layout(frames, spacing, Raster((0.0, *np.cumsum(gaps).tolist()), _axes(frames, directions)), placement)


def _spacing(frames: list[Frame]) -> tuple[float, float] | None:
    spacings = _gather(frames, "PixelMeasuresSequence", "PixelSpacing", 2)
    if spacings is None or spacings.min() <= 0 or not np.allclose(spacings, spacings[0], rtol=0.02):
        return None
    return float(spacings[0, 0]), float(spacings[0, 1])


def _is_raster(frames: list[Frame], orientations: Floats | None) -> bool:
    """False for radial and cross patterns, and for one line scanned many times: none of them samples a volume."""
    if orientations is not None and not np.allclose(orientations, orientations[0], atol=0.02):
        return False
    if (lines := _lines(frames)) is None:
        return True
    directions = lines[:, 1] - lines[:, 0]
    parallel = np.allclose(directions, directions[0], atol=0.05 * np.abs(directions).max())
    return parallel and bool(np.ptp(lines, axis=0).any())


def _lines(frames: list[Frame]) -> Floats | None:
    """The header gives row before column."""
    lines = _gather(frames, _LOCATION, "ReferenceCoordinates", 4)
    return None if lines is None or not lines.any() else lines.reshape(-1, 2, 2)[..., ::-1]


def _axes(frames: list[Frame], in_patient: Floats | None) -> tuple[Point, Point] | None:
    """Seen from the front, the patient's left is to the right and the head is up. The localizer is the surer guide."""
    if (lines := _lines(frames)) is not None:
        axes = np.stack([lines[0, 1] - lines[0, 0], lines[-1, 0] - lines[0, 0]])
        axes = axes / np.maximum(np.linalg.norm(axes, axis=1, keepdims=True), 1e-9)
    elif in_patient is not None:
        axes = in_patient[:, [0, 2]] * (1, -1)
    else:
        return None
    (along_x, along_y), (across_x, across_y) = axes.round(6).tolist()
    return ((along_x, along_y), (across_x, across_y)) if 0.9 < abs(np.linalg.det(axes)) < 1.1 else None


def _step_on_localizer(frames: list[Frame], width_mm: float) -> float | None:
    """A B-scan's known width gives the photograph its scale."""
    if (lines := _lines(frames)) is None or not (width_px := np.linalg.norm(lines[0, 1] - lines[0, 0])):
        return None
    span_mm = float(np.linalg.norm(lines[-1, 0] - lines[0, 0]) * width_mm / width_px)
    return span_mm / (len(frames) - 1) if _within(span_mm, _BELIEVABLE_SPAN_MM) else None


def _stated_step(frames: list[Frame]) -> float | None:
    """Eye scanners that give no Spacing Between Slices put that distance in Slice Thickness."""
    for keyword in ("SpacingBetweenSlices", "SliceThickness"):
        step = frames[0].numbers("PixelMeasuresSequence", keyword, 1)
        if step and _within(step[0] * (len(frames) - 1), _BELIEVABLE_SPAN_MM):
            return step[0]
    return None


def _stacks(orientation: Floats, axis: Floats, gaps: Floats) -> bool:
    normal = np.cross(orientation[:3], orientation[3:])
    sound = abs(np.linalg.norm(normal) - 1) < 1e-4 and abs(orientation[:3] @ orientation[3:]) < 1e-4
    return bool(sound and abs(normal @ axis) > 0.9 and gaps.min() > _SAME_PLACE_MM)


def _gather(frames: list[Frame], group: str, keyword: str, count: int) -> Floats | None:
    values = [frame.numbers(group, keyword, count) for frame in frames]
    return np.array(values) if all(values) else None


def _within(value: float, bounds: tuple[float, float]) -> bool:
    return bounds[0] <= value <= bounds[1]
