"""The clinical rules, and above all that no doubt ever reads as a healthy eye."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from amdnode.domain.evidence import Call
from amdnode.domain.images import Bearing, Declined, Kind
from amdnode.domain.referral import Referral
from amdnode.grading.eyes import grade_eyes
from amdnode.grading.files import MAIN_SCALES, shipped_protocol
from testkit.factory import SIGNS, reading, spots

OCT = Kind.OCT
DR = ["retinopathy", "referable"]
BLEEDING = spots("haemorrhage", fovea_dd=0.9)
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
        ([reading(present=["amd"], spots=spots("drusen", 125))], "early R0 M0", "routine"),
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
        ([reading(present=["retinopathy"], unsure=["severe"])], "none R1 M0", "routine"),
        ([reading(present=[*DR, "severe", "maculopathy"])], "none R2 M1", "routine"),
        ([reading(present=DR, unsure=["proliferative"])], "none R1 M0", "review"),
        ([reading(present=DR), reading(present=DR, unsure=["proliferative"])], "none R1 M0", "review"),
        ([reading(present=[*DR, "severe"]), reading(present=DR, unsure=["proliferative"])], "none R2 M0", "review"),
        ([reading(unsure=["neovascular"])], "? R0 M0", "review"),
        ([reading(present=["amd"], spots=spots("drusen", 200, fovea_dd=2.1))], "? R0 M0", "review"),
        ([reading(present=DR, spots=spots("exudate", fovea_dd=1))], "none R1 M1", "routine"),
        ([reading(present=DR, spots=spots("exudate", fovea_dd=1.01))], "none R1 M0", "routine"),
        ([reading(present=DR, spots=spots("exudate", 500, count=7))], "none R1 M1", "routine"),
        ([reading(present=DR, spots=spots("exudate", 500, count=6))], "none R1 M0", "routine"),
        ([reading(present=DR, spots=spots("haemorrhage", count=8))], "none R2 M0", "routine"),
        ([reading(present=DR, spots=spots("haemorrhage", count=7))], "none R1 M0", "routine"),
        ([reading(present=DR, spots=spots("haemorrhage", 100, count=30))], "none R1 M0", "routine"),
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
        ([reading(), reading(present=DR, **BLURRED)], "none ? M0", "review"),
        ([reading(), reading(unsure=DR)], "none ? M0", "review"),
        ([reading(present=DR), reading(unsure=DR)], "none R1 M0", "routine"),
        ([reading(), reading(OCT, present=["oedema"])], "none R0 M1 present", "routine"),
        ([reading(), reading(OCT, present=["amd", "neovascular"])], "late R0 M0 absent", "urgent"),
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
    eye = graded(reading(OCT))
    assert "retinopathy" not in eye.verdicts
    assert {"geographic atrophy", "Retinopathy (NHS), graded as if diabetic"} <= set(eye.not_assessed)


@pytest.mark.parametrize(
    ("bearing", "kind", "side", "referrals"),
    [
        (Bearing.COMPANION, Kind.PHOTOGRAPH, "R", {"R": "none"}),
        (Bearing.COMPANION, Kind.PHOTOGRAPH, None, {"R": "none"}),
        (Bearing.COMPANION, Kind.PHOTOGRAPH, "L", {"R": "none", "L": "review"}),
        (Bearing.LOST, Kind.PHOTOGRAPH, "R", {"R": "none"}),
        (Bearing.LOST, OCT, "R", {"R": "review"}),
        (Bearing.LOST, Kind.PHOTOGRAPH, None, {"R": "none", None: "review"}),
        (Bearing.UNRELATED, Kind.PHOTOGRAPH, "L", {"R": "none"}),
    ],
)
def test_what_a_declined_image_means_for_its_eye(bearing, kind, side, referrals):
    eyes = grade_eyes([reading()], [Declined("1", "why", bearing, kind, side)], shipped_protocol(), 70)
    assert {eye.laterality: str(eye.referral) for eye in eyes} == referrals


@st.composite
def readings(draw):
    kind = draw(st.sampled_from(Kind))
    signs = st.lists(st.sampled_from(SIGNS[kind]), max_size=2)
    faults = st.lists(st.sampled_from(["quality_problem", "macula_problem", "side_problem"]), max_size=1)
    lesions = st.sampled_from(["drusen", "exudate", "haemorrhage"])
    table = sum(draw(st.lists(st.builds(spots, lesions, st.sampled_from([40, 100, 300]), st.floats(0, 3)))), ())
    return reading(kind, "R", draw(signs), draw(signs), spots=table, **dict.fromkeys(draw(faults), "fault"))


@settings(max_examples=1500)
@given(st.lists(readings(), min_size=1, max_size=3), st.sampled_from([None, 30, 70]))
def test_no_mix_of_images_gives_false_reassurance(images, age):
    eye = graded(*images, age=age)
    present = {sign for image in images for sign, score in image.scores.items() if score.call is Call.PRESENT}
    for verdict in eye.verdicts.values():
        assert (verdict.grade is None) == bool(verdict.abstain)
        assert verdict.grade or eye.referral >= Referral.REVIEW
    assert (eye.referral is Referral.URGENT) == bool(present & {"neovascular", "proliferative"})
    if eye.referral is Referral.NONE:
        clear = [image for image in images if not (image.quality_problem or image.macula_problem or image.side_problem)]
        assert clear
        assert not present
        assert all(s.call is Call.ABSENT for image in clear for sign, s in image.scores.items() if sign != "other")
    backwards = graded(*reversed(images), age=age)
    assert (grades(backwards), backwards.referral) == (grades(eye), eye.referral)
