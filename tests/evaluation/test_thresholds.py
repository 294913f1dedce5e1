"""Refitting thresholds to a site's graders, on made-up predictions."""

import numpy as np
import pytest
from scipy.special import expit

from amdnode.domain.evidence import Call, Score
from amdnode.evaluation.scoring import at_each_point
from amdnode.evaluation.thresholds import Threshold, refit_thresholds, threshold_in_use, write_bundles
from amdnode.grading.files import shipped_protocol
from amdnode.nets.bundle import read_bundle, read_bundles, write_metadata
from amdnode.nets.metadata import OperatingPoint
from tests.evaluation.test_scoring import photo, prediction, scored


@pytest.fixture(scope="module")
def bundles():
    return read_bundles()


@pytest.fixture
def refit(bundles):
    """Each eye is its labels and its probabilities. It is referred as the shipped thresholds say."""

    def result(labels, probabilities):
        now = {sign: threshold_in_use(bundles["fundus-stage"], sign, shipped_protocol()) for sign in probabilities}
        scores = {sign: Score(p, Call(int(p >= now[sign]))) for sign, p in probabilities.items()}
        referral = "review" if any(score.call for score in scores.values()) else "none"
        return scored((photo(**labels), prediction(referral, scores=scores)))[0]

    def proposed(eyes, sensitivity):
        found = refit_thresholds([result(*eye) for eye in eyes], bundles, shipped_protocol(), sensitivity)
        return {one.sign: one.proposed for one in found}

    return proposed


@pytest.mark.parametrize("seed", range(4))
def test_the_referral_as_a_whole_catches_the_share_asked_and_clears_more_than_each_sign_alone(refit, seed):
    rng, signs = np.random.default_rng(seed), ("referable", "maculopathy")
    healthy = expit(rng.normal(-4.5, 1.2, (100, 2)))
    sick = expit(rng.normal(-1, 1.5, (40, 2)))
    eyes = [({"nhs_r": "R0", "nhs_m": "M0"}, dict(zip(signs, one, strict=True))) for one in healthy]
    eyes += [({"nhs_r": "R2", "nhs_m": "M1"}, dict(zip(signs, one, strict=True))) for one in sick]
    placed = refit(eyes, 0.95)
    together, alone = [placed[sign] for sign in signs], np.sort(sick, axis=0)[2]
    assert (sick >= together).any(axis=1).sum() >= 38
    assert (healthy < together).all(axis=1).sum() > (healthy < alone).all(axis=1).sum()


def test_a_sign_that_the_graders_saw_too_seldom_keeps_its_threshold(refit):
    healthy, sick = ({"dr": 0}, {"referable": 0.01, "amd": 0.3}), ({"dr": 2}, {"referable": 0.9, "amd": 0.01})
    placed = refit([healthy] * 10 + [sick] * 10, 0.9)
    assert placed["referable"]
    assert placed["amd"] is placed["maculopathy"] is None
    assert not any(refit([healthy] * 10 + [sick] * 9, 0.9).values())
    assert not any(refit([healthy] * 9 + [sick] * 10, 0.9).values())


def test_a_gravely_sick_eye_that_is_referred_stays_referred(refit):
    eyes = [({"dr": 0}, {"referable": 0.35})] * 50 + [({"dr": 2}, {"referable": 0.95})] * 50
    assert refit([*eyes, ({"dr": 2}, {"referable": 0.4})], 0.9)["referable"] > 0.4
    assert refit([*eyes, ({"dr": 3}, {"referable": 0.4})], 0.9)["referable"] <= 0.4


@pytest.mark.parametrize("named", [(), ("balanced", "specific")])
def test_the_written_bundle_has_the_threshold_at_the_point_in_use(tmp_path, bundles, named):
    protocol, stage = shipped_protocol(), bundles["fundus-stage"]
    write_bundles({"fundus-stage": stage}, [], protocol, tmp_path / "old")
    points = {name: OperatingPoint(absent_below={"amd": 0.2, "other": 0.3}, validation={}) for name in named}
    write_metadata(tmp_path / "old/fundus-stage", stage.metadata.model_copy(update={"operating_points": points}))
    old = read_bundle(tmp_path / "old/fundus-stage")
    write_bundles({"fundus-stage": old}, [Threshold("fundus-stage", "amd", 10, 0.2, 0.45)], protocol, tmp_path / "new")
    new = read_bundle(tmp_path / "new/fundus-stage")
    assert new.metadata.calibration["amd"].present_from >= 0.45
    for name, at_point in at_each_point(protocol, [new]).items():
        assert threshold_in_use(new, "amd", at_point) == (0.45 if name == "balanced" else 0.2)
        assert threshold_in_use(new, "other", at_point) == threshold_in_use(old, "other", at_point)
