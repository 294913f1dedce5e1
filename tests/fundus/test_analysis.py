import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage import data

from amdnode.domain.evidence import Call, Quality, Score
from amdnode.domain.images import Photograph, Refusal
from amdnode.fundus.analysis import analyse_photograph
from amdnode.fundus.detection import detect
from amdnode.fundus.field import find_field
from amdnode.fundus.quality import refuse_other_pictures
from testkit import factory

DISC, FOVEA = (112, 320), (350, 348)  # in the healthy left eye, model-labelled


def read(models, pixels, side="L"):
    return analyse_photograph(detect(Photograph(pixels, side), models), set(), models, 1800).reading


@settings(max_examples=25)
@given(
    margins=st.tuples(*[st.integers(0, 300)] * 4),
    cut=st.integers(0, 100),
    spot=st.tuples(*[st.integers(-150, 150)] * 2),
)
def test_a_spot_returns_to_its_own_pixels_whatever_the_framing(margins, cut, spot):
    pixels = np.pad(factory.fundus()[cut : 700 - cut], (margins[:2], margins[2:], (0, 0)))
    mask = np.zeros(pixels.shape[:2], np.uint8)
    cv2.circle(mask, (margins[2] + 350 + spot[0], margins[0] + 350 - cut + spot[1]), 12, 255, -1)
    field = find_field(pixels)
    square, back = field.square(field.crop(mask), 768), np.zeros(mask.shape, bool)
    back[field.box] = field.unsquare(square) > 127
    assert field.from_square(field.to_square(spot, 768), 768) == pytest.approx(spot, abs=1e-6)
    on_square = np.argwhere(square > 127).mean(axis=0)[::-1]
    assert field.to_square(np.argwhere(mask).mean(axis=0)[::-1], 768) == pytest.approx(on_square, abs=0.8)
    assert field.diameter_px == pytest.approx(692, abs=12)
    assert np.argwhere(back).mean(axis=0) == pytest.approx(np.argwhere(mask).mean(axis=0), abs=0.5)


@pytest.mark.parametrize("level", [0, 16, 128, 255])
@pytest.mark.parametrize("right_up_to_the_field", [False, True])
def test_the_field_is_found_on_black_grey_or_white(level, right_up_to_the_field):
    pixels = np.pad(factory.fundus(), ((40, 90), (200, 10), (0, 0)), constant_values=level)
    if right_up_to_the_field:
        pixels[pixels.max(axis=2) < 20] = level
    field, plain = find_field(pixels), find_field(factory.fundus())
    assert (field.top - 40, field.left - 200, field.rows) == pytest.approx((plain.top, plain.left, plain.rows), abs=6)


def test_text_burned_in_outside_the_field_never_reaches_a_model():
    marked = cv2.putText(factory.fundus().copy(), "NAME", (4, 22), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)
    assert not find_field(marked).view(marked, 416)[:40, :60].any()


@pytest.mark.parametrize("side", ["L", "R"])
@pytest.mark.parametrize("margin", [0, 150])
def test_the_disc_and_fovea_are_found_wherever_the_field_lies(models, side, margin):
    landmarks = read(models, np.pad(factory.fundus(side), ((0, 0), (margin, 0), (0, 0))), side).landmarks
    for found, (x, y) in ((landmarks.disc_centre, DISC), (landmarks.fovea, FOVEA)):
        assert found == pytest.approx((margin + (x if side == "L" else 699 - x), y), abs=14)
    assert landmarks.disc_diameter_px == pytest.approx(92, abs=12)


def test_a_field_without_the_macula_says_so(models):
    field = cv2.circle(np.zeros((700, 700), np.uint8), (160, 330), 155, 1, -1)
    pixels = cv2.resize((factory.fundus() * field[..., None])[170:490, :320], (800, 800), interpolation=cv2.INTER_CUBIC)
    assert "no clear view of the macula" in read(models, pixels).macula_problem


@pytest.mark.parametrize("side", ["L", "R"])
def test_a_missing_side_is_inferred_and_said(models, side):
    reading = read(models, factory.fundus(side), None)
    assert (reading.laterality, reading.quality) == (side, Quality.USABLE)
    assert "inferred" in reading.notes[0]


def test_a_wrong_side_is_noticed(models):
    assert "shows a left eye" in read(models, factory.fundus("L"), "R").side_problem


@pytest.mark.parametrize(
    ("pixels", "why"),
    [
        (cv2.GaussianBlur(factory.fundus(), (0, 0), 14), "blurred"),
        (factory.fundus() // 20, "dark"),
        (cv2.add(factory.fundus(), (220,) * 3), "glare"),
        (cv2.resize(factory.fundus(), (128, 128), interpolation=cv2.INTER_AREA), "full-size"),
    ],
    ids=["blurred", "dark", "washed out", "thumbnail"],
)
def test_photographs_past_reading_are_unusable_and_say_why(models, pixels, why):
    reading = read(models, pixels)
    assert reading.quality is Quality.UNUSABLE
    assert why in reading.quality_problem


def test_the_outer_eye_is_named():
    with pytest.raises(Refusal, match="outer eye"):
        refuse_other_pictures(dict.fromkeys(("not_fundus", "anterior"), Score(0.9, Call.PRESENT)))


def test_a_bscan_sent_as_a_photograph_is_declined(models):
    with pytest.raises(Refusal, match="no colour fundus"):
        read(models, np.dstack([factory.drusen_volume()[2]] * 3))


@pytest.mark.parametrize("picture", [data.astronaut, data.coffee, data.immunohistochemistry])
def test_pictures_of_other_things_are_declined_from_their_pixels(models, picture):
    with pytest.raises(Refusal, match="colour fundus photograph"):
        read(models, picture())
