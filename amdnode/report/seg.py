"""An image's outlines as a binary Segmentation, in the form that viewers show."""

import re
import zlib
from dataclasses import dataclass
from functools import partial

import cv2
import highdicom as hd
import numpy as np
from pydicom import Dataset, uid
from pydicom.sr.coding import Code

from amdnode import __version__
from amdnode.domain.arrays import Pixels
from amdnode.domain.evidence import Analysis, Reading
from amdnode.domain.images import EYE_NAMES, Kind
from amdnode.ingest.geometry import Frame, Layout, Placement
from amdnode.ingest.header import MANUFACTURER, text
from amdnode.report import codes
from amdnode.report.common import DISCLAIMER, Edition, new_uid, reference
from amdnode.report.overlays import plane_keys

_DISC_RGB = (130, 130, 130)
_FLAT = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)


@dataclass(frozen=True)
class Planes:
    """An image's outlines in little memory."""

    shape: tuple[int, int]
    frames: dict[int, dict[int, bytes]]  # for each frame that has any, each segment's bits, compressed


@dataclass(frozen=True)
class Overlay:
    header: Dataset  # the SEG but for its pixels
    planes: list[bytes]  # in the order of its frames

    def whole(self) -> Dataset:
        seg = Dataset()
        seg.update(self.header)
        seg.file_meta = self.header.file_meta
        planes = [np.frombuffer(zlib.decompress(plane), np.uint8) for plane in self.planes]
        seg.add_new("PixelData", "OB", _joined(planes, seg.Rows * seg.Columns))
        return seg


def pack(analysis: Analysis) -> Planes:
    frames = {}
    for index in (index for index, frame in enumerate(analysis.outlines) if cv2.hasNonZero(frame)):
        packed = enumerate(map(partial(np.packbits, bitorder="little"), analysis.masks(index)), 1)
        frames[index] = {number: zlib.compress(bits.data, 1) for number, bits in packed if bits.any()}
    return Planes(analysis.outlines.shape[1:], frames)


def build_seg(reading: Reading, packed: Planes, layout: Layout, edition: Edition, number: int) -> Overlay:
    """highdicom cannot take eye images' headers, so it is shown a stand-in and the references are put right after."""
    segments, marked, planes = _segments(reading, edition), list(packed.frames), list(packed.frames.values())
    if (disc := len(segments) + 1) in planes[0]:
        segments.append(_segment(disc, codes.ANATOMY, codes.OPTIC_DISC, _DISC_RGB, reading, edition))
    # It is slow on pixels, so of each frame it sees one row: a pixel for each segment that is there.
    rows = np.array([[[number * (number in frame) for number in range(1, disc + 1)]] for frame in planes], np.uint8)
    stand_in = _stand_in(reading, layout, marked, edition)
    stand_in.Rows, stand_in.Columns = rows.shape[1:]
    side = EYE_NAMES[reading.laterality] if reading.laterality else "side unknown"
    seg = hd.seg.Segmentation(
        [stand_in],
        rows,
        hd.seg.SegmentationTypeValues.BINARY,
        segments,
        content_label="LESIONS",
        content_description=DISCLAIMER,
        **edition.series(f"{side}, {reading.kind.value} lesions", number),
    )
    if reading.kind is Kind.PHOTOGRAPH:
        # Without a plane orientation OHIF never finishes loading the overlay.
        seg.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence = _plane(_FLAT)
        seg.PatientOrientation = ["L", "F"]
    if reading.laterality:
        seg.ImageLaterality = reading.laterality
        for segment in seg.SegmentSequence:
            modifier = hd.sr.CodedConcept.from_code(codes.SIDES[reading.laterality])
            segment.AnatomicRegionSequence[0].AnatomicRegionModifierSequence = [modifier]
    seg.Rows, seg.Columns = packed.shape
    del seg.PixelData
    ordered = [planes[number - 1][segment] for _, number, segment in plane_keys(seg)]
    _point_at_sources(seg, [layout.frames[index] for index in marked])
    return Overlay(seg, ordered)


def _joined(planes: list[Pixels], size: int) -> bytes:
    """One plane's bits follow the last one's with no padding."""
    if size % 8:
        bits = [np.unpackbits(plane, count=size, bitorder="little") for plane in planes]
        planes = [np.packbits(bits[start : start + 8], bitorder="little") for start in range(0, len(bits), 8)]
    joined = b"".join(plane.data for plane in planes)
    return joined + b"\0" * (len(joined) % 2)


