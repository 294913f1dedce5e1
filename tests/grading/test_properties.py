"""What holds for any mix of images. Review ranks above routine, so settling a doubt may give routine: what must never
happen is that a referred eye is cleared, or an urgent one becomes less."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from amdnode.domain.clinical import ClinicalFacts
from amdnode.domain.evidence import SIGNS, Call, Score
from amdnode.domain.images import Bearing, Declined, Kind
from amdnode.domain.referral import Referral
from amdnode.grading.eyes import grade_eyes
from amdnode.grading.files import shipped_protocol
from testkit.factory import PROBABILITIES, reading, spots

PROTOCOL = shipped_protocol()
URGENT = {"neovascular", "proliferative", "disc_oedema", "retinal_detachment"}
HARMLESS = {"retinopathy", "amd", "reticular_pseudodrusen", "hyperreflective_foci"}
ONLY_NAMES = {"glaucoma", "myopia", "cataract", "macular_scar", "vein_occlusion"}
AGES = st.sampled_from([None, 30, 70])


def graded(images, age=70, declined=(), clinical=()):
    (eye,) = grade_eyes(images, declined, PROTOCOL, age, clinical)
    return eye


def assert_no_lower(after, before):
    assert after.referral or not before.referral
    assert after.referral is Referral.URGENT or before.referral is not Referral.URGENT


def is_clear(image):
    return not (image.quality_problem or image.macula_problem or image.side_problem)


@st.composite
def readings(draw):
    kind = draw(st.sampled_from(Kind))
    sign = st.sampled_from(SIGNS[kind][:5]) | st.sampled_from(SIGNS[kind])
    signs = st.lists(sign, max_size=2)
    faults = st.lists(st.sampled_from(["quality_problem", "macula_problem", "side_problem"]), max_size=1)
    lesions = st.sampled_from(["drusen", "exudate", "haemorrhage", "suspicious"])
    table = st.lists(st.builds(spots, lesions, st.sampled_from([40, 100, 300]), st.floats(0, 3)), max_size=3)
    problems = dict.fromkeys(draw(faults), "fault")
    return reading(kind, "R", draw(signs), draw(signs), spots=sum(draw(table), ()), **problems)


STUDIES = st.lists(readings(), min_size=1, max_size=3)


@settings(max_examples=600)
@given(STUDIES, AGES)
def test_no_mix_of_images_gives_false_reassurance(images, age):
    eye = graded(images, age)
    present = {sign for image in images for sign in image.scores if image.call(sign) is Call.PRESENT}
    for verdict in eye.verdicts.values():
        assert (verdict.grade is None) == bool(verdict.abstain)
        assert verdict.grade or eye.referral >= Referral.REVIEW
        assert not (verdict.grade and verdict.seen) or verdict.confidence >= 0.5
    assert (eye.referral is Referral.URGENT) == bool(present & URGENT)
    if eye.referral is Referral.NONE:
        assert any(map(is_clear, images))
        for image in filter(is_clear, images):
            assert {sign for sign in image.scores if image.call(sign) is Call.PRESENT} <= HARMLESS
            assert {sign for sign in image.scores if image.call(sign)} <= HARMLESS | ONLY_NAMES
    backwards = graded(images[::-1], age)
    assert backwards.referral == eye.referral
    assert all(backwards.verdicts[name].grade == verdict.grade for name, verdict in eye.verdicts.items())


@settings(max_examples=600)
@given(STUDIES, AGES, st.data())
def test_more_suspicion_of_any_sign_never_lowers_the_referral(images, age, data):
    first, *others = images
    sign = data.draw(st.sampled_from(SIGNS[first.kind][:5]) | st.sampled_from(SIGNS[first.kind]))
    call = Call(min(first.scores[sign].call + 1, Call.PRESENT))
    raised = replace(first, scores=first.scores | {sign: Score(PROBABILITIES[call], call)})
    assert_no_lower(graded([raised, *others], age), graded(images, age))


@settings(max_examples=400)
@given(STUDIES, readings(), AGES)
def test_a_further_image_lowers_nothing_but_the_want_of_a_clear_view(images, further, age):
    before, after = graded(images, age), graded([*images, further], age)
    if all(map(is_clear, images)) or before.referral is Referral.URGENT:
        assert_no_lower(after, before)


@given(STUDIES, st.sampled_from(Kind))
def test_a_lost_image_means_review_at_least(images, kind):
    eye = graded(images, declined=[Declined("1", "damaged", Bearing.LOST, kind, "R")])
    assert eye.referral == max(graded(images).referral, Referral.REVIEW)
    assert eye.amd_form != "dry"


@given(STUDIES)
def test_poor_quality_or_youth_never_lowers_the_referral(images):
    assert_no_lower(graded([replace(image, quality_problem="blurred") for image in images]), graded(images))
    assert_no_lower(graded(images, age=30), graded(images))


@given(STUDIES, st.sampled_from([None, 0.0]))
def test_poor_acuity_never_lowers_the_referral(images, acuity):
    poor, other = ([ClinicalFacts(laterality="R", acuity_logmar=value)] for value in (0.5, acuity))
    assert_no_lower(graded(images, clinical=poor), graded(images, clinical=other))


@given(STUDIES, st.sets(st.sampled_from(SIGNS[Kind.PHOTOGRAPH] + SIGNS[Kind.OCT])))
def test_any_sign_may_be_missing_from_a_bundle(images, lacking):
    images = [replace(one, scores={k: v for k, v in one.scores.items() if k not in lacking}) for one in images]
    eye = graded(images)
    assert eye.verdicts or eye.referral >= Referral.REVIEW
    assert ("geographic atrophy" in eye.not_assessed) == ("atrophy" in lacking)
    assert eye.amd_form != "dry" or "neovascular" not in lacking
