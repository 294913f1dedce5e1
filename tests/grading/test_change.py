"""Which studies are compared, and what a change does to the referral."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amdnode.domain.images import Kind
from amdnode.domain.referral import Referral
from amdnode.grading.change import follow
from amdnode.grading.eyes import grade_eyes
from amdnode.grading.files import shipped_protocol
from testkit.factory import reading, record, spots, visit

PROTOCOL = shipped_protocol()
THICKNESS = "central_thickness_um"


def followed(now, *earlier, signs=(), days="2025-01-01"):
    (eye,) = grade_eyes(
        [reading(Kind.OCT, present=signs, spots=spots("drusen", 300) * ("amd" in signs))], [], PROTOCOL, 70
    )
    priors = [visit(days, one) for one in earlier]
    eye, trends = follow(eye, visit("2026-01-01", now), priors, PROTOCOL)
    return eye, trends[0]


@pytest.mark.parametrize(
    ("now", "then", "compared"),
    [
        ({}, {}, True),
        ({"issuer": "A"}, {"issuer": "A"}, True),
        ({"issuer": "A"}, {}, False),
        ({"issuer": "A"}, {"issuer": "B"}, False),
        ({"id": "2"}, {}, False),
        ({"birth_date": "1950-01-02"}, {}, False),
        ({"id": ""}, {"id": ""}, False),
        ({"birth_date": ""}, {"birth_date": ""}, False),
    ],
)
def test_patients_match_on_id_issuer_and_birth_date_together(now, then, compared):
    assert bool(visit("2026-01-01", **now).earlier_among([visit("2025-01-01", **then)])) == compared


@given(st.permutations(["2023-01-01", "2024-01-01", "2025-01-01", "2026-01-01"]))
def test_only_earlier_studies_of_the_same_eye_count_in_any_order_of_arrival(days):
    known = [*map(visit, days), visit("2024-06-01", record(laterality="L"))]
    assert [one.study_uid for one in visit("2025-01-01").earlier_among(known)] == ["2023-01-01", "2024-01-01"]


@pytest.mark.parametrize(
    ("now", "then", "signs", "referral"),
    [
        (record({"amd": "intermediate"}), record({"amd": "early"}), ["amd"], Referral.REVIEW),
        (record({"amd": "intermediate"}, confidence=0.55), record({"amd": "early"}), ["amd"], Referral.ROUTINE),
        (record({"amd": "intermediate"}), record({"amd": "intermediate"}), ["amd"], Referral.ROUTINE),
        (record({"amd": "intermediate"}), record({"amd": "late"}), ["amd"], Referral.ROUTINE),
        (record({"amd": "intermediate"}), record({}, values={THICKNESS: 1}), ["amd"], Referral.ROUTINE),
        (record({"amd": "intermediate"}), record({"amd": "early"}, protocol="2"), ["amd"], Referral.ROUTINE),
        (record(fluid=True), record(fluid=False), ["oedema"], Referral.REVIEW),
        (record(fluid=True), record(fluid=True), ["oedema"], Referral.ROUTINE),
        (record(fluid=True), record({"amd": "early"}, fluid=False), ["oedema"], Referral.URGENT),
    ],
)
def test_new_fluid_or_a_clearly_higher_stage_raises_the_referral(now, then, signs, referral):
    eye, _ = followed(now, then, signs=signs)
    assert (eye.referral, bool(eye.concerns)) == (referral, referral > Referral.ROUTINE)


@pytest.mark.parametrize("unlike", [{"device": "b"}, {"models": "2"}, {"technique": "OCT lines"}])
def test_figures_that_are_not_alike_are_shown_but_not_compared(unlike):
    eye, trend = followed(
        record(fluid=True, values={THICKNESS: 400}), record(fluid=False, values={THICKNESS: 250}, **unlike)
    )
    assert trend.earlier[0].unlike
    assert (trend.since, trend.differences, eye.referral) == (None, (), Referral.NONE)


@pytest.mark.parametrize(("now", "beyond"), [(251, False), (249, False), (350, True), (150, True)])
def test_a_change_is_called_only_beyond_repeatability(now, beyond):
    (difference,) = followed(record(values={THICKNESS: now}), record(values={THICKNESS: 250}), days="2024-01-01")[
        1
    ].differences
    assert (difference.beyond_repeatability, difference.per_year) == (beyond, pytest.approx((now - 250) / 2, rel=0.01))


def test_studies_days_apart_give_no_rate():
    _, trend = followed(record(values={THICKNESS: 300}), record(values={THICKNESS: 250}), days="2025-12-25")
    assert trend.differences[0].per_year is None


@given(width=st.floats(90, 170))
def test_a_druse_near_a_size_limit_lowers_the_confidence_to_a_half(width):
    (eye,) = grade_eyes([reading(Kind.OCT, present=["amd"], spots=spots("drusen", width))], [], PROTOCOL, 70)
    verdict = eye.verdicts["amd"]
    assert verdict.grade.grade == ("intermediate" if width > 125 else "early")
    assert verdict.confidence == pytest.approx(min(0.5 + abs(width - 125) / 60, 0.95), abs=0.03)
