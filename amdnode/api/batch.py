"""Analyses what a user gave, one study after another."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field
from pydicom import Dataset, dcmread

from amdnode.domain import cameras
from amdnode.domain.images import Refusal
from amdnode.domain.results import StudyResult
from amdnode.domain.revision import USUAL_KINDS, Order, ResultKind
from amdnode.domain.visits import Patient, Visit
from amdnode.ingest.inputs import Input, InputStudy, Spacing, find_inputs
from amdnode.report.table import Row, eye_rows
from amdnode.support.errors import UserError
from amdnode.support.pictures import write_png
from amdnode.workers.local import Job, Product


@dataclass(frozen=True)
class Options:
    out: Path | None = None
    captures: bool = False
    png: bool = False
    pdf: bool = False
    lines: bool = False
    spacing_mm: Spacing | None = None

    def __post_init__(self) -> None:
        if not self.out and (self.captures or self.png or self.pdf):
            raise UserError("--images, --png and --pdf write files. Name a folder for them with --out.")
        if self.spacing_mm and (len(self.spacing_mm) != 3 or not all(0 <= mm < math.inf for mm in self.spacing_mm)):
            raise UserError("The spacing is three distances in mm: between rows, columns and B-scans.")

    @property
    def kinds(self) -> frozenset[ResultKind]:
        if not self.out:
            return frozenset()
        return USUAL_KINDS | {"images"} if self.captures or self.png else USUAL_KINDS


class Report(BaseModel, frozen=True):
    """A study's result, with where it came from and what was written."""

    result: StudyResult
    sources: dict[str, Path]  # the file or folder behind each SOP Instance UID
    written: list[Path]
    visit: Visit | None = Field(None, repr=False)
    exposures: tuple[cameras.Exposure, ...] = Field((), repr=False)
    failures: tuple[str, ...] = ()  # what failed through no fault of the images, and may succeed another time

    def rows(self) -> list[Row]:
        """A row an eye, as in the CSV file. An eye with no graded image gets the sources that no eye has."""
        own = [[uid for image in eye.images for uid in image.sop_instance_uids] for eye in self.result.eyes]
        graded = {uid for uids in own for uid in uids}
        rest = [uid for uid in self.sources if uid not in graded]
        return [
            {"source": _named([self.sources[uid] for uid in uids or rest])} | row
            for uids, row in zip(own or [rest], eye_rows(self.result), strict=True)
        ]


class Batch:
    """Run its `inputs` in their order, so that each study knows the patient's earlier ones and the camera's dirt."""

    def __init__(
        self,
        given: Collection[Path | Dataset],
        options: Options,
        analyse: Callable[[Job], Product],
        skip: Callable[[Path, str], None],
        own_files: Iterable[Path] = (),
    ) -> None:
        self._options, self._analyse, self._skip = options, analyse, skip
        self._visits: dict[Patient | None, list[Visit]] = defaultdict(list)
        self._exposures: tuple[cameras.Exposure, ...] = ()
        out, own = options.out and options.out.resolve(), {path.resolve() for path in own_files}

        def is_own(file: Path) -> bool:
            """An earlier run's overlays and table may lie among the input."""
            return file in own or (file.parent.parent == out and file.parent.name.startswith("study-"))

        self.inputs = find_inputs(given, skip, leave_out=is_own, lines=options.lines, spacing_mm=options.spacing_mm)

    def run(self, one: Input) -> list[Report]:
        try:
            studies = one.open()
        except Refusal as refusal:
            self._skip(one.name, refusal.reason)
            return []
        reports = [self._report(study, self.visits_before(one)) for study in studies]
        self.remember(reports)
        return reports

    def visits_before(self, one: Input) -> tuple[Visit, ...]:
        return tuple(self._visits.get(one.patient, ()))

    def remember(self, reports: Iterable[Report]) -> None:
        for report in reports:
            self._exposures = cameras.remember(self._exposures, report.exposures)
            if report.visit and report.visit.patient.id:
                self._visits[report.visit.patient].append(report.visit)

    def dirty_devices(self) -> list[str]:
        return cameras.dirty_devices(self._exposures)

    def _report(self, study: InputStudy, visits: tuple[Visit, ...]) -> Report:
        options = self._options
        folder = (options.out or Path()) / f"study-{re.sub(r'[^0-9A-Za-z.]', '_', study.uid)[:64]}"
        # Only a camera of the same size can matter, and the others' photographs would take long to hand over.
        exposures = tuple(one for one in self._exposures if study.shapes is None or one.shape in study.shapes)
        product = self._analyse(
            Job(list(study.files), folder, Order(options.kinds, visits=visits, exposures=exposures))
        )
        written = []
        for one in product.objects:
            written.append(one.path)
            if one.modality == "DOC" and options.pdf:
                written.append(folder / "report.pdf")
                written[-1].write_bytes(dcmread(one.path).EncapsulatedDocument)
            elif one.modality == "OT" and options.png:
                capture = dcmread(one.path)
                if not options.captures:
                    written.pop().unlink()
                written.append(folder / f"overlay-{capture.get('Laterality') or 'U'}-{capture.InstanceNumber}.png")
                write_png(written[-1], capture.pixel_array)
        return Report(
            result=product.summary,
            sources=study.sources,
            written=written,
            visit=product.visit,
            exposures=product.exposures,
            failures=product.failures,
        )


def _named(sources: list[Path]) -> str:
    """A volume of single DICOM files would overflow a cell."""
    names = list(dict.fromkeys(map(str, sources)))
    return " | ".join(names[:8]) + (f" | and {len(names) - 8} more" if len(names) > 8 else "")
