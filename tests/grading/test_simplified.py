import pytest

from amdnode.domain.images import Kind
from amdnode.grading.eyes import grade_eyes
from amdnode.grading.files import shipped_protocol
from amdnode.grading.simplified import simplified_score
from testkit.factory import reading, spots


def eye(side, druse_um):
    return reading(side=side, present=["amd"], spots=spots("drusen", druse_um)) if druse_um else reading(side=side)


def score(*readings, age=70):
    return simplified_score(grade_eyes(readings, [], shipped_protocol(), age), readings, shipped_protocol(), age)


@pytest.mark.parametrize(
    ("right", "left", "points", "percent"),
    [
        (0, 0, None, None),
        (100, 0, (0, 2), (0.5, 12)),
        (100, 100, (1, 3), (3, 25)),
        (200, 0, (1, 3), (3, 25)),
        (200, 100, (1, 3), (3, 25)),
        (200, 200, (2, 4), (12, 50)),
    ],
)
def test_points_and_risk_are_a_range(right, left, points, percent):
    risk = score(eye("R", right), eye("L", left))
    assert (risk.points, risk.five_year_percent) == (points, percent)


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (eye("R", 200), "each eye"),
        (eye(None, 200), "each eye"),
        (reading(side="L", unsure=["amd"]), "each eye"),
        (reading(side="L", quality_problem="dark"), "each eye"),
        (reading(Kind.OCT, "L"), "each eye"),
        (reading(Kind.OCT, "R", present=["neovascular"]), "late AMD"),
    ],
)
def test_without_two_graded_eyes_there_is_a_reason_and_no_score(other, reason):
    risk = score(eye("R", 200), other)
    assert risk.points is None
    assert reason in risk.reason


def test_the_young_get_no_risk_figure():
    assert "under the age of 50" in score(eye("R", 0), eye("L", 0), age=30).reason
