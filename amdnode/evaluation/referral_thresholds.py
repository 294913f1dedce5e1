"""Which eyes the referral must catch, and how many of them at each named operating point."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from amdnode.domain.arrays import Floats
from amdnode.evaluation.truth import Condition, Truth
from amdnode.nets.metadata import OperatingPoint
from amdnode.nets.operating_points import Eyes, place

REFERRING = ("amd", "neovascular", "referable", "severe", "proliferative", "maculopathy", "other")
SICK_GROUPS: dict[str, Callable[[Truth], bool]] = {
    "referable": lambda truth: Condition.REFERABLE in truth.conditions,
    "maculopathy": lambda truth: bool(truth.maculopathy),
    "grave": lambda truth: Condition.GRAVE in truth.conditions,
    "amd": lambda truth: Condition.AMD in truth.conditions or truth.diagnosis in ("drusen", "wet"),
    "wet": lambda truth: Condition.WET in truth.conditions,
    "oedema": lambda truth: truth.diagnosis == "dme",
    "other": lambda truth: Condition.OTHER in truth.conditions,
}
SENSITIVITIES = {
    "sensitive": {"referable": 0.98, "grave": 0.985, "amd": 0.94, "wet": 0.94, "other": 0.90},
    "balanced": {"referable": 0.96, "grave": 0.98, "amd": 0.92, "wet": 0.92, "other": 0.78},
    "specific": {"referable": 0.92, "grave": 0.96, "amd": 0.85, "wet": 0.85, "other": 0.70},
}


def eyes_of(probabilities: Mapping[str, Floats], truths: Sequence[Truth], cameras: Sequence[str]) -> Eyes:
    healthy = np.array([Condition.HEALTHY in truth.conditions for truth in truths], bool)
    sick = {name: np.array([has(truth) for truth in truths], bool) for name, has in SICK_GROUPS.items()}
    return Eyes(probabilities, healthy, sick, np.array(cameras))


def place_points(eyes: Eyes, fixed: Mapping[str, float]) -> dict[str, OperatingPoint]:
    """The outputs in `fixed` refer too, at the same thresholds at every point. A more sensitive point refers every eye
    that a less sensitive one does."""
    free = tuple(name for name in REFERRING if name in eyes.probabilities and name not in fixed)
    placed = {name: place(eyes, free, sensitivities, fixed) for name, sensitivities in SENSITIVITIES.items()}
    for name, nested in (("sensitive", min), ("specific", max)):
        placed[name] = {output: nested(placed[name][output], placed["balanced"][output]) for output in free}
    return {
        name: OperatingPoint(absent_below=thresholds, validation=eyes.shares({**thresholds, **fixed}))
        for name, thresholds in placed.items()
    }
