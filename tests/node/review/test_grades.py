"""Signing, amending, second grading, and clinical facts."""

import pytest

from amdnode.node.review import blinding, cases, clinical, grades
from amdnode.support.errors import UserError


def given(bench, uid):
    with bench.ledger.reading() as session:
        study = cases.study_named(session, uid)
        return grades.final_grade(session, study), cases.versions(session, study)


def test_an_amendment_needs_a_reason_and_every_version_is_kept(clinic):
    bench = clinic()
    bench.add("1", "urgent")
    bench.sign("ann", "1", "late", "urgent")
    with pytest.raises(UserError, match="why the grade is amended"):
        bench.sign("bob", "1", "none", "none")
    bench.sign("bob", "1", "intermediate", "routine", "drusen only")
    final, versions = given(bench, "1")
    assert (final.grader, final.version, bench.listed()) == ("bob", 2, {})
    assert [(one.grader, one.referral) for one in versions] == [("ann", "urgent"), ("bob", "routine")]


@pytest.mark.parametrize(("signed", "priority"), [("urgent", "urgent"), ("none", "review")])
def test_new_images_reopen_a_signed_study_no_less_urgently_than_it_was_signed(clinic, signed, priority):
    bench = clinic()
    bench.add("1", "routine")
    bench.sign("ann", "1", "late", signed)
    bench.add("1", "none")
    assert (bench.listed(), given(bench, "1")[0]) == ({"1": priority}, None)


def test_a_study_with_images_that_await_analysis_cannot_be_signed(clinic):
    bench = clinic()
    bench.add("1", "routine")
    bench.receive("1", "1.2")
    with pytest.raises(cases.Conflict, match="new images have arrived"):
        bench.sign("ann", "1", "none", "none")


def test_two_graders_who_agree_need_no_third_and_one_cannot_be_both(clinic):
    bench = clinic(second_grading=True)
    bench.add("1", "routine")
    for _ in range(2):
        assert not bench.sign("ann", "1", "late", "urgent").final
    assert bench.listed() == {"1": "urgent"}
    assert bench.sign("bob", "1", "late", "urgent").final
    assert bench.listed() == {}


def test_a_grade_of_the_sample_is_blind_only_if_its_grader_never_asked_for_the_result(clinic):
    bench = clinic(quality_percent=100)
    for study in "12":
        bench.add(study, "none")
    blinding.unblind(bench.ledger, "2", "ann")
    assert [bench.sign("ann", study, "none", "none").blind for study in "12"] == [True, False]


@pytest.mark.parametrize(
    ("typed", "logmar"),
    [
        ("6/12", 0.3),
        (" 20 / 40 -2", 0.3),
        ("6/7,5", 0.1),
        ("logMAR -0.1", -0.1),
        ("0,30 LogMAR", 0.3),
        ("cf", 2),
        ("", None),
    ],
)
def test_acuity_is_read_as_clinicians_write_it(typed, logmar):
    assert clinical.logmar(typed) == logmar


@pytest.mark.parametrize("typed", ["0.5", "6/0", "good", "logMAR 30"])
def test_an_acuity_that_is_ambiguous_or_impossible_is_refused(typed):
    with pytest.raises(UserError, match="Snellen"):
        clinical.logmar(typed)
