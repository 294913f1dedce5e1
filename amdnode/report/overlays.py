"""Reads a SEG back, as a viewer would."""

from collections import defaultdict
from collections.abc import Iterator

import highdicom as hd
from pydicom import Dataset


def plane_keys(seg: Dataset) -> Iterator[tuple[str, int, int]]:
    """For each plane in turn: its source instance, the frame number there, and its segment."""
    for groups in seg.PerFrameFunctionalGroupsSequence:
        source = groups.DerivationImageSequence[0].SourceImageSequence[0]
        holder = groups if "SegmentIdentificationSequence" in groups else seg.SharedFunctionalGroupsSequence[0]
        segment = holder.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        yield str(source.ReferencedSOPInstanceUID), int(source.get("ReferencedFrameNumber", 1)), segment


def planes_by_frame(seg: Dataset) -> dict[tuple[str, int], dict[int, int]]:
    """For each source instance and frame number, each segment's plane in the SEG, from 0."""
    planes: dict[tuple[str, int], dict[int, int]] = defaultdict(dict)
    for index, (uid, number, segment) in enumerate(plane_keys(seg)):
        planes[uid, number][segment] = index
    return dict(planes)


def legend(seg: Dataset) -> dict[int, tuple[str, tuple[int, int, int]]]:
    """Each segment's label and colour, by its number."""
    return {
        one.SegmentNumber: (
            one.SegmentLabel,
            hd.color.CIELabColor.from_dicom_value(one.RecommendedDisplayCIELabValue).to_rgb(clip=True),
        )
        for one in seg.SegmentSequence
    }
