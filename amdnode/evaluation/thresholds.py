"""Refits the thresholds to a site's own graders, together, for the referral as a whole."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from amdnode.domain.evidence import Quality
from amdnode.domain.images import Kind
from amdnode.domain.referral import Referral
from amdnode.evaluation.predictions import Prediction
from amdnode.evaluation.referral_thresholds import REFERRING, eyes_of
from amdnode.evaluation.scoring import CaseResult
from amdnode.grading.protocol import Protocol
from amdnode.nets.bundle import Bundle, copy_bundle, write_metadata
from amdnode.nets.metadata import Metadata, OperatingPoint
from amdnode.nets.operating_points import Eyes, place

LEAST_EYES = 10
STAGING_MODELS = {Kind.PHOTOGRAPH: "fundus-stage", Kind.OCT: "oct-stage"}
# Each is named as its group of sick eyes. No site has eyes enough to move the threshold of an urgent or rare disease.
_MOVABLE = {Kind.PHOTOGRAPH: ("amd", "referable", "maculopathy"), Kind.OCT: ("amd", "oedema")}
_OTHERWISE = {"referred otherwise": 0.5}
_LOWEST = 1e-6


@dataclass(frozen=True)
class Threshold:
    """Below it, the sign is called absent."""

    model: str
    sign: str
    sick_eyes: int
    now: float
    proposed: float | None  # None with too few sick or healthy eyes


def threshold_in_use(bundle: Bundle, sign: str, protocol: Protocol) -> float:
    usual = bundle.metadata.calibration[sign].absent_below
    point = bundle.metadata.operating_points.get(protocol.operating_point)
    return point.absent_below.get(sign, usual) if point else usual


def refit_thresholds(
    results: Sequence[CaseResult], bundles: Mapping[str, Bundle], protocol: Protocol, sensitivity: float
) -> list[Threshold]:
    """Only those move whose disease the graders saw often enough. The rest would drift to whatever refers nobody."""
    thresholds = []
    for kind, model in STAGING_MODELS.items():
        if not (own := [result for result in results if result.case.kind is kind]):
            continue
        predictions, signs = [result.prediction for result in own], _MOVABLE[kind]
        scores = {
            sign: np.array([one.scores[sign].probability if sign in one.scores else 0 for one in predictions])
            for sign in signs
        }
        eyes = eyes_of(scores, [result.truth for result in own], [result.case.device for result in own])
        free = tuple(sign for sign in signs if min(eyes.sick[sign].sum(), eyes.healthy.sum()) >= LEAST_EYES)
        otherwise = np.array([_is_referred_without(free, prediction) for prediction in predictions], float)
        eyes = replace(eyes, probabilities=scores | dict.fromkeys(_OTHERWISE, otherwise))
        now = {sign: threshold_in_use(bundles[model], sign, protocol) for sign in signs}
        placed = _placed(eyes, {sign: now[sign] for sign in free}, sensitivity) if free else {}
        thresholds += [
            Threshold(model, sign, int(eyes.sick[sign].sum()), now[sign], placed.get(sign)) for sign in signs
        ]
    return thresholds


def write_bundles(
    bundles: Mapping[str, Bundle], thresholds: Sequence[Threshold], protocol: Protocol, folder: Path
) -> None:
    """A copy of all the bundles, with the proposed thresholds at the protocol's operating point."""
    for name, bundle in bundles.items():
        copy_bundle(bundle, folder / name)
        if moved := {one.sign: one.proposed for one in thresholds if one.model == name and one.proposed}:
            write_metadata(folder / name, _with_thresholds(bundle.metadata, moved, protocol.operating_point))


def _is_referred_without(free: Sequence[str], prediction: Prediction) -> bool:
    """Whether the eye stays referred wherever the free signs' thresholds lie."""
    suspected = {sign for sign in (*REFERRING, *free) if prediction.suspects(sign)}
    by_free_alone = suspected and suspected <= {*free} and prediction.quality is not Quality.UNUSABLE
    return prediction.referral is not Referral.NONE and not by_free_alone


def _placed(eyes: Eyes, now: Mapping[str, float], sensitivity: float) -> dict[str, float]:
    """`place` counts smoothly. So its thresholds are then lowered until no gravely sick eye is newly cleared, and each
    sign's own group is caught in whole eyes."""
    placed = place(eyes, tuple(now), dict.fromkeys(now, sensitivity), _OTHERWISE)
    for sign, threshold in now.items():
        scores = eyes.probabilities[sign]
        lost = eyes.sick["grave"] & (scores >= threshold) & ~eyes.referred(placed | _OTHERWISE)
        placed[sign] = float(scores[lost].min(initial=placed[sign]))
    for sign in now:
        sick, referred = eyes.sick[sign], eyes.referred(placed | _OTHERWISE)
        lacking = math.ceil(round(sensitivity * sick.sum(), 6)) - (sick & referred).sum()
        if lacking > 0:
            placed[sign] = max(float(np.sort(eyes.probabilities[sign][sick & ~referred])[-lacking]), _LOWEST)
    return placed


def _with_thresholds(metadata: Metadata, moved: Mapping[str, float], point: str) -> Metadata:
    """A bundle that names no operating point has its thresholds in its calibration."""
    calibration, points = dict(metadata.calibration), dict(metadata.operating_points)
    for sign, threshold in moved.items():
        fit = calibration[sign]
        update = {"absent_below": fit.absent_below if point in points else threshold}
        calibration[sign] = fit.model_copy(update=update | {"present_from": max(fit.present_from, threshold)})
    if point in points:
        points[point] = OperatingPoint(absent_below={**points[point].absent_below, **moved}, validation={})
    return metadata.model_copy(update={"calibration": calibration, "operating_points": points})
