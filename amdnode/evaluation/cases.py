"""Groups a labelled folder's rows into eyes, and the eyes into studies."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from amdnode.dataset.tables import Corpus, PhotoRow, Row, ScanRow, SiteLesion
from amdnode.domain.cameras import Exposure
from amdnode.domain.images import Kind
from amdnode.support.errors import UserError


@dataclass(frozen=True, eq=False)
class EyeCase:
    """One eye at one visit: all its photographs, a volume, or a single B-scan."""

    rows: list[Row]

    @property
    def kind(self) -> Kind:
        return Kind.PHOTOGRAPH if isinstance(self.rows[0], PhotoRow) else Kind.OCT

    @property
    def device(self) -> str:
        return device_of(self.rows[0])

    @property
    def photos(self) -> list[PhotoRow]:
        return [row for row in self.rows if isinstance(row, PhotoRow)]

    @property
    def scans(self) -> list[ScanRow]:
        return [row for row in self.rows if isinstance(row, ScanRow)]


@dataclass(frozen=True, eq=False)
class LabelledStudy:
    """What the pipeline is given at once: a patient's right and left eye at one visit, or a single case."""

    cases: list[EyeCase]
    lesions: Sequence[SiteLesion] = ()
    earlier: tuple[Exposure, ...] = ()  # other studies' photographs, from which a camera's dirt is learnt


def find_studies(corpus: Corpus, datasets: Sequence[str] = ()) -> tuple[list[LabelledStudy], int]:
    """The studies, and the number of missing images."""
    rows: list[Row] = [*corpus.photos, *corpus.scans]
    names = sorted({row.dataset for row in rows})
    if unknown := set(datasets) - set(names):
        raise UserError(f"This split has no dataset {unknown.pop()}. It has: {', '.join(names)}.")
    rows = [row for row in rows if not datasets or row.dataset in datasets]
    present = [row for row in rows if row.image.exists()]
    if not present:
        raise UserError("None of this split's images is in the folder. Check --split, and the tables' image column.")
    visits = defaultdict(list)
    for case in _cases(present):
        visits[_visit(case.rows[0])].append(case)
    studies = []
    for cases in visits.values():
        sided = [case for case in cases if case.rows[0].eye]
        both_eyes = len(sided) == 2 and sided[0].rows[0].eye != sided[1].rows[0].eye
        if both_eyes:
            studies.append(LabelledStudy(sided, corpus.lesions))
        studies += [LabelledStudy([case], corpus.lesions) for case in cases if not (both_eyes and case in sided)]
    return studies, len(rows) - len(present)


def device_of(row: Row) -> str:
    return f"{row.collection} {getattr(row, 'camera', None) or getattr(row, 'scanner', None) or ''}"


def _visit(row: Row) -> tuple[object, ...]:
    return type(row), row.dataset, row.patient, row.visit


def _cases(rows: Sequence[Row]) -> list[EyeCase]:
    eyes = defaultdict(list)
    for row in rows:
        together = row.volume if isinstance(row, ScanRow) else row.eye
        eyes[_visit(row), row.eye, together or row.image].append(row)
    return [EyeCase(sorted(own, key=lambda row: getattr(row, "frame", None) or 0)) for own in eyes.values()]
