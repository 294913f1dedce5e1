"""Confusion matrices in the graders' own scales, for each eye and for each visit."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from amdnode.dataset.tables import PhotoRow
from amdnode.domain.referral import Referral
from amdnode.evaluation.observations import Observation
from amdnode.evaluation.photographs import ICDR
from amdnode.evaluation.predictions import UNGRADED, Prediction, worst_grade
from amdnode.evaluation.truth import Condition, Truth
from amdnode.grading.protocol import Protocol

_OUTCOMES = {  # the first that holds names the row of the referral matrix
    Condition.GRAVE: "gravely sick",
    Condition.SICK: "sick",
    Condition.OTHER: "another abnormality",
    Condition.UNGRADABLE: "ungradable",
    Condition.MILD: "mild retinopathy",
    Condition.HEALTHY: "healthy",
}
_NHS = {"retinopathy": ("nhs_r", ("R0", "R1", "R2", "R3")), "maculopathy": ("nhs_m", ("M0", "M1"))}
_ORDERS = {scale: grades for scale, (_, grades) in _NHS.items()} | {"icdr": ICDR}


class Pair(NamedTuple):
    scale: str
    reference: str
    given: str


@dataclass(frozen=True)
class Matrix:
    reference: list[str]  # the rows
    amdnode: list[str]  # the columns
    counts: list[list[int]]


def reference_grades(rows: Sequence[PhotoRow], protocol: Protocol) -> dict[str, str]:
    """By scale, the graders' grade for one eye. An ungradable photograph counts only if the eye has no other."""
    labels: dict[str, Sequence[str | None]] = {
        "retinopathy": [row.nhs_r for row in rows],
        "maculopathy": [row.nhs_m or {True: "M1", False: "M0", None: None}[row.maculopathy] for row in rows],
        "icdr": [None if row.dr is None else ICDR[row.dr] for row in rows],
    }
    return {
        scale: max(given, key=(UNGRADED, *_ORDERS[scale]).index)
        for scale, own in labels.items()
        if scale in protocol.scales and (given := list(filter(None, own)))
    }


def visit_grades(eyes: Sequence[dict[str, str]], protocol: Protocol) -> dict[str, str]:
    """On each scale that every eye has a grade on."""
    scales = [scale for scale in eyes[0] if all(scale in eye for eye in eyes)]
    return {scale: worst_grade([eye[scale] for eye in eyes], scale, protocol) for scale in scales}


def pairs(reference: dict[str, str], truth: Truth, prediction: Prediction) -> list[Pair]:
    found = [Pair(scale, grade, prediction.grades.get(scale) or UNGRADED) for scale, grade in reference.items()]
    if outcome := next((name for condition, name in _OUTCOMES.items() if condition in truth.conditions), None):
        found.append(Pair("referral", outcome, str(prediction.referral)))
    return found


def agreement(found: Iterable[Pair]) -> Iterator[Observation]:
    """On the R and M scales. U is a grade like any other, but for kappa, which needs an order."""
    for scale, reference, given in found:
        if scale in _NHS:
            name, grades = _NHS[scale]
            yield f"{name}_agreement", (reference == given, 1)
            if reference in grades and given in grades:
                yield f"{name}_weighted_kappa", (grades.index(given), grades.index(reference))


def matrices(found: Iterable[Pair], protocol: Protocol) -> dict[str, Matrix]:
    """By scale."""
    counts, by_scale = Counter(found), {}
    for scale in sorted({pair.scale for pair in counts}):
        if scale == "referral":
            rows, columns = [*_OUTCOMES.values()][::-1], [str(referral) for referral in Referral]
        else:
            rows, columns = (
                [*_ORDERS[scale], UNGRADED],
                [*(one.grade for one in protocol.scales[scale].grades), UNGRADED],
            )
        by_scale[scale] = Matrix(rows, columns, [[counts[Pair(scale, row, one)] for one in columns] for row in rows])
    return by_scale
