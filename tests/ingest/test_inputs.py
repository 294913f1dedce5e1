"""What a folder of plain pictures is taken for."""

import numpy as np
import pytest
from PIL import Image

from amdnode.ingest.inputs import find_inputs
from testkit import factory
from testkit.tools import shared

SPACING = (0.004, 0.02, 0.25)


def read(folder, **options):
    """Each study's only image, or else why it was declined."""
    found = []
    for one in find_inputs([folder], lambda *skipped: pytest.fail(str(skipped)), **options):
        (study,) = one.open()
        acquisitions, reader = factory.ingest(study.files)
        found += [one.image for one in acquisitions] + [one.reason for one in reader.declined()]
    return found


def bscans(folder, names):
    folder.mkdir(exist_ok=True)
    for number, name in enumerate(names):
        Image.fromarray(factory.drusen_volume()[0][:, :256] // 2 + number).save(folder / name)


@pytest.mark.parametrize(
    ("name", "side"), [("12_left.png", "L"), ("P3 OD.TIF", "R"), ("bright.bmp", None), ("left-right.png", None)]
)
def test_a_colour_picture_is_a_photograph_of_the_side_in_its_name(tmp_path, name, side):
    Image.fromarray(factory.fundus()).convert("RGBA" if name.endswith("png") else "RGB").save(tmp_path / name)
    (photograph,) = read(tmp_path)
    assert photograph.laterality == side
    assert np.array_equal(photograph.pixels, factory.fundus())


def test_numbered_bscans_are_one_volume_in_the_order_of_their_numbers_with_their_gaps(tmp_path):
    bscans(tmp_path / "OS", ["v2_8.png", "v2_9.png", "v2_10.png", "v2_12.png"])
    (tmp_path / "OS/._v2_8.png").write_text("what macOS leaves behind")
    (scan,) = read(tmp_path, spacing_mm=SPACING)
    assert [int(frame[0, 0] - scan.frames[0][0, 0]) for frame in scan.frames] == [0, 1, 2, 3]
    assert (scan.laterality, scan.spacing_mm, scan.raster.across_mm) == ("L", SPACING[:2], (0, 0.25, 0.5, 1))
    (unmeasured,) = read(tmp_path)
    assert (unmeasured.spacing_mm, unmeasured.raster) == (None, None)
    assert [len(line.frames) for line in read(tmp_path, lines=True)] == [1] * 4


def test_bscans_of_several_eyes_are_not_stacked(tmp_path):
    bscans(tmp_path, ["7-1.png", "7-2.png", "8-3.png"])
    assert [len(line.frames) for line in read(tmp_path)] == [1] * 3


def test_numbered_bscans_that_look_like_different_eyes_are_a_volume_only_if_their_spacing_is_given(tmp_path):
    for number, file in enumerate(sorted(shared("data/images/kermany").iterdir())[::20]):
        Image.open(file).resize((512, 496)).save(tmp_path / f"patient {number}.bmp")
    assert {len(line.frames) for line in read(tmp_path)} == {1}
    assert len(read(tmp_path, spacing_mm=SPACING)) == 1


def test_a_sparse_volume_of_an_eye_that_moved_is_still_a_volume(tmp_path):
    for number, file in enumerate(sorted(shared("data/images/bonn").iterdir())[::8]):
        Image.fromarray(np.roll(Image.open(file), number % 2 * 50, axis=0)).save(tmp_path / f"{number}.bmp")
    assert len(read(tmp_path)) == 1


def test_a_volume_is_not_graded_without_its_damaged_bscan(tmp_path):
    bscans(tmp_path, ["1.png", "2.png", "3.png"])
    (tmp_path / "4.png").write_text("damaged")
    (reason,) = read(tmp_path)
    assert "damaged" in reason


def test_the_pages_of_a_tiff_are_a_volume(tmp_path):
    first, *rest = map(Image.fromarray, factory.drusen_volume())
    first.save(tmp_path / "cube.tif", save_all=True, append_images=rest)
    (scan,) = read(tmp_path, spacing_mm=SPACING)
    assert np.array_equal(scan.frames, factory.drusen_volume())
    assert scan.raster.across_mm[-1] == 1