def _segments(reading: Reading, edition: Edition) -> list[hd.seg.SegmentDescription]:
    return [
        _segment(number, codes.ABNORMAL_STRUCTURE, codes.lesion_code(found.lesion), found.lesion.rgb, reading, edition)
        for number, found in enumerate(reading.findings, 1)
    ]


def _segment(
    number: int, category: Code, kind: Code, rgb: tuple[int, int, int], reading: Reading, edition: Edition
) -> hd.seg.SegmentDescription:
    # highdicom joins the parameters with commas and equals signs.
    parameters = {name: re.sub("[,=]", "", value) for name, value in edition.provenance.items()}
    return hd.seg.SegmentDescription(
        number,
        kind.meaning,
        category,
        kind,
        hd.seg.SegmentAlgorithmTypeValues.AUTOMATIC,
        hd.AlgorithmIdentificationSequence(
            MANUFACTURER, codes.ARTIFICIAL_INTELLIGENCE, __version__, parameters=parameters
        ),
        tracking_uid=new_uid(),
        tracking_id=f"{kind.meaning}, {EYE_NAMES[reading.laterality]}",
        anatomic_regions=[codes.EYE],
        display_color=hd.color.CIELabColor.from_rgb(*rgb),
    )


def _stand_in(reading: Reading, layout: Layout, marked: list[int], edition: Edition) -> Dataset:
    """A multi-frame header that holds just the marked frames."""
    header = edition.stand_in(uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage, new_uid(), new_uid())
    header.NumberOfFrames = len(marked)
    if any(text(instance.header, "LossyImageCompression") == "01" for instance in layout.instances):
        header.LossyImageCompression = "01"
    shared = Dataset()
    header.SharedFunctionalGroupsSequence = [shared]
    header.PerFrameFunctionalGroupsSequence = [Dataset() for _ in marked]
    measured = not reading.scaled_by_disc
    step = layout.between_mm or 1.0
    shared.PixelMeasuresSequence = hd.PixelMeasuresSequence(
        layout.spacing_mm if measured and layout.spacing_mm else (1.0, 1.0),
        slice_thickness=step,
        spacing_between_slices=step if reading.kind is Kind.OCT else None,
    )
    if reading.kind is Kind.OCT:
        # Made-up positions go into a frame of reference of their own, never the source's.
        made_up = Placement(new_uid(), _FLAT, [(0, 0, index * step) for index in range(len(layout.frames))])
        placement = layout.placement or made_up
        header.FrameOfReferenceUID = placement.frame_of_reference_uid
        shared.PlaneOrientationSequence = _plane(placement.orientation)
        for groups, index in zip(header.PerFrameFunctionalGroupsSequence, marked, strict=True):
            groups.PlanePositionSequence = hd.PlanePositionSequence("PATIENT", placement.positions[index])
    return header


def _plane(orientation: tuple[float, ...]) -> hd.PlaneOrientationSequence:
    return hd.PlaneOrientationSequence("PATIENT", orientation)


def _point_at_sources(seg: Dataset, frames: list[Frame]) -> None:
    per_frame = seg.PerFrameFunctionalGroupsSequence
    references = [groups.DerivationImageSequence[0].SourceImageSequence[0] for groups in per_frame]
    # Segments on one frame share its reference item, so every number is read before any is changed.
    sources = [frames[int(item.get("ReferencedFrameNumber", 1)) - 1] for item in references]
    for item, frame in zip(references, sources, strict=True):
        item.pop("ReferencedFrameNumber", None)
        item.update(reference(frame.instance.class_uid, frame.instance.uid))
        if frame.instance.frame_count > 1:
            item.ReferencedFrameNumber = frame.index + 1
    instances = list(dict.fromkeys(frame.instance for frame in frames))
    seg.SourceImageSequence = [reference(instance.class_uid, instance.uid) for instance in instances]
    seg.ReferencedSeriesSequence[0].SeriesInstanceUID = instances[0].series_uid
    seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence = [
        reference(instance.class_uid, instance.uid) for instance in instances
    ]
