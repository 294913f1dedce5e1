"""What earlier grades, signed grades and treatment do to today's referral."""

import pytest

from amdnode.domain.clinical import ClinicalFacts
from amdnode.domain.images import Kind
from amdnode.domain.referral import Referral
from amdnode.domain.visits import history_of
from amdnode.grading.change import follow
from amdnode.grading.eyes import grade_eyes
from amdnode.grading.files import shipped_protocol
from amdnode.grading.history import allow_for_treatment, remember
from amdnode.grading.signed import referral_for
from testkit.factory import reading, record, signature, visit

PROTOCOL = shipped_protocol()
TREATED = [ClinicalFacts(laterality="R", under_treatment=True)]
WET = reading(Kind.OCT, present=["amd", "neovascular"], lacking=["oedema"])
LATE = {"amd": "late"}


def today(image, now, *earlier, clinical=()):
    (eye,) = grade_eyes([image], [], PROTOCOL, 70, clinical)
    eye, trends = follow(eye, visit("2026-01-01", now), earlier, PROTOCOL)
    return remember(allow_for_treatment(eye, trends, earlier, PROTOCOL), earlier, PROTOCOL), trends


def then(*records, signed=None, day="2025-01-01"):
    return visit(day, *records).model_copy(update={"signed": signed and signature(signed)})


def fluid(nl, grades=LATE, **changes):
    return record(grades, fluid=bool(nl), values={"subretinal_fluid_6mm_nl": nl}, **changes)


@pytest.mark.parametrize("grades", [LATE, {"retinopathy": "R3"}])
@pytest.mark.parametrize(
    "unlike",
    [{}, {"device": "b"}, {"models": "2"}, {"protocol": "2"}, {"technique": "photograph"}, {"laterality": None}],
)
def test_once_r3_or_late_amd_an_eye_is_never_cleared(grades, unlike):
    earlier = then(record(grades, **unlike), day="2020-01-01"), then(record())
    eye, _ = today(reading(Kind.OCT), record(), *earlier)
    assert eye.referral is Referral.REVIEW
    assert "2020-01-01" in eye.concerns[0]


@pytest.mark.parametrize(
    ("earlier", "referral"),
    [
        (then(record(LATE, laterality="L")), "none"),
        (then(record({"amd": "intermediate"})), "none"),
        (then(record({}, withheld=LATE)), "review"),
        (then(record(LATE), signed={"amd": "none"}), "none"),
        (then(record(LATE), signed={"amd": None}), "review"),
        (then(record(LATE), signed={"retinopathy": "R0"}), "review"),
        (then(record({"retinopathy": "R3", "icdr": "proliferative"}), signed={"retinopathy": "R1"}), "none"),
        (then(record(), signed={"retinopathy": "R3"}), "review"),
    ],
)
def test_whose_earlier_grade_counts(earlier, referral):
    assert str(today(reading(Kind.OCT), record(), earlier)[0].referral) == referral


def test_a_study_with_no_date_still_has_a_history():
    earlier = then(record(LATE))
    assert history_of(earlier.patient, "1.2", None, [earlier]) == [earlier]


def test_a_stage_is_compared_with_the_signed_grade_whatever_the_device():
    image, now = reading(present=["retinopathy"]), record({"retinopathy": "R1"})
    rose, (trend,) = today(image, now, then(record({"retinopathy": "R1"}, device="b"), signed={"retinopathy": "R0"}))
    assert (rose.referral, trend.stages[0].before, trend.stages[0].signed) == (Referral.REVIEW, "R0", True)
    same, _ = today(image, now, then(record({"retinopathy": "R0"}), signed={"retinopathy": "R1"}))
    assert same.referral is Referral.NONE


@pytest.mark.parametrize(
    ("now", "earlier", "course", "referral"),
    [
        (fluid(100), fluid(105), "the same", "routine"),
        (fluid(40), fluid(100), "drier", "routine"),
        (fluid(0), fluid(100), "drier", "routine"),
        (fluid(0), fluid(0), None, "routine"),
        (fluid(200), fluid(100), "wetter", "urgent"),
        (fluid(5), fluid(0), "wetter", "urgent"),
        (fluid(100), fluid(100, device="b"), None, "urgent"),
        (record(LATE, fluid=True), record(LATE, fluid=True), None, "urgent"),
        (record(LATE, values={"subretinal_fluid_6mm_nl": 0}), fluid(100), None, "routine"),
        (fluid(100), fluid(100, {"amd": "none"}), "the same", "urgent"),
        (fluid(100), fluid(100, urgent=()), "the same", "urgent"),
    ],
)
def test_a_treated_eye_is_urgent_unless_it_is_shown_to_be_no_worse(now, earlier, course, referral):
    eye, (trend,) = today(WET, now, then(earlier), clinical=TREATED)
    assert (trend.course, str(eye.referral)) == (course, referral)
    assert today(WET, now, then(earlier))[0].referral is Referral.URGENT


def test_treatment_excuses_no_other_urgent_finding_and_clears_no_eye():
    now = record(LATE, technique="photograph", values={"lesion_area_mm2": 0})
    for sign, referral in (("amd", "routine"), ("retinal_detachment", "urgent"), ("proliferative", "urgent")):
        eye, _ = today(reading(present=["neovascular", sign]), now, then(now), clinical=TREATED)
        assert str(eye.referral) == referral
    assert today(WET, fluid(100), clinical=TREATED)[0].referral is Referral.URGENT
    assert today(reading(), record(), clinical=TREATED)[0].referral is Referral.ROUTINE


def test_more_fluid_in_an_untreated_eye_goes_to_review():
    oedema, none = reading(Kind.OCT, present=["oedema"]), {"amd": "none"}
    assert today(oedema, fluid(200, none), then(fluid(100, none)))[0].concerns == ("wetter since 2025-01-01",)


@pytest.mark.parametrize(
    ("grades", "atrophic", "referral"),
    [
        ({"retinopathy": "R1", "maculopathy": "M0"}, False, "none"),
        ({"retinopathy": "R1", "maculopathy": None}, False, "review"),
        (LATE, False, "urgent"),
        (LATE, True, "routine"),
        ({"retinopathy": "R9"}, False, "review"),
        ({}, False, "review"),
    ],
)
def test_the_referral_for_a_persons_grades(grades, atrophic, referral):
    assert str(referral_for(grades, PROTOCOL, atrophic)) == referral
