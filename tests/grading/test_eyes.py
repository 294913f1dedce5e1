"""The clinical rules, and above all that no doubt ever reads as a healthy eye."""

import math

import pytest

from amdnode.domain.clinical import ClinicalFacts
from amdnode.domain.evidence import Call, Landmarks
from amdnode.domain.images import Bearing, Declined, Kind
from amdnode.domain.referral import Referral
from amdnode.grading.eyes import grade_eyes, missing_eyes
from amdnode.grading.files import MAIN_SCALES, shipped_protocol
from testkit.factory import reading, spots

OCT = Kind.OCT
DR = ["retinopathy", "referable"]
BLEEDING = spots("haemorrhage", fovea_dd=0.9)
EXUDATES = spots("exudate", 300, 0.1, 5)
BLURRED = {"quality_problem": "blurred"}


def graded(*readings, declined=(), age=70):
    (eye,) = grade_eyes(readings, declined, shipped_protocol(), age)
    return eye


def grades(eye):
    verdicts = [verdict for name, verdict in eye.verdicts.items() if name in MAIN_SCALES]
    return " ".join(verdict.grade.grade if verdict.grade else "?" for verdict in verdicts)


@pytest.mark.parametrize(
    ("readings", "expected", "referral"),
    [
        ([reading()], "none R0 M0", "none"),
        ([reading(present=["amd"], spots=spots("drusen", 125))], "early R0 M0", "none"),
        ([reading(present=["amd"], spots=spots("drusen", 126))], "intermediate R0 M0", "routine"),
        ([reading(present=["amd"], spots=spots("drusen", 63))], "? R0 M0", "review"),
        ([reading(present=["amd", "neovascular"])], "late R0 M0", "urgent"),
        (
            [reading(present=["amd"], unsure=["neovascular"], spots=spots("drusen", 200))],
            "intermediate R0 M0",
            "review",
        ),
        ([reading(unsure=["amd"])], "? R0 M0", "review"),
        ([reading(contradicted={"retinopathy"})], "none ? M0", "review"),
        ([reading(present=["retinopathy"], unsure=["severe"])], "none R1 M0", "review"),
        ([reading(present=[*DR, "severe", "maculopathy"])], "none R2 M1", "routine"),
        ([reading(present=DR, unsure=["proliferative"])], "none R1 M0", "urgent"),
        ([reading(present=DR), reading(present=DR, unsure=["proliferative"])], "none R1 M0", "urgent"),
        ([reading(present=[*DR, "severe"]), reading(present=DR, unsure=["proliferative"])], "none R2 M0", "urgent"),
        ([reading(unsure=["neovascular"])], "? R0 M0", "review"),
        ([reading(present=["amd"], spots=spots("drusen", 200, fovea_dd=2.1))], "? R0 M0", "review"),
        ([reading(present=DR, spots=spots("exudate", fovea_dd=1))], "none R1 M1", "routine"),
        ([reading(present=DR, spots=spots("exudate", fovea_dd=1.01))], "none R1 M0", "routine"),
        ([reading(present=DR, spots=spots("exudate", 500, count=7))], "none R1 M1", "routine"),
        ([reading(present=DR, spots=spots("exudate", 500, count=6))], "none R1 M0", "routine"),
        ([reading(present=DR, spots=spots("haemorrhage", count=8))], "none R2 M0", "routine"),
        ([reading(present=DR, spots=spots("haemorrhage", count=7))], "none R1 M0", "routine"),
        ([reading(present=DR, spots=spots("haemorrhage", 100, count=20))], "none R1 M0", "routine"),
        ([reading(present=DR, spots=spots("haemorrhage", count=5))] * 2, "none R1 M0", "routine"),
        ([reading(present=DR), reading(present=DR, spots=BLEEDING)], "none R1 M0", "review"),
        ([reading(spots=spots("cotton_wool_spot"))], "none R0 M0", "none"),
        ([reading(present=["amd", "neovascular"], spots=spots("exudate", fovea_dd=0))], "late R0 M0", "urgent"),
        ([reading(present=["proliferative"])], "none R3 M0", "urgent"),
        ([reading(present=["other"])], "none R0 M0", "review"),
        ([reading(present=DR, spots=BLEEDING)], "none R1 M0", "review"),
        ([reading(present=[*DR, "maculopathy"], spots=BLEEDING)], "none R1 M1", "routine"),
        ([reading(**BLURRED)], "? ? ?", "review"),
        ([reading(present=["neovascular"], **BLURRED)], "? ? ?", "urgent"),
        ([reading(side_problem="other eye")], "? ? ?", "review"),
        ([reading(macula_problem="off centre")], "? R0 ?", "review"),
        ([reading(OCT)], "none absent", "none"),
        ([reading(OCT, present=["oedema"])], "none present", "routine"),
        ([reading(), reading(present=DR, macula_problem="disc-centred")], "none R1 M0", "routine"),
        ([reading(), reading(unsure=DR, **BLURRED)], "none R0 M0", "none"),
        ([reading(), reading(present=DR, **BLURRED)], "none R0 M0", "review"),
        ([reading(), reading(unsure=DR)], "none R0 M0", "review"),
        ([reading(present=DR), reading(unsure=DR)], "none R1 M0", "routine"),
        ([reading(), reading(OCT, present=["oedema"])], "none R0 M1 present", "routine"),
        ([reading(), reading(OCT, present=["amd", "neovascular"])], "late R0 M0 ?", "urgent"),
        ([reading(), reading(OCT, **BLURRED)], "none R0 M0 ?", "review"),
    ],
)
def test_grades_and_referral(readings, expected, referral):
    eye = graded(*readings)
    assert (grades(eye), str(eye.referral)) == (expected, referral)


