"""Turns a classifier output into a probability, and places its abstain band."""

import numpy as np
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from amdnode.domain.arrays import Floats, Mask
from amdnode.nets.metadata import Calibration
from amdnode.training.task import Likelihood, OperatingTarget, TooFewLabels

LEAST_TO_CALIBRATE = 5  # validation examples of each class
ENOUGH_SICK = 30  # fewer cannot show that a higher threshold is safe


def calibrate(
    logits: Floats,
    loads: Floats,
    positive: Mask,
    goal: OperatingTarget | Likelihood,
    name: str,
    former_margins: Floats | None = None,
) -> Calibration:
    """Logistic regression on the logit and the lesion loads, a column for each of the goal's; then the band's edges.

    `former_margins` say how far each image lay above the starting model's threshold, in log odds.
    """
    if positive.all() or not positive.any():
        raise TooFewLabels(
            f"{name}: the validation patients need both positive and negative labels. Add more patients."
        )
    evidence = np.column_stack([logits, loads]).astype(float)
    fit = LogisticRegression().fit(evidence, positive)
    while (fit.coef_[0, 1:] < 0).any():  # a lesion must never make an eye look healthier
        evidence[:, 1 + fit.coef_[0, 1:].argmin()] = 0
        fit.fit(evidence, positive)
    if fit.coef_[0, 0] <= 0:  # the sickest eyes would get the lowest scores
        raise TooFewLabels(f"{name}: the sick validation images score no higher than the others. Check their labels.")
    if isinstance(goal, Likelihood) and former_margins is None:
        fit.intercept_ -= np.log(goal.rarer)
    odds = fit.decision_function(evidence)
    former = None if former_margins is None else odds.mean() - former_margins.mean() * odds.std() / former_margins.std()
    if isinstance(goal, Likelihood):
        low, high = logit(goal.absent_below) if former is None else min(former, 0), logit(goal.present_from)
    else:
        low, high = _band(odds, positive, goal, former)
    slope, *weights = fit.coef_[0].tolist()
    return Calibration(
        slope=slope,
        offset=float(fit.intercept_[0]),
        absent_below=expit(low),
        present_from=expit(high),
        lesion_weights=dict(zip(goal.lesions, weights, strict=True)),
    )


def _band(odds: Floats, positive: Mask, goal: OperatingTarget, former: float | None) -> tuple[float, float]:
    """In log odds. `former` is the starting model's lower edge."""
    sensitive = min(float(np.quantile(odds[positive], 1 - goal.sensitivity)), 0)  # "more likely than not" is not absent
    specific = float(np.quantile(odds[~positive], goal.specificity))
    # Where the classes lie apart the edges cross; the half of the gap nearer the positives is then the band.
    low, high = min(sensitive, (sensitive + specific) / 2), max(sensitive, specific)
    if former is not None and positive.sum() < ENOUGH_SICK:
        low = min(low, former)
    if (share_below := (odds < low).mean() + goal.doubt) < 1:
        high = float(np.clip(np.quantile(odds, share_below), low, high))
    return low, high
