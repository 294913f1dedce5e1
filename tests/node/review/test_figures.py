"""Search, the figures by day and device, and the node's accuracy."""

from datetime import date

import numpy as np
import pytest

from amdnode.node.review import accuracy, figures, search
from amdnode.node.review.days import Days

DAY = 86400


def test_a_study_is_found_however_its_name_is_typed_and_however_many_came_after_it(clinic):
    bench = clinic()
    bench.receive(
        "1.9",
        "1.9.7",
        PatientName="O'Brien-Mu\N{COMBINING DIAERESIS}ller^Zoë",
        PatientID="H_17",
        AccessionNumber="AC[1]*",
    )
    for number in range(25):
        bench.receive(f"2.{number}", f"2.{number}.1", PatientName="Other", PatientID=f"HX17{number}")
    with bench.ledger.reading() as session:
        for text in (
            "zoe muller",
            "MÜLLER, Zoë",
            "o\N{RIGHT SINGLE QUOTATION MARK}brien",
            " h_17 ",
            "[1]*",
            "*",
            "1.9",
            "1.9.7",
        ):
            assert [row.study.uid for row in search.find(session, text, most=20)] == ["1.9"], text
        assert search.find(session, "%") == search.find(session, "zoe other") == []
        assert [row.study.uid for row in search.find(session, "other", 23, 20)] == ["2.1", "2.0"]


def test_figures_count_each_day_and_device(clinic):
    bench = clinic()
    bench.add("1", "urgent")
    first, bench.now = date.fromtimestamp(bench.now), bench.now + 3 * DAY
    bench.device = "Other"
    for study, referral in (("2", "review"), ("3", "none")):
        bench.add(study, referral)
    with bench.ledger.reading() as session:
        found = figures.figures(session, Days(), bench.config.graders, bench.now)
        assert figures.figures(session, Days(first, first), bench.config.graders, bench.now).overall.studies == 1
    totals = {name: (one.studies, one.ungradable, one.overdue) for name, one in found.by_device.items()}
    assert totals == {"Scanner": (1, 0, 1), "Other": (2, 1, 0)}
    assert (found.by_day[first].referrals, found.overall.median_seconds) == ({"urgent": 1}, pytest.approx(31))


def tabled(referred, cleared):
    """Each is (studies, graded, referable)."""
    return accuracy.Accuracy(accuracy.Group(*referred), accuracy.Group(*cleared))


def test_a_miss_in_the_sample_stands_for_all_the_cleared_studies_that_were_not_drawn():
    table = tabled((100, 100, 80), (900, 90, 2))
    assert (table.sensitivity.value, table.specificity.value) == pytest.approx((80 / 100, 880 / 900))
    assert tabled((100, 100, 80), (900, 0, 0)).sensitivity is None


def test_the_interval_holds_the_true_sensitivity_at_least_19_times_in_20():
    rng, truth = np.random.default_rng(0), 0.6 * 200 / (0.6 * 200 + 0.03 * 800)
    found = [tabled((200, 60, rng.binomial(60, 0.6)), (800, 80, rng.binomial(80, 0.03))).sensitivity for _ in range(60)]
    assert sum(one.low <= truth <= one.high for one in found) >= 57
    assert np.median([one.high - one.low for one in found]) < 0.5


def test_a_cleared_study_that_someone_chose_to_grade_is_named_but_is_no_sample(clinic):
    bench = clinic()
    for study, referral in (("1", "urgent"), ("2", "none")):
        bench.add(study, referral)
        bench.sign("ann", study, "late", "urgent")
    with bench.ledger.reading() as session:
        found = accuracy.accuracy(session, Days())
    assert (found.overall.sensitivity, found.overall.unsampled_positive, found.missed) == (None, 1, [2])
    assert found.by_device["Scanner"].referred == accuracy.Group(1, 1, 1)
