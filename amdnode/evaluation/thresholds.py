"""Proposes, for each sign, the threshold that finds a chosen share of the sick eyes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
from scipy import special, stats

from amdnode.domain.images import Kind
from amdnode.evaluation.metrics import Estimate, Observed, estimate, share
from amdnode.evaluation.scoring import CaseResult
from amdnode.evaluation.summary import KIND_NAMES, by_subgroup, gather
from amdnode.nets.bundle import Bundle, copy_bundle, write_metadata

LEAST_SICK = 10
# For each kind of image its staging model, and for each of its signs the observation that holds score and truth.
_SIGNS = {
    Kind.PHOTOGRAPH: (
        "fundus-stage",
        {
            "amd": "amd_auc",
            "retinopathy": "any_dr_auc",
            "referable": "referable_dr_auc",
            "maculopathy": "maculopathy_auc",
        },
    ),
    Kind.OCT: ("oct-stage", {"amd": "amd_auc", "neovascular": "wet_amd_auc", "oedema": "oedema_auc"}),
}


@dataclass(frozen=True)
class Sign:
    model: str
    name: str
    observed: Observed  # score and truth
    threshold: float  # below it, the sign is called absent


@dataclass(frozen=True)
class Point:
    threshold: float
    sensitivity: Estimate | None
    specificity: Estimate | None


@dataclass(frozen=True)
class Proposal:
    model: str
    sign: str
    now: Point
    proposed: Point | None  # None with too few sick eyes
    sensitivity_at_least: float | None  # with 95% confidence; resampling cannot show it where no sick eye is missed


def signs_of(results: Sequence[CaseResult], bundles: Mapping[str, Bundle]) -> Iterator[Sign]:
    """Those with both sick and healthy eyes."""
    observed = gather(results, by_subgroup)
    for kind, (model, sources) in _SIGNS.items():
        for name, source in sources.items():
            own = observed.get(f"{KIND_NAMES[kind]}, all", {}).get(source, [])
            if len({np.asarray(row)[1] for _, row in own}) == 2:
                yield Sign(model, name, own, bundles[model].metadata.calibration[name].absent_below)


def propose(sign: Sign, sensitivity: float) -> Proposal:
    scores, sick = np.array([row for _, row in sign.observed], float).T
    ranked, now = np.sort(scores[sick == 1])[::-1], _point(sign, sign.threshold)
    if len(ranked) < LEAST_SICK:
        return Proposal(sign.model, sign.name, now, None, None)
    found = math.ceil(round(sensitivity * len(ranked), 6))
    threshold = min(float(ranked[found - 1]), 0.5)  # "more likely than not" is not absent
    found = int(np.sum(ranked >= threshold))
    at_least = float(stats.beta.ppf(0.05, found, len(ranked) - found + 1))
    return Proposal(sign.model, sign.name, now, _point(sign, threshold), at_least)


def write_bundles(bundles: Mapping[str, Bundle], proposals: Sequence[Proposal], folder: Path) -> None:
    """A copy of all the bundles. Each band of doubt moves with its threshold, and keeps its width in log odds."""
    for name, bundle in bundles.items():
        copy_bundle(bundle, folder / name)
        calibration = dict(bundle.metadata.calibration)
        for proposal in proposals:
            if proposal.model == name and proposal.proposed:
                old, low = calibration[proposal.sign], proposal.proposed.threshold
                high = special.expit(special.logit([low, old.present_from, old.absent_below]) @ (1, 1, -1))
                calibration[proposal.sign] = old.model_copy(update={"absent_below": low, "present_from": float(high)})
        if calibration != bundle.metadata.calibration:
            write_metadata(folder / name, bundle.metadata.model_copy(update={"calibration": calibration}))


def _point(sign: Sign, threshold: float) -> Point:
    scores, sick = np.array([row for _, row in sign.observed], float).T
    right = [
        (patient, (one, 1)) for (patient, _), one in zip(sign.observed, (scores >= threshold) == sick, strict=True)
    ]
    sensitivity, specificity = (estimate(share, list(compress(right, sick == truth))) for truth in (1, 0))
    return Point(threshold, sensitivity, specificity)
