"""The statistics of an evaluation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from amdnode.arrays import Floats, Mask

_RESAMPLES = 1000


@dataclass(frozen=True)
class Figure:
    value: float
    interval: tuple[float, float] | None  # 95%, by resampling patients; None with a single patient
    count: int


def auc(scores: Floats, positive: Mask) -> float:
    """The chance that a positive outscores a negative, ties counting half; NaN without both."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    if not len(negatives) or not len(positives):
        return float("nan")
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(beaten.mean() / 2 / len(negatives))


def area_under_curve(rows: Floats) -> float:
    """Rows of score and truth."""
    return auc(rows[:, 0], rows[:, 1] == 1)


def ratio(rows: Floats) -> float:
    """Rows of numerator and denominator: a rate, or a Dice coefficient pooled over images."""
    numerator, denominator = rows.sum(axis=0)
    return float(numerator / denominator) if denominator else float("nan")


def weighted_specificity(rows: Floats) -> float:
    """Rows of whether an eye is in each class, and whether it was called so. Each class weighs as its share of eyes."""
    true, called = rows[..., 0] > 0, rows[..., 1] > 0
    if true.all(axis=0).any():
        return float("nan")
    return float(true.mean(axis=0) @ ((~true & ~called).sum(axis=0) / (~true).sum(axis=0)))


def precision_recall_area(rows: Floats) -> float:
    """Rows of pixel counts by lesion, truth (absent, present) and rising score. The mean over the lesions."""
    absent, present = np.moveaxis(rows.sum(axis=0)[..., ::-1], 1, 0)
    if not present.any(axis=1).all():
        return float("nan")
    precision = present.cumsum(axis=1) / np.maximum((present + absent).cumsum(axis=1), 1)
    return float(np.mean((precision * present).sum(axis=1) / present.sum(axis=1)))


def estimate(statistic: Callable[[Floats], float], observations: Sequence[tuple[str, ArrayLike]]) -> Figure | None:
    """The statistic over observations that each name their patient first; None where it is undefined."""
    rows = np.array([observation[1] for observation in observations], float)
    if np.isnan(value := statistic(rows)):
        return None
    patients, owner = np.unique([observation[0] for observation in observations], return_inverse=True)
    if len(patients) == 1:
        return Figure(value, None, len(rows))
    draws = np.random.default_rng(0).multinomial(len(patients), np.full(len(patients), 1 / len(patients)), _RESAMPLES)
    low, high = np.nanpercentile([statistic(rows.repeat(draw[owner], axis=0)) for draw in draws], (2.5, 97.5))
    return Figure(value, (float(low), float(high)), len(rows))
