"""Thresholds placed together clear more healthy eyes than thresholds placed one by one."""

import numpy as np
import pytest
from scipy.special import expit

from amdnode.nets.operating_points import Eyes, place


@pytest.fixture(scope="module")
def eyes():
    """Two outputs see one disease, one of them poorly; a third sees another."""
    rng, kind = np.random.default_rng(0), np.arange(6000) % 6
    first, second = kind == 0, kind == 1
    shifts = {"good": 4 * first, "poor": 1.5 * first, "other": 4 * second}
    probabilities = {name: expit(rng.normal(shift - 4, 1.3)) for name, shift in shifts.items()}
    return Eyes(probabilities, kind > 1, {"first": first, "second": second}, rng.choice(["a", "b"], 6000))


def test_each_group_is_caught_as_asked_and_a_poor_output_gives_way(eyes):
    together = eyes.shares(place(eyes, ("good", "poor", "other"), {"first": 0.95, "second": 0.8}))
    assert (together["first_caught"], together["second_caught"]) == pytest.approx((0.96, 0.815), abs=0.02)
    aims = {"good": ("first", 0.05), "poor": ("first", 0.05), "other": ("second", 0.2)}
    apart = {
        name: np.quantile(eyes.probabilities[name][eyes.sick[group]], missed) for name, (group, missed) in aims.items()
    }
    assert together["healthy_cleared"] > 0.85 > 0.5 > eyes.shares(apart)["healthy_cleared"]


def test_what_is_more_likely_than_not_is_never_cleared(eyes):
    assert max(place(eyes, ("good", "other"), {"first": 0.01}).values()) <= 0.5


def test_what_a_fixed_output_catches_need_not_be_caught_again(eyes):
    alone, helped = (place(eyes, ("poor",), {"first": 0.9}, fixed) for fixed in (None, {"good": 0.1}))
    assert helped["poor"] > 10 * alone["poor"]


def test_a_few_eyes_that_no_output_can_see_do_not_refer_everyone():
    rng, sick = np.random.default_rng(0), np.arange(800) < 200
    seen = sick & (np.arange(800) >= 4)
    scores = {"a": expit(rng.normal(-4 + 5 * seen)), "b": expit(rng.normal(-4, 1, 800))}
    eyes = Eyes(scores, ~sick, {"sick": sick}, np.array(["one"] * 800))
    shares = eyes.shares(place(eyes, ("a", "b"), {"sick": 0.97}))
    assert shares["sick_caught"] >= 0.96
    assert shares["healthy_cleared"] > 0.8