QUADRANTS = [f"{half} {side}" for half in ("superior", "inferior") for side in ("nasal", "temporal")]


@pytest.mark.parametrize(
    ("scale", "present", "table", "expected"),
    [
        ("icdr", [], (), "none"),
        ("icdr", ["retinopathy"], spots("microaneurysm"), "mild"),
        ("icdr", DR, spots("haemorrhage", count=100), "moderate"),
        ("icdr", DR, sum((spots("haemorrhage", count=20, quadrant=one) for one in QUADRANTS), ()), "moderate"),
        ("icdr", DR, sum((spots("haemorrhage", count=21, quadrant=one) for one in QUADRANTS), ()), "severe"),
        ("icdr", [*DR, "proliferative"], (), "proliferative"),
        ("areds", [], (), "1"),
        ("areds", ["amd"], spots("drusen", 40, count=15), "2"),
        ("areds", ["amd"], spots("drusen", 100, count=19), "2"),
        ("areds", ["amd"], spots("drusen", 100, count=20), "3"),
        ("areds", ["amd"], spots("drusen", 130), "3"),
        ("areds", ["amd", "neovascular"], (), "4"),
    ],
)
def test_the_second_scales(scale, present, table, expected):
    assert graded(reading(present=present, spots=table)).verdicts[scale].grade.grade == expected


def test_a_grade_names_its_rule_its_image_and_its_lesions():
    table = spots("exudate") + spots("haemorrhage", count=2) + spots("drusen") + spots("microaneurysm")
    healthy, sick = reading(), reading(present=DR, spots=table)
    grounds = graded(healthy, sick).verdicts["retinopathy"].grounds
    assert (grounds.rule.name, grounds.rows) == ("a microaneurysm or haemorrhage", (2, 3, 5))
    assert grounds.reading is sick


@pytest.mark.parametrize(
    ("present", "unsure", "form"),
    [([], [], None), (["amd"], [], "dry"), (["amd"], ["neovascular"], None), (["amd", "neovascular"], [], "wet")],
)
def test_amd_is_dry_only_when_neovascular_disease_is_ruled_out(present, unsure, form):
    assert graded(reading(present=present, unsure=unsure, spots=spots("drusen"))).amd_form == form


def test_under_fifty_a_stage_is_withheld_but_the_referral_stands():
    eye = graded(reading(present=["amd", "neovascular"]), age=49)
    assert (grades(eye), eye.neovascular, eye.referral) == ("? R0 M0", True, Referral.URGENT)
    assert grades(graded(reading(), age=20)) == "none R0 M0"
    assert grades(graded(reading(present=["neovascular"]), age=50)) == "late R0 M0"


