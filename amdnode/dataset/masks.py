"""Outlines that a person drew or corrected, as a labelled folder's masks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from amdnode.dataset.sources import Source
from amdnode.dataset.vocabulary import lesion_name
from amdnode.domain.arrays import Mask, Pixels
from amdnode.domain.images import Photograph, Refusal
from amdnode.fundus.analysis import analyse_photograph
from amdnode.fundus.detection import detect
from amdnode.grading.files import shipped_protocol
from amdnode.ingest.header import Instance, text
from amdnode.ingest.segments import Plane, read_planes
from amdnode.nets.engine import Models
from amdnode.oct.analysis import analyse_scan

Note = Callable[[Path, str], None]
_ROUNDING_SHARE = 0.01  # of an outline, by which the node's processor and this one may differ


def drawn_on(
    source: Source, shape: tuple[int, ...], values: Mapping[str, int], models: Models, note: Note
) -> dict[int, dict[str, Mask]]:
    """By frame and lesion. The latest SEG wins, and a plane that is still as a program drew it counts for nothing."""
    frames = {place: index for index, place in enumerate(source.frames)}
    frames |= {(uid, 0): index for (uid, number), index in frames.items() if number < 0}
    automatic: set[tuple[int, bytes]] = set()
    drawn: dict[tuple[int, str], Mask] = {}
    for seg in sorted(source.segmentations, key=_written):
        own: dict[tuple[int, str], Mask] = {}
        for plane in _planes(seg, {uid for uid, _ in frames}, note):
            segment, frame = plane.segment, frames.get((plane.source_uid, plane.frame))
            name = next((name for name in map(lesion_name, (segment.label, segment.meaning)) if name in values), None)
            if frame is None or plane.mask.shape != shape:
                note(seg.path, "its planes are not of the image's size, or do not say which frame they are on")
            elif not segment.by_person:
                automatic.add((frame, np.packbits(plane.mask).tobytes()))
                note(seg.path, "segments that a program drew, and nobody corrected, are no labels")
            elif not name:
                note(seg.path, f'the segment "{segment.label}" names no known lesion; for a new one, see --lesion')
            elif len(source.frames) == 1 or plane.mask.any():  # nothing shows that an empty B-scan was looked at
                own[frame, name] = plane.mask | own.get((frame, name), False)
        drawn |= own
    # Viewers mark all that they save as drawn by hand, and the SEG that they started from may not be here.
    has_own = any(seg.is_own_result for seg in source.segmentations)
    redrawn = _as_amdnode_draws(source, drawn, models) if not has_own and any(map(np.any, drawn.values())) else set()
    found: dict[int, dict[str, Mask]] = defaultdict(dict)
    for (frame, name), mask in drawn.items():
        if mask.any() and ((frame, name) in redrawn or (frame, np.packbits(mask).tobytes()) in automatic):
            note(source.path, f"its outline of {name} was saved again without a correction, and is no label")
        else:
            found[frame][name] = mask
    return found


def combined(outlines: Mapping[str, Mask], values: Mapping[str, int]) -> Pixels:
    """One value a pixel: where two overlap, the smaller lesion stays in sight."""
    names = sorted(outlines, key=lambda name: -np.count_nonzero(outlines[name]))
    mask = np.zeros(outlines[names[0]].shape, np.uint8)
    for name in names:
        mask[outlines[name]] = values[name]
    return mask


def _as_amdnode_draws(source: Source, drawn: Mapping[tuple[int, str], Mask], models: Models) -> set[tuple[int, str]]:
    """The outlines among these that the models give for this image."""
    image, disc_um = source.image, shipped_protocol().disc_diameter_um
    try:
        if isinstance(image, Photograph):
            analysis = analyse_photograph(detect(image, models), set(), models, disc_um)
        else:
            analysis = analyse_scan(image, models, disc_um)
    except Refusal:
        return set()
    return {
        (frame, name)
        for (frame, name), mask in drawn.items()
        for own in analysis.masks(frame)
        if np.count_nonzero(mask ^ own) <= _ROUNDING_SHARE * np.count_nonzero(mask)
    }


def _planes(seg: Instance, uids: set[str], note: Note) -> Iterator[Plane]:
    try:
        yield from read_planes(seg, uids)
    except Refusal as refusal:
        note(seg.path, refusal.reason)


def _written(seg: Instance) -> tuple[str, ...]:
    return tuple(text(seg.header, keyword) for keyword in ("ContentDate", "ContentTime", "SeriesDate", "SeriesTime"))
