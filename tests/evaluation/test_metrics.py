"""The statistics, against scikit-learn's and SciPy's."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score, cohen_kappa_score, roc_auc_score, roc_curve

from amdnode.evaluation import metrics, plots
from amdnode.evaluation.metrics import auc, estimate, precision_recall_area, ratio, value_of, weighted_specificity


def test_weighted_specificity_weighs_each_class_by_its_share():
    truth, called = np.eye(3)[[0, 0, 0, 1, 2]], np.eye(3)[[0, 0, 1, 1, 0]]
    assert value_of(weighted_specificity, np.stack([truth, called], -1)) == pytest.approx(0.6 * 0.5 + 0.2 * 0.75 + 0.2)


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=30))
def test_the_area_under_precision_recall_agrees_with_scikit_learn(pairs):
    scores, truth = map(np.array, zip(*pairs, (2, True), strict=True))
    counts = [[np.bincount(scores[truth == value], minlength=6) for value in (False, True)]]
    assert value_of(precision_recall_area, [counts]) == pytest.approx(average_precision_score(truth, scores))


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=30))
def test_auc_agrees_with_scikit_learn_ties_included(pairs):
    scores, truth = map(np.array, zip(*pairs, (2, True), (3, False), strict=True))
    assert auc(scores, truth) == pytest.approx(roc_auc_score(truth, scores))


def test_intervals_resample_patients_not_eyes():
    def width(patient_of):
        low, high = estimate(ratio, [(patient_of(eye), (eye < 50, 1)) for eye in range(100)]).interval
        return high - low

    assert width(lambda eye: str(eye // 10)) > 2 * width(str)
    assert estimate(ratio, [("one", (1, 2)), ("one", (0, 2))]).interval is None


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(0, 3)), max_size=30))
def test_kappa_agrees_with_scikit_learn_under_resampling(drawn):
    table = np.array([*drawn, (0, 1, 1), (3, 3, 2)], float)
    rows, counts = table[:, :2], table[:, 2]
    for statistic, weights in ((metrics.kappa, None), (metrics.concordance, "quadratic")):
        expected = cohen_kappa_score(*rows.T, labels=range(5), weights=weights, sample_weight=counts)
        assert statistic(rows, counts[None])[0] == pytest.approx(expected)


def test_the_limits_of_agreement_are_bland_and_altmans():
    rows = np.random.default_rng(0).normal((3, 1), 1, (40, 2))
    assert value_of(metrics.bias, rows) == pytest.approx(np.mean(rows @ (1, -1)))
    assert value_of(metrics.agreement_limit, rows) == pytest.approx(1.96 * np.std(rows @ (1, -1), ddof=1))


def test_a_difference_is_resampled_in_pairs():
    ours, theirs = ([(str(eye), (eye < right, 1)) for eye in range(100)] for right in (55, 50))
    difference = estimate(ratio, ours, theirs)
    assert difference.value == pytest.approx(0.05)
    assert 0 < difference.interval[0] < difference.interval[1] < 0.11


def test_the_curves_are_those_of_the_scores():
    rng = np.random.default_rng(0)
    scores = rng.random(5000)
    rows = np.column_stack([scores, rng.random(5000) < scores])
    assert np.trapezoid(*plots.roc(rows).T[::-1]) == pytest.approx(roc_auc_score(rows[:, 1], scores))
    assert np.abs(plots.calibration(rows) @ (1, -1)).max() < 0.04
    withheld, accuracy = plots.accuracy_by_abstention(rows, 0.5).T
    assert np.interp([0, 0.5], withheld, accuracy) == pytest.approx([0.75, 0.875], abs=0.02)


@pytest.mark.parametrize(("hits", "count"), [(9, 9), (0, 9), (5, 10), (1, 148), (370, 391)])
def test_a_share_has_clopper_and_pearsons_interval(hits, count):
    figure = estimate(metrics.share, [(str(eye), (eye < hits, 1)) for eye in range(count)])
    assert figure.interval == pytest.approx(tuple(binomtest(hits, count).proportion_ci()))


def test_two_eyes_that_always_agree_are_worth_one():
    figure = estimate(metrics.share, [(str(eye // 2), (eye < 14, 1)) for eye in range(40)])
    assert figure.interval == pytest.approx(tuple(binomtest(7, 20).proportion_ci()))


def test_a_perfect_auc_claims_no_interval():
    figure = estimate(metrics.area_under_curve, [(str(eye), (eye, eye > 4)) for eye in range(9)])
    assert (figure.value, figure.interval) == (1, None)


@pytest.mark.parametrize("seed", range(5))
def test_specificity_at_high_sensitivity_is_read_off_the_roc_curve(seed):
    rng = np.random.default_rng(seed)
    truth = rng.random(800) < 0.4
    scores = (rng.normal(size=800) + 2 * truth).round(1)
    false_rate, true_rate, _ = roc_curve(truth, scores, drop_intermediate=False)
    found = value_of(partial(metrics.specificity_at, 0.989), np.column_stack([scores, truth]))
    assert found == pytest.approx(1 - false_rate[true_rate >= 0.989].min())