def test_an_unknown_age_is_graded_and_said():
    eye = graded(reading(present=["neovascular"]), age=None)
    assert (grades(eye), eye.notes) == ("late R0 M0", ("age is unknown",))


def test_what_no_model_saw_is_listed_as_not_assessed():
    eye = graded(reading(OCT, lacking=["atrophy"]))
    assert "retinopathy" not in eye.verdicts
    assert {"geographic atrophy", "Retinopathy (NHS), graded as if diabetic"} <= set(eye.not_assessed)


@pytest.mark.parametrize(
    ("bearing", "kind", "side", "referrals"),
    [
        (Bearing.COMPANION, Kind.PHOTOGRAPH, "R", {"R": "none"}),
        (Bearing.COMPANION, Kind.PHOTOGRAPH, None, {"R": "none"}),
        (Bearing.COMPANION, Kind.PHOTOGRAPH, "L", {"R": "none", "L": "review"}),
        (Bearing.LOST, Kind.PHOTOGRAPH, "R", {"R": "review"}),
        (Bearing.LOST, OCT, "R", {"R": "review"}),
        (Bearing.LOST, Kind.PHOTOGRAPH, None, {"R": "none", None: "review"}),
        (Bearing.UNRELATED, Kind.PHOTOGRAPH, "L", {"R": "none"}),
    ],
)
def test_what_a_declined_image_means_for_its_eye(bearing, kind, side, referrals):
    eyes = grade_eyes([reading()], [Declined("1", "why", bearing, kind, side)], shipped_protocol(), 70)
    assert {eye.laterality: str(eye.referral) for eye in eyes} == referrals


@pytest.mark.parametrize(
    ("image", "expected", "referral"),
    [
        (reading(unsure=["retinopathy"]), "none R0 M0", "none"),
        (reading(unsure=["retinopathy"], spots=spots("suspicious", 300, 0.2, 30)), "none R0 M0", "none"),
        (reading(present=["retinopathy"], probabilities={"retinopathy": 0.21}, spots=BLEEDING), "none R0 M0", "none"),
        (reading(unsure=["retinopathy"], contradicted={"retinopathy"}), "none ? M0", "review"),
        (reading(unsure=DR), "none R0 M0", "review"),
        (reading(present=DR, unsure=["severe"]), "none R1 M0", "routine"),
        (reading(unsure=["maculopathy"]), "none R0 ?", "review"),
        (reading(present=["retinopathy"], unsure=["referable"], spots=EXUDATES), "none R1 M1", "routine"),
        (reading(present=["retinopathy"], spots=EXUDATES), "none R1 M1", "routine"),
        (reading(unsure=DR, spots=spots("suspicious", 300, 0.1, 5)), "none R0 ?", "review"),
        (reading(OCT, unsure=["amd"], spots=spots("drusen", 100)), "none absent", "none"),
        (reading(OCT, unsure=["amd"], spots=spots("drusen", 200)), "? absent", "review"),
        (reading(unsure=["proliferative"], probabilities={"proliferative": 0.3}), "none ? M0", "urgent"),
        (reading(unsure=["proliferative"], probabilities={"proliferative": 0.3}, **BLURRED), "? ? ?", "review"),
        (reading(present=["neovascular"], probabilities={"neovascular": 0.14}), "? R0 M0", "urgent"),
        (reading(OCT, unsure=["neovascular"], probabilities={"neovascular": 0.3}), "? ?", "review"),
        (reading(present=["atrophy"]), "late R0 M0", "routine"),
        (reading(OCT, unsure=["atrophy"]), "? absent", "review"),
        (reading(OCT, fluid=Call.UNSURE), "none ?", "review"),
    ],
)
def test_a_grade_is_stated_when_likely_and_a_doubt_refers_only_if_its_disease_would(image, expected, referral):
    eye = graded(image)
    assert (grades(eye), str(eye.referral)) == (expected, referral)


