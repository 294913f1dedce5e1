"""Puts B-scans in order, and takes from their headers only the geometry that can be believed."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from amdnode.domain.arrays import Floats, Point
from amdnode.domain.images import Raster
from amdnode.ingest.header import Instance, text
from amdnode.ingest.triage import scan_pattern

_BELIEVABLE_DEPTH_MM = (0.8, 3.6)
# Swept-source scanners reach deeper, but with many rows. Deep and coarse is a swapped or made-up spacing.
_DEEPEST_MM, _COARSEST_DEEP_ROW_MM = 12.5, 0.005
_BELIEVABLE_WIDTH_MM = (1.5, 26)
_LEAST_SPAN_MM, _MOST_SPAN_IN_WIDTHS = 0.19, 2
_MOST_OFF_AXIS = 0.15  # of the span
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
        uids = localizer_uids(self.instances)
        lines = _lines(self.frames)
        return (uids.pop(), lines) if len(uids) == 1 and lines is not None else None

    @property
    def instances(self) -> list[Instance]:
        return list(dict.fromkeys(frame.instance for frame in self.frames))


def localizer_uids(scans: Iterable[Instance]) -> set[str]:
    return {text(item, "ReferencedSOPInstanceUID") for scan in scans for item in scan.groups(_LOCATION)}


def lay_out_photograph(instance: Instance) -> Layout:
    frames = [Frame(instance, 0)]
    return Layout(frames, _spacing(frames))


def lay_out_scan(instances: Sequence[Instance], shape: tuple[int, ...]) -> Layout:
    """The B-scans' places come from their positions, else their lines on the localizer, else their numbers."""
    frames, ranks = _numbered(instances)
    spacing = _scan_spacing(frames, shape)
    orientations = _gather(frames, "PlaneOrientationSequence", "ImageOrientationPatient", 6)
    if not _is_raster(frames, orientations):
        return Layout(frames, spacing)
    width_mm = spacing[1] * shape[1] if spacing else 0
    positions = _gather(frames, "PlanePositionSequence", "ImagePositionPatient", 3)
    if positions is not None and np.ptp(positions, axis=0).max() >= _SAME_PLACE_MM:
        return _by_positions(frames, positions, orientations, spacing, width_mm)

    step = _stated_step(frames, width_mm)
    locations = _gather(frames, "FrameContentSequence", "SliceLocation", 1)
    if (lines := _lines(frames)) is not None:
        offsets = _offsets_on_localizer(lines, width_mm, step)
    elif locations is not None and np.ptp(locations) >= _SAME_PLACE_MM:
        offsets = locations[:, 0]
    elif step and ranks is not None:
        offsets = ranks * step
    else:
        return Layout(frames, spacing)
    if offsets[-1] < offsets[0]:
        offsets = -offsets
    order = np.argsort(offsets, kind="stable")
    frames = [frames[index] for index in order]
    return Layout(frames, spacing, _raster(frames, offsets[order], width_mm))


def _numbered(instances: Sequence[Instance]) -> tuple[list[Frame], Floats | None]:
    """The frames in the order of their numbers, and how many steps along each lies: None if the order is unknown."""
    frames = [Frame(one, index) for one in sorted(instances, key=_by_uid) for index in range(one.frame_count)]
    stacks = {text(item, "StackID") for one in instances for item in one.groups("FrameContentSequence")}
    candidates = [_gather(frames, "FrameContentSequence", "InStackPositionNumber", 1)]
    for keyword in ("ConcatenationFrameOffsetNumber", "InstanceNumber", "AcquisitionNumber"):
        if (starts := _gather(frames, "FrameContentSequence", keyword, 1)) is not None:
            candidates.append(starts + [[frame.index] for frame in frames])
    if len(instances) == 1:
        candidates.append(np.arange(len(frames))[:, None] * 1.0)
    for stated in candidates:
        if stated is not None and len(np.unique(stated)) == len(frames):
            order = np.argsort(stated[:, 0])
            ranks = stated[order, 0] - stated.min()
            ranks /= np.diff(ranks).min(initial=np.inf)  # some devices count in tens
            return [frames[index] for index in order], ranks if len(stacks) < 2 else None
    times = [_acquired(frame) for frame in frames]
    if len(set(times)) == len(frames):
        return [frames[index] for index in np.argsort(times)], np.arange(len(frames)) * 1.0
    return frames, None


def _by_uid(instance: Instance) -> list[tuple[int, str]]:
    """In the order of its numbers, since devices often count up within a UID."""
    return [(len(part), part) for part in instance.uid.split(".")]


def _acquired(frame: Frame) -> str:
    header = frame.instance.header
    own = (text(item, "FrameAcquisitionDateTime") for item in frame.instance.groups("FrameContentSequence"))
    return next(own, "") or text(header, "AcquisitionDateTime") or text(header, "AcquisitionTime")


