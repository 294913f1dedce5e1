"""The report's plots, as lines and dots in a unit square."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import logit

from amdnode.domain.arrays import Floats
from amdnode.evaluation.metrics import Observed, agreement_limit, bias, value_of

_MOST_POINTS = 400
_CALIBRATION_EDGES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)
_MOST_WITHHELD = 0.6
_DIAGONAL = np.array([[0.0, 0], [1, 1]])


@dataclass(frozen=True)
class Plot:
    title: str
    x: tuple[str, float, float]  # the axis' name and ends
    y: tuple[str, float, float]
    lines: list[Floats] = field(default_factory=list)  # this run's, then any other's
    dots: list[Floats] = field(default_factory=list)
    guides: list[Floats] = field(default_factory=list)

    def placed(self, points: Floats) -> list[list[float]]:
        """From 0 to 100, as SVG counts: downwards."""
        low, high = np.array([self.x[1:], self.y[1:]]).T
        shown = points[np.unique(np.linspace(0, len(points) - 1, _MOST_POINTS).astype(int))]
        return np.abs(100 * np.clip((shown - low) / (high - low), 0, 1) - (0, 100)).round(2).tolist()


def of_scores(runs: list[tuple[Observed, float]]) -> list[Plot]:
    """From each run's scores and truths, and its threshold."""
    tables = [(_rows(observed), threshold) for observed, threshold in runs]
    points = [np.array([[np.mean(rows[rows[:, 1] == truth, 0] >= at) for truth in (0, 1)]]) for rows, at in tables]
    bins, curves = [calibration(rows) for rows, _ in tables], [accuracy_by_abstention(*table) for table in tables]
    floor = min(float(np.floor(10 * curve[:, 1].min())) / 10 for curve in curves)
    return [
        Plot(
            "ROC",
            ("1 - specificity", 0, 1),
            ("sensitivity", 0, 1),
            [roc(rows) for rows, _ in tables],
            points,
            [_DIAGONAL],
        ),
        Plot("Calibration", ("score", 0, 1), ("share that is sick", 0, 1), bins, bins, [_DIAGONAL]),
        Plot(
            "Accuracy against abstention",
            ("share withheld", 0, _MOST_WITHHELD),
            ("accuracy", min(floor, 0.9), 1),
            curves,
        ),
    ]


def of_measurements(title: str, observed: Observed) -> Plot:
    """Bland and Altman's plot."""
    rows = _rows(observed)
    points = np.column_stack([rows.mean(axis=1), rows[:, 0] - rows[:, 1]])
    levels = value_of(bias, rows) + np.nan_to_num(value_of(agreement_limit, rows)) * np.array([-1, 0, 1])
    right, reach = (1.1 * float(np.abs(values).max()) or 1 for values in (points[:, 0], [*points[:, 1], *levels]))
    guides = [np.array([[0, level], [right, level]]) for level in levels]
    return Plot(title, ("mean of the two", 0, right), ("amdnode less reference", -reach, reach), [], [points], guides)


def roc(rows: Floats) -> Floats:
    edges = np.append(np.unique(rows[:, 0]), np.inf)[::-1]
    classes = (np.sort(rows[rows[:, 1] == truth, 0]) for truth in (0, 1))
    return np.column_stack([1 - np.searchsorted(scores, edges) / len(scores) for scores in classes])


def calibration(rows: Floats) -> Floats:
    bins = np.digitize(rows[:, 0], _CALIBRATION_EDGES)
    return np.array([rows[bins == number].mean(axis=0) for number in np.unique(bins)])


def accuracy_by_abstention(rows: Floats, threshold: float) -> Floats:
    """The eyes whose scores lie nearest the threshold are withheld first."""
    distance = np.abs(logit(np.clip(rows[:, 0], 1e-9, 1 - 1e-9)) - logit(threshold))
    right = ((rows[:, 0] >= threshold) == rows[:, 1])[np.argsort(-distance, kind="stable")]
    kept = np.arange(1, len(rows) + 1)
    curve = np.column_stack([1 - kept / len(rows), right.cumsum() / kept])[::-1]
    return curve[curve[:, 0] <= _MOST_WITHHELD]


def _rows(observed: Observed) -> Floats:
    return np.array([row for _, row in observed], float)
