"""The named operating points, on scores drawn at random."""

import numpy as np
from scipy.special import expit

from amdnode.evaluation.referral_thresholds import SENSITIVITIES, eyes_of, place_points
from amdnode.evaluation.truth import Condition, Truth


def test_the_points_are_nested_and_each_catches_about_what_it_asks():
    rng, kinds = np.random.default_rng(0), np.repeat(["healthy", "referable", "amd", "mild"], [1500, 600, 400, 100])
    truths = [Truth(Condition[kind.upper()]) for kind in kinds]
    scores = {name: expit(rng.normal(-4 + 4.5 * (kinds == name), 1.3)) for name in ("referable", "amd", "disc_oedema")}
    eyes = eyes_of(scores, truths, ["a", "b"] * 1300)
    points = place_points(eyes, {"disc_oedema": 0.5})
    assert eyes.healthy.sum() == 1500
    for name, point in points.items():
        assert set(point.absent_below) == {"referable", "amd"}
        for group in ("referable", "amd"):
            assert -0.02 < point.validation[f"{group}_caught"] - SENSITIVITIES[name][group] < 0.04
    sensitive, balanced, specific = (eyes.referred(point.absent_below) for point in points.values())
    assert (sensitive >= balanced).all()
    assert (balanced >= specific).all()
    assert sensitive.sum() > balanced.sum() > specific.sum()