def test_a_grade_in_doubt_is_named_as_possible():
    assert graded(reading(unsure=["retinopathy"])).verdicts["retinopathy"].possible.grade == "R1"


@pytest.mark.parametrize(
    ("image", "reasons", "referral"),
    [
        (reading(unsure=["glaucoma"]), [], "none"),
        (reading(unsure=["other"]), ["another abnormality is possible"], "review"),
        (reading(unsure=["other", "glaucoma"]), ["another abnormality is possible, such as glaucoma"], "review"),
        (reading(present=["other", "glaucoma"]), ["glaucoma is suspected"], "review"),
        (reading(present=["other", "retinal_detachment"]), ["retinal detachment is suspected"], "urgent"),
        (reading(unsure=["disc_oedema"]), ["disc oedema is possible"], "review"),
        (reading(present=["other", "cataract"], **BLURRED), [], "review"),
        (reading(present=["disc_oedema"], **BLURRED), ["disc oedema is suspected"], "urgent"),
        (reading(OCT, unsure=["epiretinal_membrane"]), ["an epiretinal membrane is possible"], "review"),
        (reading(OCT, present=["hyperreflective_foci"]), ["signs of hyperreflective foci"], "none"),
    ],
)
def test_other_abnormalities_are_named_and_a_poor_image_is_only_poor(image, reasons, referral):
    eye = graded(image)
    assert ([reason.text for reason in eye.reasons], str(eye.referral)) == (reasons, referral)


@pytest.mark.parametrize(
    ("acuity", "probability", "expected"),
    [
        (None, 0.9, ("M0", "review")),
        (None, 0.4, ("M0", "none")),
        (0.18, 0.9, ("M0", "none")),
        (math.log10(2), 0.9, ("M1", "routine")),
    ],
)
def test_a_red_lesion_near_the_fovea_is_m1_only_with_poor_acuity(acuity, probability, expected):
    image = reading(present=["retinopathy"], spots=spots("microaneurysm", 40, 0.5, probability=probability))
    (eye,) = grade_eyes([image], [], shipped_protocol(), 70, [ClinicalFacts(laterality="R", acuity_logmar=acuity)])
    assert (eye.verdicts["maculopathy"].grade.grade, str(eye.referral)) == expected


@pytest.mark.parametrize(("above", "below", "expected"), [(21, 0, "R2"), (20, 20, "R1"), (3, 21, "R2")])
def test_over_twenty_red_lesions_in_a_quadrant_about_the_disc_are_r2(above, below, expected):
    table = spots("microaneurysm", 40, count=above, centre=(50, 90))
    table += spots("haemorrhage", 90, count=below, centre=(50, 110))
    image = reading(present=["retinopathy"], spots=table, landmarks=Landmarks((20, 200), (100, 100), 30, (), True))
    assert graded(image).verdicts["retinopathy"].grade.grade == expected


def test_a_doubt_of_one_model_is_not_outvoted_by_a_higher_score_of_another():
    shared = {"present": ["amd"], "spots": spots("drusen", 200)}
    photograph = reading(unsure=["neovascular"], probabilities={"neovascular": 0.05}, **shared)
    eye = graded(photograph, reading(OCT, probabilities={"neovascular": 0.2}, **shared))
    assert (eye.amd_form, eye.referral) == (None, Referral.REVIEW)


def test_what_the_scan_shows_is_not_also_called_suspected_on_the_photograph():
    photograph = reading(unsure=["amd", "neovascular"], probabilities={"neovascular": 0.3})
    assert "neovascular AMD is strongly suspected" in graded(photograph).concerns
    eye = graded(photograph, reading(OCT, present=["amd", "neovascular"]))
    assert (eye.referral, eye.concerns) == (Referral.URGENT, ())


def test_a_site_can_require_both_eyes():
    strict = shipped_protocol().model_copy(update={"require_both_eyes": True})
    right, left = graded(reading()), graded(reading(side="L"))
    (reason,) = missing_eyes([right], strict)
    assert (reason.referral, "left eye" in reason.text) == (Referral.REVIEW, True)
    assert missing_eyes([right, left], strict) == missing_eyes([right], shipped_protocol()) == []
