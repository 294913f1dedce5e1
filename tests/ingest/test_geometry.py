"""B-scans end up in order, and no millimetre is invented."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from testkit import factory
from testkit.factory import item

SPACING = (0.1, 0.004, 0.02)


def read(folder, *images):
    (acquisition,), _ = factory.ingest(factory.save(folder, *images))
    return acquisition


def levels(acquisition):
    return [int(frame[0, 0]) - 10 for frame in acquisition.image.frames]


@settings(max_examples=20)
@given(order=st.permutations(range(6)), axis=st.integers(0, 2))
def test_frames_are_ordered_by_position(tmp_path_factory, order, axis):
    image = factory.scan(factory.numbered_frames(6)[order], SPACING)
    for frame, place in enumerate(order):
        factory.place(image, frame, [0.125 * place if n == axis else 0 for n in range(3)])
    acquisition = read(tmp_path_factory.mktemp("order"), image)
    assert levels(acquisition) == list(range(6))
    assert [frame.index for frame in acquisition.layout.frames] == [order.index(n) for n in range(6)]
    assert acquisition.layout.between_mm == pytest.approx(0.125)


@pytest.mark.parametrize("spacing", [SPACING, None])
def test_one_instance_a_bscan_is_one_volume_in_any_order_of_arrival(tmp_path, spacing):
    instances = factory.single_bscans(factory.numbered_frames(12), spacing)
    assert levels(read(tmp_path, *instances[::2], *instances[::-2])) == list(range(12))


def test_two_eyes_in_one_series_are_two_scans(tmp_path):
    instances = factory.single_bscans(factory.numbered_frames(4))
    instances[1].ImageLaterality = "L"
    acquisitions, _ = factory.ingest(factory.save(tmp_path, *instances))
    assert {(a.image.laterality, len(a.image.frames)) for a in acquisitions} == {("R", 3), ("L", 1)}


def test_a_lost_bscan_is_counted_against_its_volume(tmp_path):
    instances = factory.single_bscans(factory.numbered_frames(4))
    instances[2].PixelData = b"\0\0"
    acquisition = read(tmp_path, *instances)
    assert (levels(acquisition), acquisition.image.undecodable) == ([0, 1, 3], 1)


def test_empty_positions_fall_back_on_the_stated_step(tmp_path):
    image = factory.scan(factory.numbered_frames(5), SPACING)
    for frame in range(5):
        factory.place(image, frame, None)
    acquisition = read(tmp_path, image)
    assert (acquisition.layout.between_mm, acquisition.layout.placement) == (0.1, None)


def test_radial_scans_sample_no_volume(tmp_path):
    image = factory.scan(factory.numbered_frames(3), SPACING)
    lines = ([50, 0, 50, 100], [0, 0, 100, 100], [0, 50, 100, 50])
    for groups, line in zip(image.PerFrameFunctionalGroupsSequence, lines, strict=True):
        groups.OphthalmicFrameLocationSequence = [item(ReferenceCoordinates=line)]
    assert read(tmp_path, image).layout.between_mm is None


def test_spacing_that_differs_between_frames_is_not_used(tmp_path):
    image = factory.scan(factory.numbered_frames(3), SPACING)
    image.PerFrameFunctionalGroupsSequence[1].PixelMeasuresSequence = [item(PixelSpacing=[0.004, 0.03])]
    assert read(tmp_path, image).image.spacing_mm is None


@pytest.mark.parametrize("stated_step", [True, False])
def test_the_localizer_gives_a_rasters_direction_and_if_need_be_its_step(tmp_path, stated_step):
    image = factory.scan(factory.numbered_frames(5), SPACING)
    factory.locate(image, "1.2.3", [(400 - 10 * n, 100, 400 - 10 * n, 612) for n in range(5)])
    if not stated_step:
        del image.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SliceThickness
    layout = read(tmp_path, image).layout
    assert layout.raster.axes == ((1, 0), (0, -1))
    assert layout.between_mm == pytest.approx(0.1)
    assert (layout.localizer[0], layout.localizer[1][0].tolist()) == ("1.2.3", [[100, 400], [612, 400]])


@pytest.mark.parametrize(
    ("step", "axes"), [((0, 0, 1), ((1, 0), (0, -1))), ((0, 0, -1), ((1, 0), (0, -1))), ((0, 1, 0), None)]
)
def test_positions_give_a_direction_only_if_they_run_across_the_fundus(tmp_path, step, axes):
    image = factory.scan(factory.numbered_frames(5), SPACING)
    for frame in range(5):
        factory.place(image, frame, [0.125 * frame * part for part in step])
    assert read(tmp_path, image).image.raster.axes == axes
