"""The words that the page, the console and the record systems share."""

import pytest

from amdnode.domain.evidence import Quality
from amdnode.domain.images import Kind
from amdnode.domain.results import StudyResult
from amdnode.grading.eyes import grade_eyes, judge_image, missing_eyes
from amdnode.grading.files import shipped_protocol
from amdnode.ingest.header import Instance
from amdnode.report.common import Edition
from amdnode.report.outcome import ImageOutcome, Outcome
from amdnode.report.summary import summarise
from amdnode.report.wording import describe
from testkit.factory import line, reading, signature, spots

SOURCE = Instance(None, line())
R2 = {"present": ("retinopathy", "referable", "severe")}


def result(*readings, **settings):
    protocol = shipped_protocol().model_copy(update=settings)
    eyes = grade_eyes(readings, [], protocol, 70)
    images = [ImageOutcome([SOURCE], one, judge_image(one, protocol, 70), None) for one in readings]
    reasons = tuple(missing_eyes(eyes, protocol))
    return summarise(Outcome(Edition(SOURCE, protocol, {}, None), eyes, images, [], None, {}, reasons))


@pytest.mark.parametrize(
    ("seen", "title", "headline"),
    [
        ({}, "No referral", "nothing that needs referral was seen"),
        ({"present": ["retinopathy"]}, "No referral", "At least R1, background; no referral is needed; screen again"),
        ({"present": ["amd", "atrophy"]}, "Routine referral", "Late AMD, dry: geographic atrophy"),
        ({"present": ["amd", "neovascular", "other"]}, "Urgent referral", "Late AMD, neovascular; another abnormality"),
        ({"present": ["other", "disc_oedema"]}, "Urgent referral", "disc oedema is suspected"),
        (
            R2 | {"unsure": ["proliferative"], "probabilities": {"proliferative": 0.3}},
            "Urgent referral",
            "proliferative retinopathy is strongly suspected; At least R2",
        ),
    ],
)
def test_the_deciding_finding_comes_first(seen, title, headline):
    wording = describe(result(reading(**seen), reading(side="L")))
    assert wording.title == title
    assert wording.eyes[0].headline.startswith(headline)


@pytest.mark.parametrize(("sign", "seen"), [("proliferative", R2), ("neovascular", {"present": ["amd"]})])
def test_a_sign_that_one_image_strongly_suspects_and_another_doubts_is_named_once(sign, seen):
    images = [reading(**seen, unsure=[sign], probabilities={sign: probability}) for probability in (0.08, 0.3)]
    wording = describe(result(*images, reading(side="L")))
    assert wording.title == "Urgent referral"
    (named,) = [part for part in wording.eyes[0].headline.split("; ") if f" {sign} " in f" {part}"]
    assert named.endswith("is strongly suspected")


@pytest.mark.parametrize(("present", "title"), [(["retinopathy", "referable"], "Urgent"), (["retinopathy"], "Review")])
def test_a_doubt_about_proliferative_retinopathy_is_urgent_only_in_a_referable_eye(present, title):
    doubted = reading(present=present, unsure=["proliferative"], probabilities={"proliferative": 0.05})
    wording = describe(result(doubted, reading(side="L")))
    assert wording.title.startswith(title)
    assert wording.headline.count("proliferative retinopathy can be neither confirmed nor ruled out") == 1
    assert "R3" not in wording.headline


def test_what_the_oct_states_is_not_also_called_suspected_on_the_photograph():
    photograph = reading(unsure=["amd", "neovascular"], probabilities={"neovascular": 0.3})
    (eye, _) = describe(result(photograph, reading(Kind.OCT, present=["amd", "neovascular"]))).eyes
    assert eye.headline.startswith("Late AMD, neovascular")
    assert "suspected" not in eye.headline


def test_the_banner_holds_every_concern():
    unsure = {"unsure": ["neovascular", "other"], "probabilities": {"neovascular": 0.05}}
    headline = describe(result(reading(present=["amd"], spots=spots("drusen"), **unsure))).headline
    for concern in (
        "intermediate AMD",
        "neovascular AMD can be neither",
        "another abnormality",
        "Left eye: not imaged",
    ):
        assert concern in headline


def test_one_eye_is_named_in_the_title_and_may_be_refused():
    assert describe(result(reading(Kind.OCT))).title == "No referral, one eye only"
    wording = describe(result(reading(), require_both_eyes=True))
    assert wording.title == "Review by a person, one eye only"
    assert wording.banner[0].text.startswith("Both eyes are required")


def test_a_poor_image_is_reported_as_poor_and_not_as_a_disease():
    mimics = ["other", "cataract", "glaucoma"]
    unusable = describe(result(reading(present=mimics, quality_problem="the photograph is blurred")))
    assert unusable.eyes[0].headline == "not fully graded: the photograph is blurred"
    below = describe(result(reading(present=mimics, quality=Quality.BELOW_STANDARD)))
    assert below.eyes[0].headline.startswith("the photograph is of poor quality")
    assert "suspected" not in below.headline


def test_a_persons_grade_is_exact():
    wording = describe(result(reading(**R2)), signature({"retinopathy": "R1", "amd": "none"}, "none"))
    assert [grade.text for grade in wording.eyes[0].grades] == ["No AMD seen", "R1, background"]
    assert (wording.title, "verified by grader" in wording.disclaimer) == ("No referral, one eye only", True)


def test_a_result_of_an_earlier_release_is_worded_too():
    amd = {"grade": "late", "score": 1, "confidence": 1, "abstain": [], "neovascular": True, "neovascular_score": 1}
    eye = {"laterality": "L", "referral": "urgent", "quality": "usable", "amd": amd}
    eye |= {key: [] for key in ("review_reasons", "notes", "not_assessed", "images")}
    stored = StudyResult.model_validate(result(reading()).model_dump() | {"referral": "urgent", "eyes": [eye]})
    assert describe(stored).banner[0].text == "Left eye: Late AMD, neovascular."
