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


def state_place(groups, source, place):
    groups.PlanePositionSequence[0].ImagePositionPatient = None
    if source == "lines":
        row = 100 + 10 * place
        groups.OphthalmicFrameLocationSequence = [item(ReferenceCoordinates=[row, 100, row, 612])]
    elif source == "stack":
        groups.FrameContentSequence = [item(StackID="1", InStackPositionNumber=place + 1)]


@settings(max_examples=25)
@given(
    places=st.sets(st.integers(2, 12), min_size=1, max_size=5).flatmap(lambda more: st.permutations([0, 1, *more])),
    source=st.sampled_from(["lines", "stack"]),
)
def test_order_and_gaps_come_from_whatever_states_them(tmp_path_factory, places, source):
    image = factory.scan(factory.numbered_frames(13)[places], SPACING)
    for groups, place in zip(image.PerFrameFunctionalGroupsSequence, places, strict=True):
        state_place(groups, source, place)
    acquisition = read(tmp_path_factory.mktemp("gaps"), image)
    found = levels(acquisition)
    assert sorted(places) in (found, found[::-1])
    assert acquisition.image.raster.across_mm == pytest.approx([0.1 * abs(place - found[0]) for place in found])


@pytest.mark.parametrize("source", ["lines", "stack", "InstanceNumber", "AcquisitionNumber", "AcquisitionTime", None])
def test_single_frames_that_all_have_instance_number_one(tmp_path, source):
    instances = factory.single_bscans(factory.numbered_frames(6), SPACING)
    for place, instance in enumerate(instances):
        instance.InstanceNumber = 1
        state_place(instance.PerFrameFunctionalGroupsSequence[0], source, place)
        if source and source[0].isupper():
            setattr(instance, source, f"1010{place}0")
    acquisition = read(tmp_path, *instances)
    if source:
        assert levels(acquisition) in ([0, 1, 2, 3, 4, 5], [5, 4, 3, 2, 1, 0])
    assert acquisition.layout.between_mm == (source and pytest.approx(0.1))


@pytest.mark.parametrize(
    ("spacing", "believed"),
    [((0.0039, 0.0112), True), ((0.0112, 0.0039), False), ((0.015, 0.015), False), ((1, 1), False)],
)
def test_swapped_and_made_up_spacings_are_not_used(tmp_path, spacing, believed):
    image = read(tmp_path, factory.scan(factory.numbered_frames(5, 496, 512), (0.1, *spacing))).image
    assert (bool(image.spacing_mm), bool(image.raster)) == (believed, believed)


def test_a_made_up_step_of_one_millimetre_gives_no_volume(tmp_path):
    assert read(tmp_path, factory.scan(factory.numbered_frames(19), (1, *SPACING[1:]))).image.raster is None


@pytest.mark.parametrize(
    "attributes",
    [
        {"ScanPatternTypeCodeSequence": [item(CodeMeaning="Radial B-scan pattern")]},
        {"SeriesDescription": "Macula Star"},
    ],
)
def test_a_named_radial_pattern_samples_no_volume(tmp_path, attributes):
    assert read(tmp_path, factory.scan(factory.numbered_frames(6), SPACING, **attributes)).image.raster is None


def test_a_concatenation_is_one_volume(tmp_path):
    shared, frames = factory.study(ConcatenationUID="1.2.3"), factory.numbered_frames(6)
    parts = [
        factory.scan(frames[at : at + 3], ConcatenationFrameOffsetNumber=at, spacing=None, **shared) for at in (3, 0)
    ]
    assert levels(read(tmp_path, *parts)) == list(range(6))