def _by_positions(
    frames: list[Frame],
    positions: Floats,
    orientations: Floats | None,
    spacing: tuple[float, float] | None,
    width_mm: float,
) -> Layout:
    """Devices' orientations are not always true to their positions, so the positions alone give the order."""
    centred = positions - positions.mean(axis=0)
    axis = np.linalg.svd(centred, full_matrices=False)[2][0]
    axis *= np.sign(axis[np.abs(axis).argmax()])
    offsets = positions @ axis
    if np.abs(centred - np.outer(centred @ axis, axis)).max() > _MOST_OFF_AXIS * np.ptp(offsets):
        return Layout(frames, spacing)  # the B-scans start along a curve, as radial ones do
    order = np.argsort(offsets, kind="stable")
    frames, offsets = [frames[index] for index in order], offsets[order]
    directions = None if orientations is None else np.stack([orientations[0, :3], axis])
    if not (raster := _raster(frames, offsets, width_mm, directions)):
        return Layout(frames, spacing)
    references = {text(frame.instance.header, "FrameOfReferenceUID") for frame in frames}
    shared = len(references) == 1 and all(references)
    if orientations is None or not shared or not _stacks(orientations[0], axis, np.diff(offsets)):
        return Layout(frames, spacing, raster)
    placement = Placement(references.pop(), tuple(orientations[0]), [tuple(row) for row in positions[order]])
    return Layout(frames, spacing, raster, placement)


def _raster(frames: list[Frame], offsets: Floats, width_mm: float, in_patient: Floats | None = None) -> Raster | None:
    if not _spans_a_retina(offsets[-1] - offsets[0], width_mm):
        return None
    return Raster(tuple((offsets - offsets[0]).tolist()), _axes(frames, in_patient))


def _spans_a_retina(span_mm: float, width_mm: float) -> bool:
    return _within(span_mm, (_LEAST_SPAN_MM, min(_MOST_SPAN_IN_WIDTHS * width_mm, _BELIEVABLE_WIDTH_MM[1])))


def _scan_spacing(frames: list[Frame], shape: tuple[int, ...]) -> tuple[float, float] | None:
    if not (spacing := _spacing(frames)):
        return None
    least, most = _BELIEVABLE_DEPTH_MM
    depth = least, _DEEPEST_MM if spacing[0] <= _COARSEST_DEEP_ROW_MM else most
    believable = _within(spacing[0] * shape[0], depth) and _within(spacing[1] * shape[1], _BELIEVABLE_WIDTH_MM)
    return spacing if believable else None


def _spacing(frames: list[Frame]) -> tuple[float, float] | None:
    spacings = _gather(frames, "PixelMeasuresSequence", "PixelSpacing", 2)
    if spacings is None or spacings.min() <= 0 or not np.allclose(spacings, spacings[0], rtol=0.02):
        return None
    return float(spacings[0, 0]), float(spacings[0, 1])


def _is_raster(frames: list[Frame], orientations: Floats | None) -> bool:
    """False for radial and cross patterns, and for one line scanned many times: none of them samples a volume."""
    if re.search(r"\b(radial|star|cross)\b(?![ -]section)", scan_pattern(frames[0].instance)):
        return False
    if orientations is not None and not np.allclose(orientations, orientations[0], atol=0.02):
        return False
    if (lines := _lines(frames)) is None:
        return True
    directions = lines[:, 1] - lines[:, 0]
    parallel = np.allclose(directions, directions[0], atol=0.05 * np.abs(directions).max())
    return parallel and bool(directions[0].any() and np.ptp(lines, axis=0).any())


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


def _offsets_on_localizer(lines: Floats, width_mm: float, stated_step: float | None) -> Floats:
    """A B-scan's known width gives the photograph its scale. A stated step that agrees with it is more exact."""
    along = lines[0, 1] - lines[0, 0]
    offsets = lines[:, 0] @ np.array([-along[1], along[0]]) * width_mm / (along @ along)
    gaps = np.diff(np.unique(offsets))
    if not stated_step or not gaps.size:
        return offsets
    steps = np.round(gaps / stated_step).sum()
    agreement = steps * stated_step / gaps.sum()
    return offsets * agreement if abs(agreement - 1) < 0.1 else offsets


def _stated_step(frames: list[Frame], width_mm: float) -> float | None:
    """Eye scanners that give no Spacing Between Slices put that distance in Slice Thickness."""
    for keyword in ("SpacingBetweenSlices", "SliceThickness"):
        step = frames[0].numbers("PixelMeasuresSequence", keyword, 1)
        if step and _spans_a_retina(step[0] * (len(frames) - 1), width_mm):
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
