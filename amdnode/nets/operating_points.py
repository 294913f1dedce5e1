"""Places the thresholds of several outputs together. Any one of them refers an eye, so they share its false alarms."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit

from amdnode.domain.arrays import Floats, Mask

_SOFTNESS = 0.3  # in log odds: a smooth count has a gradient, and does not hang on single eyes
_LOWEST, _HIGHEST = 0.002, 0.5  # what is more likely than not is never absent
_SHORTFALL_COST = 400


@dataclass(frozen=True)
class Eyes:
    """A value for each eye in every array."""

    probabilities: Mapping[str, Floats]  # by output
    healthy: Mask
    sick: Mapping[str, Mask]  # by the name of a group that must be caught
    cameras: NDArray[np.str_]

    def referred(self, thresholds: Mapping[str, float]) -> Mask:
        return np.any([self.probabilities[name] >= threshold for name, threshold in thresholds.items()], axis=0)

    def shares(self, thresholds: Mapping[str, float]) -> dict[str, float]:
        """Of healthy eyes cleared, as a mean over the cameras; and of each sick group caught."""
        referred = self.referred(thresholds)
        caught = {f"{name}_caught": referred[group].mean() for name, group in self.sick.items() if group.any()}
        shares = {"healthy_cleared": 1 - referred @ self.healthy_weights()} | caught
        return {name: round(float(share), 4) for name, share in shares.items()}

    def healthy_weights(self) -> Floats:
        """Each camera counts by the root of its number of healthy eyes, so that a large one does not decide alone."""
        _, camera, counts = np.unique(self.cameras[self.healthy], return_inverse=True, return_counts=True)
        weights = np.zeros(len(self.healthy))
        weights[self.healthy] = counts[camera] ** -0.5
        return weights / weights.sum()


def place(
    eyes: Eyes, free: tuple[str, ...], sensitivities: Mapping[str, float], fixed: Mapping[str, float] | None = None
) -> dict[str, float]:
    """The thresholds of the `free` outputs that clear most healthy eyes while each sick group is caught as asked.

    The outputs in `fixed` refer too, at thresholds of their own.
    """
    odds = logit(np.clip([eyes.probabilities[name] for name in free], 1e-6, 1 - 1e-6)).T
    open_ = ~eyes.referred(fixed) if fixed else np.ones(len(odds), bool)
    weights = eyes.healthy_weights()
    groups = [(eyes.sick[name], share) for name, share in sensitivities.items() if eyes.sick[name].any()]

    def cost(thresholds: Floats) -> float:
        referred = 1 - open_ * expit((thresholds - odds) / _SOFTNESS).prod(axis=1)
        shortfall = sum(max(0, share - referred[group].mean()) ** 2 / (1.01 - share) for group, share in groups)
        return referred @ weights + _SHORTFALL_COST * shortfall

    bounds = [(logit(_LOWEST), logit(_HIGHEST))] * len(free)
    found = minimize(cost, np.full(len(free), logit(0.15)), bounds=bounds)
    return dict(zip(free, np.round(expit(found.x), 5).tolist(), strict=True))
