"""From outlines to the lesion table, on candidates of known size and place."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amdnode.domain.evidence import Call, Landmarks, Score
from amdnode.domain.lesions import DRUSEN, EXUDATE, HAEMORRHAGE, MICROANEURYSM, PHOTOGRAPH_LESIONS, SUSPICIOUS
from amdnode.fundus.analysis import gate
from amdnode.fundus.detection import Detection
from amdnode.fundus.field import Field
from amdnode.fundus.measurements import Ruler, choose_ruler, outline, tabulate
from amdnode.fundus.segmentation import NOWHERE, find_candidates

SIDE = 700  # the square is half the photograph's size
RULER = Ruler(1800, from_header=False)  # the disc is 100 pixels of the square, so a pixel is 18 µm


def candidates(*spots):
    """Each spot is a lesion, x, y and radius on the square, and perhaps a logit."""
    logits = {lesion: np.full((SIDE, SIDE), NOWHERE, np.float32) for lesion in PHOTOGRAPH_LESIONS}
    for lesion, x, y, radius, *logit in spots:
        cv2.circle(logits[lesion], (x, y), radius, logit or 3, -1)
    return find_candidates(logits, {})


def detection(*spots, fovea=(700, 700), disc=(200, 700), shape=(1400, 1400), spacing=None):
    corners = np.array([[0, 0], [1399, 0], [1399, 1399], [0, 1399]], np.float32)
    landmarks = Landmarks(fovea, disc, 200, (disc,), fovea_seen=True)
    return Detection(
        shape, None, spacing, Field(0, 0, 1400, 1400, corners), {}, landmarks, SIDE, candidates(*spots), None, None
    )


@given(st.integers(40, 660), st.integers(40, 660), st.integers(3, 30))
def test_a_lesions_size_and_place_are_measured(x, y, radius):
    seen = detection((EXUDATE, x, y, radius))
    (spot,) = tabulate(seen, seen.candidates, RULER)
    assert spot.diameter_um == pytest.approx(36 * radius, abs=20)
    assert spot.area_mm2 == pytest.approx(np.pi * (0.018 * radius) ** 2, rel=0.06)
    assert spot.fovea_dd == pytest.approx(max(0, np.hypot(x - 350, y - 350) - radius) / 100, abs=0.015)
    assert spot.centre == pytest.approx((2 * x + 0.5, 2 * y + 0.5))


@pytest.mark.parametrize(("disc_x", "quadrant"), [(200, "superior nasal"), (1200, "superior temporal")])
def test_nasal_faces_the_disc(disc_x, quadrant):
    seen = detection((HAEMORRHAGE, 300, 300, 5), disc=(disc_x, 700))
    assert tabulate(seen, seen.candidates, RULER)[0].quadrant == quadrant


def test_a_chain_of_small_drusen_is_no_large_druse():
    seen = detection(*((DRUSEN, 300 + 3 * step, 300 + 2 * step, 2) for step in range(20)))
    (spot,) = tabulate(seen, seen.candidates, RULER)
    assert 60 < spot.diameter_um < 100


def test_drusen_are_measured_in_the_macula_and_in_each_ring():
    seen = detection((DRUSEN, 350, 350, 10), (DRUSEN, 400, 350, 5), (DRUSEN, 350, 410, 7), (DRUSEN, 350, 600, 20))
    (finding,), outlines = outline(seen, seen.candidates, RULER)
    druse = {radius: np.pi * (0.018 * radius) ** 2 for radius in (5, 7, 10, 20)}
    assert {zone.name: (zone.count, zone.area_mm2, zone.largest_diameter_um) for zone in finding.zones} == {
        "macula": pytest.approx((3, druse[10] + druse[5] + druse[7], 360), rel=0.05),
        "centre": pytest.approx((1, druse[10], 360), rel=0.05),
        "inner_ring": pytest.approx((2, druse[5] + druse[7], 252), rel=0.05),
        "outer_ring": (0, 0, 0),
    }
    assert finding.area_mm2 == pytest.approx(sum(druse.values()), rel=0.03)
    assert finding.field_percent == pytest.approx(100 * outlines.mean(), rel=0.01)


@pytest.mark.parametrize(("spacing", "disc_um"), [(None, 1800), (0.008, 1600), (0.002, 1800), (0.26, 1800)])
def test_the_header_gives_the_scale_only_if_the_disc_is_then_a_believable_size(spacing, disc_um):
    assert choose_ruler(detection(spacing=spacing and (spacing,) * 2), 1800).disc_um == pytest.approx(disc_um)


def test_a_bright_spot_is_a_druse_or_an_exudate_never_both():
    (candidate,) = candidates((DRUSEN, 300, 300, 10, 1), (EXUDATE, 300, 300, 3, 5))
    assert (candidate.lesion, candidate.mask.sum()) == (DRUSEN, 317)


@pytest.mark.parametrize(
    ("call", "spots", "shown", "contradicted"),
    [
        (Call.PRESENT, [(HAEMORRHAGE, 100, 100, 5), (MICROANEURYSM, 200, 200, 3, -1)], [HAEMORRHAGE], set()),
        (Call.UNSURE, [(HAEMORRHAGE, 100, 100, 5)], [SUSPICIOUS], set()),
        (Call.UNSURE, [(MICROANEURYSM, 200, 200, 3, -1)], [SUSPICIOUS], set()),
        (Call.ABSENT, [(HAEMORRHAGE, 100, 100, 5)], [], set()),
        (Call.ABSENT, [(HAEMORRHAGE, 100, 100, 45)], [SUSPICIOUS], {"retinopathy"}),
        (Call.PRESENT, [(DRUSEN, 100, 100, 5)], [], set()),
        (Call.PRESENT, [(DRUSEN, 100, 100, 5), (EXUDATE, 100, 100, 5, -1)], [EXUDATE], set()),
    ],
)
def test_the_classifier_gates_the_outlines(call, spots, shown, contradicted):
    scores = dict.fromkeys(("amd", "neovascular"), Score(0, Call.ABSENT)) | {"retinopathy": Score(0.5, call)}
    kept, disputed = gate(candidates(*spots), scores, 100)
    assert ([candidate.lesion for candidate in kept], disputed) == (shown, contradicted)
