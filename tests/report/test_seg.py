"""Masks read back exactly onto the source pixels, from valid SEGs, whatever geometry the source has."""

import highdicom as hd
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import dcmread

from amdnode.demo.overlay import masks_by_frame
from amdnode.domain.evidence import Analysis
from amdnode.domain.images import Kind
from amdnode.domain.lesions import DIABETIC, DRUSEN, SUBRETINAL_FLUID, Finding
from amdnode.grading.files import shipped_protocol
from amdnode.report.common import Edition
from amdnode.report.seg import build_seg, pack
from testkit import factory
from testkit.factory import item
from testkit.tools import assert_valid

SPACING = (0.1, 0.004, 0.02)
FRAMES = factory.numbered_frames(5, 251, 203)


def seg_file(folder, images, outlines, kind, lesions):
    (acquisition,), reader = factory.ingest(factory.save(folder, *images))
    reading = factory.reading(kind, findings=tuple(Finding(lesion, 1) for lesion in lesions))
    edition = Edition(reader.subject, shipped_protocol(), {"a-model": "sha256:00"}, None)
    overlay = build_seg(reading, pack(Analysis(reading, outlines)), acquisition.layout, edition, 1)
    return factory.save(folder, overlay.whole())[0]


def volume(geometry):
    """The same five B-scans, in one of the forms that devices send."""
    if geometry.startswith("instances"):
        return factory.single_bscans(FRAMES, SPACING if geometry == "instances" else None)
    image = factory.scan(FRAMES[::-1] if geometry == "reversed" else FRAMES, None if geometry == "absent" else SPACING)
    for frame, groups in enumerate(image.PerFrameFunctionalGroupsSequence):
        match geometry:
            case "reversed":
                factory.place(image, frame, [0, 0, -0.125 * frame])
            case "empty":
                factory.place(image, frame, None)
            case "two at one position":
                factory.place(image, frame, [0, 0, 0.125 * min(frame, 3)])
            case "all at one position":
                factory.place(image, frame, [0, 0, 0])
            case "per-frame orientation":
                across = [round(float(f(frame)), 6) for f in (np.cos, np.sin)]
                groups.PlaneOrientationSequence = [item(ImageOrientationPatient=[across[0], 0, across[1], 0, 1, 0])]
    return [image]


@pytest.mark.parametrize("last_frame_only", [True, False])
@pytest.mark.parametrize(
    "geometry",
    [
        *("full", "reversed", "absent", "empty", "two at one position", "all at one position"),
        *("per-frame orientation", "instances", "instances without geometry"),
    ],
)
def test_oct_masks_land_on_the_right_bscans(tmp_path, geometry, last_frame_only):
    outlines = np.zeros(FRAMES.shape, np.uint8)
    outlines[4, :7, -3:] = 1
    if not last_frame_only:
        outlines[0, -2:, :5], outlines[3, 100, 50:60], outlines[3, 0, 0] = 2, 1, 2
    images = volume(geometry)
    path = seg_file(tmp_path, images, outlines, Kind.OCT, [DRUSEN] if last_frame_only else [DRUSEN, SUBRETINAL_FLUID])
    seg, back = dcmread(path), np.zeros_like(outlines)
    pixels = {image.SOPInstanceUID: image.pixel_array.reshape(-1, 251, 203) for image in images}
    for (uid, number), masks in masks_by_frame(seg).items():
        for segment, mask in masks.items():
            back[pixels[uid][number - 1, 0, 0] - 10][mask] = segment
    assert np.array_equal(back, outlines)
    true_geometry = geometry in ("full", "reversed", "instances")
    assert (seg.FrameOfReferenceUID == images[0].FrameOfReferenceUID) == true_geometry
    assert_valid(path)


def test_highdicom_reads_a_volume_back_by_source_frame_and_true_position(tmp_path):
    outlines = np.zeros(FRAMES.shape, np.uint8)
    outlines[3, :7, -3:] = 1
    (image,) = volume("reversed")
    seg = hd.seg.segread(seg_file(tmp_path, [image], outlines, Kind.OCT, [DRUSEN]))
    back = seg.get_pixels_by_source_frame(image.SOPInstanceUID, [1, 2, 3, 4, 5], assert_missing_frames_are_empty=True)
    assert np.array_equal(back[::-1, ..., 0], outlines)
    assert seg.PerFrameFunctionalGroupsSequence[0].PlanePositionSequence[0].ImagePositionPatient == [0, 0, -0.125]


@settings(max_examples=12)
@given(rows=st.integers(9, 90), columns=st.integers(9, 90), segments=st.integers(1, 4))
def test_photograph_masks_read_back_at_any_size(tmp_path_factory, rows, columns, segments):
    outlines = np.random.default_rng(rows).integers(0, segments + 1, (1, rows, columns), np.uint8)
    image = factory.photograph(pixels=factory.fundus()[300 : 300 + rows, 300 : 300 + columns].copy())
    path = seg_file(tmp_path_factory.mktemp("seg"), [image], outlines, Kind.PHOTOGRAPH, DIABETIC[:segments])
    back = hd.seg.segread(path).get_pixels_by_source_instance([image.SOPInstanceUID], combine_segments=True)
    assert np.array_equal(back, outlines)


def test_a_photographs_seg_has_the_form_that_viewers_show(tmp_path):
    outlines = np.zeros((1, 700, 700), np.uint8)
    outlines[0, :9, :9], outlines[0, -3:, :3] = 1, 2
    image = factory.as_jpeg(factory.photograph("R", FrameOfReferenceUID="1.2.3", LossyImageCompression="01"))
    path = seg_file(tmp_path, [image], outlines, Kind.PHOTOGRAPH, DIABETIC[:2])
    seg = dcmread(path)
    shared, frame = seg.SharedFunctionalGroupsSequence[0], seg.PerFrameFunctionalGroupsSequence[0]
    assert (seg.SegmentationType, seg.Rows, seg.Columns, seg.PatientOrientation) == ("BINARY", 700, 700, ["L", "F"])
    assert shared.PlaneOrientationSequence[0].ImageOrientationPatient == [1, 0, 0, 0, 1, 0]
    assert "FrameOfReferenceUID" not in seg
    assert "PlanePositionSequence" not in frame
    assert "ReferencedFrameNumber" not in frame.DerivationImageSequence[0].SourceImageSequence[0]
    assert len({tuple(segment.RecommendedDisplayCIELabValue) for segment in seg.SegmentSequence}) == 2
    assert seg.ReferencedSeriesSequence[0].SeriesInstanceUID == image.SeriesInstanceUID
    assert "right eye" in seg.SeriesDescription
    assert_valid(path)
