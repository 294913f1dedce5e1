"""Groups a labelled folder's rows into cases, and turns the cases' observations into figures."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from numpy.typing import ArrayLike

from amdnode.errors import UserError
from amdnode.grading.protocol import Protocol
from amdnode.nets.engine import Models
from amdnode.training.evaluation.photographs import observe_photographs
from amdnode.training.evaluation.scans import observe_scan
from amdnode.training.figures import (
    Figure,
    area_under_curve,
    estimate,
    precision_recall_area,
    ratio,
    weighted_specificity,
)
from amdnode.training.tables import Corpus, PhotoRow, Row, ScanRow

_STATISTICS = {"_auc": area_under_curve, "_aupr": precision_recall_area, "weighted_specificity": weighted_specificity}


def find_cases(corpus: Corpus, datasets: Sequence[str]) -> tuple[list[list[Row]], int]:
    """The rows of each case, and the number of missing images.

    A case is all of one eye's photographs, a volume, or a single B-scan.
    """
    rows: list[Row] = [*corpus.photos, *corpus.scans]
    names = sorted({row.dataset for row in rows})
    if unknown := set(datasets) - set(names):
        raise UserError(f"This split has no dataset {unknown.pop()}. It has: {', '.join(names)}.")
    rows = [row for row in rows if not datasets or row.dataset in datasets]
    cases: dict[object, list[Row]] = defaultdict(list)
    for row in rows:
        if row.image.exists():
            together = row.volume if isinstance(row, ScanRow) else row.eye
            cases[type(row), row.dataset, row.patient, row.eye, together or row.image].append(row)
    if not cases:
        raise UserError("None of this split's images is in the folder. Check --split, and the tables' image column.")
    return list(cases.values()), len(rows) - sum(map(len, cases.values()))


def evaluate_cases(cases: Iterable[list[Row]], models: Models, protocol: Protocol) -> dict[str, dict[str, Figure]]:
    observed: dict[tuple[str, str], list[tuple[str, ArrayLike]]] = defaultdict(list)
    for rows in cases:
        photos, scans = [row for row in rows if isinstance(row, PhotoRow)], [r for r in rows if isinstance(r, ScanRow)]
        observations = (
            observe_photographs(photos, models, protocol) if photos else observe_scan(scans, models, protocol)
        )
        for name, values in observations:
            for group in (rows[0].dataset, *(_wider_groups(scans[0]) if scans else ())):
                observed[group, name].append((rows[0].person, values))
    figures: dict[str, dict[str, Figure]] = defaultdict(dict)
    for (dataset, name), found in sorted(observed.items()):
        whole = dataset.rpartition(", ")[0]
        if whole and len(observed[dataset, "abstained"]) == len(observed[whole, "abstained"]):
            continue  # the dataset has this one scanner
        statistic = next((function for part, function in _STATISTICS.items() if part in name), ratio)
        if figure := estimate(statistic, found):
            figures[dataset][name] = figure
    return figures


def _wider_groups(row: ScanRow) -> list[str]:
    """Besides its dataset: its scanner within it, and all line scans together."""
    return [*([f"{row.dataset}, {row.scanner}"] if row.scanner else []), *([] if row.volume else ["all line scans"])]
