"""Groups a labelled folder's rows into cases, and runs the pipeline on each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from amdnode.dataset.tables import Corpus, PhotoRow, Row, ScanRow, SiteLesion
from amdnode.domain.images import Kind
from amdnode.evaluation.observations import Observation, Seen
from amdnode.evaluation.photographs import see_photographs
from amdnode.evaluation.scans import see_scan
from amdnode.grading.protocol import Protocol
from amdnode.nets.engine import Models
from amdnode.support.errors import UserError


@dataclass(frozen=True)
class Case:
    """One eye at one visit: all its photographs, a volume, or a single B-scan."""

    rows: list[Row]
    lesions: Sequence[SiteLesion] = ()

    @property
    def kind(self) -> Kind:
        return Kind.PHOTOGRAPH if isinstance(self.rows[0], PhotoRow) else Kind.OCT

    def see(self, models: Models, protocol: Protocol) -> Seen:
        if photos := [row for row in self.rows if isinstance(row, PhotoRow)]:
            return see_photographs(photos, self.lesions, models, protocol)
        return see_scan([row for row in self.rows if isinstance(row, ScanRow)], models, protocol)


@dataclass(frozen=True)
class CaseResult:
    """What is kept of a case: no pixels."""

    case: Case
    observations: list[Observation]
    grades: dict[str, str | None]
    scores: dict[str, float]
    referral: str


def find_cases(corpus: Corpus, datasets: Sequence[str] = ()) -> tuple[list[Case], int]:
    """The cases, and the number of missing images."""
    rows: list[Row] = [*corpus.photos, *corpus.scans]
    names = sorted({row.dataset for row in rows})
    if unknown := set(datasets) - set(names):
        raise UserError(f"This split has no dataset {unknown.pop()}. It has: {', '.join(names)}.")
    rows = [row for row in rows if not datasets or row.dataset in datasets]
    cases: dict[object, list[Row]] = defaultdict(list)
    for row in rows:
        if row.image.exists():
            together = row.volume if isinstance(row, ScanRow) else row.eye
            cases[type(row), row.dataset, row.patient, row.visit, row.eye, together or row.image].append(row)
    if not cases:
        raise UserError("None of this split's images is in the folder. Check --split, and the tables' image column.")
    ordered = [sorted(own, key=lambda row: getattr(row, "frame", None) or 0) for own in cases.values()]
    return [Case(own, corpus.lesions) for own in ordered], len(rows) - sum(map(len, ordered))


def run_cases(cases: Sequence[Case], models: Models, protocol: Protocol) -> Iterator[CaseResult]:
    return models.each(partial(_result, models, protocol), cases)


def _result(models: Models, protocol: Protocol, case: Case) -> CaseResult:
    eye = (seen := case.see(models, protocol)).eye
    grades = {name: verdict.grade.grade if verdict.grade else None for name, verdict in eye.verdicts.items()}
    scores = {sign: score.probability for sign, score in sorted(eye.scores.items())}
    return CaseResult(case, seen.observations, grades, scores, str(eye.referral))
