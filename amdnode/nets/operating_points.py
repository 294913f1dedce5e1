"""Places the thresholds of several outputs together. Any one of them refers an eye, so they share its false alarms."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from amdnode.domain.arrays import Floats, Mask

_SOFTNESS = 0.3  # in log odds: a smooth count does not hang on single eyes
_LOWEST, _HIGHEST = 0.002, 0.5  # what is more likely than not is never absent
_STRICTNESS = np.geomspace(0.5, 400, 24)  # the cost of missed eyes, round by round
_USUAL, _PULL = 0.06, 0.004  # a threshold that the eyes at hand say little about stays near this probability
_GRID_STEPS = 96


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

    def cost(strictness: float, thresholds: Floats) -> float:
        referred = 1 - open_ * expit((thresholds - odds) / _SOFTNESS).prod(axis=1)
        shortfall = sum(max(0, share - referred[group].mean()) ** 2 / (1.01 - share) for group, share in groups)
        return referred @ weights + strictness * shortfall + _PULL * np.sum((thresholds - logit(_USUAL)) ** 2)

    # A search on a grid, one output at a time. A gradient's long steps end on the plateau where every eye is referred.
    # It grows strict slowly, so that each group is caught by the output that does so most cheaply.
    grid, best = np.linspace(logit(_LOWEST), logit(_HIGHEST), _GRID_STEPS), np.full(len(free), logit(_USUAL))
    for strictness in _STRICTNESS:
        for index in range(len(free)):
            trials = (np.where(np.arange(len(free)) == index, one, best) for one in grid)
            best = min(trials, key=partial(cost, strictness))
    return dict(zip(free, np.round(expit(best), 5).tolist(), strict=True))
