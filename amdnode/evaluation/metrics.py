"""The statistics of an evaluation.

Each takes the observations and, for each resampling of patients, how often every one was drawn. So a hundred
resamplings are one array operation, where scikit-learn and MONAI would take a call each.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from amdnode.domain.arrays import Floats, Mask

_RESAMPLES, _AT_ONCE = 1000, 100
type Statistic = Callable[[Floats, Floats], Floats]  # NaN where it is undefined
type Observed = Sequence[tuple[str, ArrayLike]]  # each names its patient first


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None  # 95%; None with a single patient, or where resampling shows no spread
    count: int


def value_of(statistic: Statistic, rows: ArrayLike) -> float:
    table = np.asarray(rows, float)
    with np.errstate(all="ignore"):
        return float(statistic(table, np.ones((1, len(table))))[0])


def auc(scores: Floats, positive: Mask) -> float:
    return value_of(area_under_curve, np.column_stack([scores, positive]))


def area_under_curve(rows: Floats, weights: Floats) -> Floats:
    """Rows of score and truth. The chance that a positive outscores a negative, ties counting half."""
    negatives, positives = _by_rising_score(rows, weights)
    beaten = negatives.cumsum(axis=1) - negatives / 2
    return (positives * beaten).sum(axis=1) / positives.sum(axis=1) / negatives.sum(axis=1)


def specificity_at(sensitivity: float, rows: Floats, weights: Floats) -> Floats:
    """Rows of score and truth. At the highest threshold that finds that share of the positives."""
    negatives, positives = _by_rising_score(rows, weights)
    below_threshold = positives.cumsum(axis=1) / positives.sum(axis=1, keepdims=True) <= 1 - sensitivity + 1e-12
    specificity = (negatives * below_threshold).sum(axis=1) / negatives.sum(axis=1)
    return np.where(positives.any(axis=1), specificity, np.nan)


def _by_rising_score(rows: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """How many negatives and positives have each distinct score."""
    order = np.argsort(rows[:, 0])
    starts, weights = np.unique(rows[order, 0], return_index=True)[1], weights[:, order]
    negatives, positives = (np.add.reduceat(weights * (rows[order, 1] == truth), starts, axis=1) for truth in (0, 1))
    return negatives, positives


def ratio(rows: Floats, weights: Floats) -> Floats:
    """Rows of numerator and denominator: a mean, or a Dice coefficient pooled over images."""
    numerator, denominator = (weights @ rows).T
    return numerator / np.where(denominator, denominator, np.nan)


def share(rows: Floats, weights: Floats) -> Floats:
    """Rows of successes and trials. Unlike any other ratio, it gets an exact interval."""
    return ratio(rows, weights)


def exact_interval(successes: Floats, trials: Floats) -> tuple[float, float]:
    """Clopper and Pearson's, from each patient's counts.

    A patient's eyes tend to agree, so they are worth less than as many strangers'. As Korn and Graubard do, the number
    of trials is reduced by that design effect.
    """
    count = trials.sum()
    value = successes.sum() / count
    if 0 < value < 1:
        count /= max(1, np.sum((successes - value * trials) ** 2) / (count * value * (1 - value)))
    hits, misses = count * value, count * (1 - value)
    low, high = betaincinv(hits, misses + 1, 0.025), betaincinv(hits + 1, misses, 0.975)
    return float(low) if hits else 0.0, float(high) if misses else 1.0


def weighted_specificity(rows: Floats, weights: Floats) -> Floats:
    """Rows of whether an eye is in each class, and whether it was called so. Each class weighs as its share of eyes."""
    true, called = rows[..., 0], rows[..., 1]
    specificity = weights @ ((1 - true) * (1 - called)) / (weights @ (1 - true))
    return (weights @ true * specificity).sum(axis=1) / weights.sum(axis=1)


def precision_recall_area(rows: Floats, weights: Floats) -> Floats:
    """Rows of pixel counts by lesion, truth (absent, present) and rising score. The mean over the lesions."""
    absent, present = np.moveaxis(np.tensordot(weights, rows, 1)[..., ::-1], 2, 0)
    precision = present.cumsum(axis=2) / np.maximum((present + absent).cumsum(axis=2), 1)
    return np.mean((precision * present).sum(axis=2) / present.sum(axis=2), axis=1)


def kappa(rows: Floats, weights: Floats) -> Floats:
    """Rows of two graders' classes. Cohen's: every disagreement costs the same."""
    classes = np.eye(int(rows.max()) + 1)[rows.astype(int)]
    shares = weights / weights.sum(axis=1, keepdims=True)
    by_chance = ((shares @ classes[:, 0]) * (shares @ classes[:, 1])).sum(axis=1)
    return (shares @ (rows[:, 0] == rows[:, 1]) - by_chance) / np.where(by_chance < 1 - 1e-9, 1 - by_chance, np.nan)


def concordance(rows: Floats, weights: Floats) -> Floats:
    """Rows of two measurements. Lin's coefficient; on ranks, that is the quadratically weighted kappa."""
    shares = weights / weights.sum(axis=1, keepdims=True)
    by_chance = shares @ (rows**2).sum(axis=1) - 2 * (shares @ rows).prod(axis=1)
    return 1 - shares @ (rows[:, 0] - rows[:, 1]) ** 2 / np.where(
        (by_chance > 1e-12) & (len(rows) > 1), by_chance, np.nan
    )


def bias(rows: Floats, weights: Floats) -> Floats:
    """Rows of a measurement and its reference."""
    return weights @ (rows[:, 0] - rows[:, 1]) / weights.sum(axis=1)


def agreement_limit(rows: Floats, weights: Floats) -> Floats:
    """Bland and Altman's: 95% of the differences lie within this of the bias."""
    count = weights.sum(axis=1)
    squares = weights @ (rows[:, 0] - rows[:, 1]) ** 2 - count * bias(rows, weights) ** 2
    return 1.96 * np.sqrt(np.maximum(squares, 0) / np.where(count > 1, count - 1, np.nan))


def estimate(statistic: Statistic, observed: Observed, less: Observed | None = None) -> Estimate | None:
    """None where it is undefined. With `less`, the difference between the two, on the same resampled patients."""
    patients = np.unique([patient for part in (observed, less or ()) for patient, _ in part])
    parts = [
        (sign, np.array([row for _, row in part], float), np.searchsorted(patients, [patient for patient, _ in part]))
        for sign, part in ((1, observed), (-1, less))
        if part
    ]

    def under(draws: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.sum([sign * statistic(rows, draws[:, owner]) for sign, rows, owner in parts], axis=0)

    if np.isnan(value := float(under(np.ones((1, len(patients))))[0])):
        return None
    if len(patients) == 1:
        return Estimate(value, None, len(observed))
    if statistic is share and not less:
        _, rows, owner = parts[0]
        successes, trials = (np.bincount(owner, column).astype(float) for column in rows.T)
        return Estimate(value, exact_interval(successes, trials), len(observed))
    rng, even = np.random.default_rng(0), np.full(len(patients), 1 / len(patients))
    resampled = [under(rng.multinomial(len(patients), even, _AT_ONCE) * 1.0) for _ in range(_RESAMPLES // _AT_ONCE)]
    low, high = np.nanpercentile(resampled, (2.5, 97.5))
    return Estimate(value, (float(low), float(high)) if high - low > 1e-12 else None, len(observed))
