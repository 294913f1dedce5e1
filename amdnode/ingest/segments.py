"""Reads a Segmentation that any viewer wrote."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.pixels.utils import iter_pixels

from amdnode.domain.arrays import Mask
from amdnode.ingest.faults import declining
from amdnode.ingest.header import Instance, items, numbers, text
from amdnode.ingest.pixels import check_size
from amdnode.ingest.reading import read_file


@dataclass(frozen=True)
class Segment:
    label: str
    meaning: str  # of its code
    by_person: bool  # drawn or corrected, by its own account


@dataclass(frozen=True)
class Plane:
    source_uid: str
    frame: int  # from 0; -1 if it is not stated, which is enough for a single frame
    segment: Segment
    mask: Mask


def _sources(seg: Dataset) -> list[str]:
    """The instances that it is drawn on."""
    listed = [
        one for series in items(seg, "ReferencedSeriesSequence") for one in items(series, "ReferencedInstanceSequence")
    ]
    derived = [
        one
        for item in Instance(Path(), seg).groups("DerivationImageSequence")
        for one in items(item, "SourceImageSequence")
    ]
    return list(dict.fromkeys(text(one, "ReferencedSOPInstanceUID") for one in (*listed, *derived)))


def read_planes(instance: Instance, uids: set[str] | None = None) -> Iterator[Plane]:
    """Its planes on these instances, or all. On a single frame, a segment that has no plane gets an empty one."""
    with declining("the segmentation is damaged, or does not say which frames it is drawn on"):
        header = read_file(instance.path, stop_before_pixels=True)
        check_size([Instance(instance.path, header)])
        if uids is None or uids & {*_sources(header)}:
            yield from (one for one in _planes(read_file(instance.path)) if uids is None or one.source_uid in uids)


def _planes(seg: Dataset) -> Iterator[Plane]:
    segments = {int(item.SegmentNumber): _segment(item) for item in seg.SegmentSequence if item.SegmentNumber}
    shared, drawn, places = items(seg, "SharedFunctionalGroupsSequence"), set[int](), set()
    half = (numbers(seg, "MaximumFractionalValue", 1) or (1,))[0] / 2
    for index, pixels in enumerate(iter_pixels(seg)):
        groups = [*items(seg, "PerFrameFunctionalGroupsSequence", index), *shared]
        places.add(place := _place(seg, groups))
        if text(seg, "SegmentationType") == "LABELMAP":
            masks = {number: pixels == number for number in segments}
        else:
            named = [one for holder in groups for one in items(holder, "SegmentIdentificationSequence")]
            masks = {int(named[0].ReferencedSegmentNumber): pixels > half}
        drawn |= masks.keys()
        yield from (Plane(*place, segments[number], mask) for number, mask in masks.items())
    for number in segments.keys() - drawn if len(places) == 1 else ():
        yield Plane(*place, segments[number], np.zeros((seg.Rows, seg.Columns), bool))


def _place(seg: Dataset, groups: list[Dataset]) -> tuple[str, int]:
    derived = [item for holder in groups for item in items(holder, "DerivationImageSequence")]
    if sources := [one for item in derived for one in items(item, "SourceImageSequence")]:
        frame = numbers(sources[0], "ReferencedFrameNumber", 1)
        return text(sources[0], "ReferencedSOPInstanceUID"), int(frame[0]) - 1 if frame else -1
    (only,) = _sources(seg)
    return only, -1


def _segment(item: Dataset) -> Segment:
    meanings = [text(code, "CodeMeaning") for code in items(item, "SegmentedPropertyTypeCodeSequence")]
    by_person = text(item, "SegmentAlgorithmType") in ("MANUAL", "SEMIAUTOMATIC")
    return Segment(text(item, "SegmentLabel"), "".join(meanings[:1]), by_person)
