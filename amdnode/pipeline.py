"""One study's files in, its results out. `analyze` and `serve` both come through here."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import structlog
from pydicom import Dataset

from amdnode.domain.arrays import Pixels
from amdnode.domain.evidence import Analysis
from amdnode.domain.images import Bearing, OctScan, Photograph, Refusal
from amdnode.domain.results import StudyResult
from amdnode.domain.revision import Order
from amdnode.domain.visits import Visit
from amdnode.fundus.analysis import analyse_photograph
from amdnode.fundus.detection import Detection, detect
from amdnode.fundus.dirt import find_dirt
from amdnode.fundus.segmentation import Candidate
from amdnode.grading.change import follow
from amdnode.grading.eyes import grade_eyes, judge_image
from amdnode.grading.files import shipped_protocol
from amdnode.grading.protocol import Protocol
from amdnode.grading.records import record, technique
from amdnode.grading.simplified import simplified_score
from amdnode.ingest.geometry import Layout
from amdnode.ingest.study import StudyReader
from amdnode.nets.engine import Models
from amdnode.oct.analysis import analyse_scan
from amdnode.report import pictures
from amdnode.report.common import Edition
from amdnode.report.documents import build_captures, build_pdf
from amdnode.report.outcome import ImageOutcome, Outcome
from amdnode.report.seg import build_seg
from amdnode.report.sr import build_sr
from amdnode.report.summary import summarise

log = structlog.get_logger()


@dataclass(frozen=True)
class Results:
    summary: StudyResult
    objects: list[Dataset]  # SEGs, SR, PDF, pictures; nothing for a study with no eye image
    digests: dict[str, str]  # of each eye image, by SOP Instance UID
    visit: Visit | None  # None without a date or a graded image


def analyze(
    files: Sequence[Path],
    models: Models,
    order: Order | None = None,
    refused: Mapping[Path, str] | None = None,
    on_files: Callable[[list[Path]], None] = lambda _: None,
    protocol: Protocol | None = None,
) -> Results:
    """Analyse the DICOM files of one study, oldest first. For `refused` and `on_files`, see StudyReader."""
    study, order, protocol = (
        StudyReader(files, refused or {}, on_files),
        order or Order(),
        protocol or shipped_protocol(),
    )
    identities = {name: model.bundle.identity for name, model in models.items()}
    edition = Edition(study.subject, protocol, identities, order.predecessor)
    images = _Images(study, models, edition, on_files, build=bool(order.kinds)).read()
    declined, readings, age_years = study.declined(), [image.reading for image in images], study.subject.age_years
    eyes, visit = grade_eyes(readings, declined, protocol, age_years), _visit(images, edition)
    followed = [follow(eye, visit, visit.earlier_among(order.visits), protocol) if visit else (eye, []) for eye in eyes]
    outcome = Outcome(
        edition,
        [eye for eye, _ in followed],
        images,
        declined,
        simplified_score(eyes, readings, protocol, age_years),
        {eye.laterality: trends for eye, trends in followed},
    )
    objects = []
    if eyes and order.kinds:
        objects = [*(image.seg for image in images if image.seg), report := build_sr(outcome, study.instances)]
        if "pdf" in order.kinds:
            objects.append(build_pdf(outcome, report))
        if "images" in order.kinds:
            objects += build_captures(outcome)
    return Results(summarise(outcome), objects, study.digests(), visit)


class _Images:
    """Reads a study's images a few at a time. Photographs are finished last: each needs the others to find dirt."""

    def __init__(
        self,
        study: StudyReader,
        models: Models,
        edition: Edition,
        on_files: Callable[[list[Path]], None],
        *,
        build: bool,
    ) -> None:
        self._study, self._models, self._edition, self._on_files, self._build = study, models, edition, on_files, build
        self._disc_um = edition.protocol.disc_diameter_um
        self._scans: list[ImageOutcome] = []

    def read(self) -> list[ImageOutcome]:
        detections = list(filter(None, self._models.each(self._detect, self._photographs())))
        self._on_files([])
        finish = partial(self._finish, find_dirt([detection for _, detection in detections]))
        finished = list(filter(None, self._models.each(finish, self._announced(detections))))
        self._on_files([])
        return self._scans + finished

    def _photographs(self) -> Iterator[tuple[Layout, Photograph]]:
        """Scans are analysed on the way: each keeps every core busy by itself."""
        for acquisition in self._study.acquisitions():
            if isinstance(acquisition.image, Photograph):
                self._models.load("fundus")
                yield acquisition.layout, acquisition.image
            else:
                self._models.load("oct")
                with self._declining_on_failure(acquisition.layout):
                    self._scans.append(self._scan(acquisition.image, acquisition.layout))

    def _detect(self, photograph: tuple[Layout, Photograph]) -> tuple[Layout, Detection] | None:
        layout, image = photograph
        with self._declining_on_failure(layout):
            return layout, detect(image, self._models)
        return None

    def _announced(self, detections: list[tuple[Layout, Detection]]) -> Iterator[tuple[int, Layout, Detection]]:
        for number, (layout, detection) in enumerate(detections, len(self._scans) + 1):
            self._on_files([instance.path for instance in layout.instances])
            yield number, layout, detection

    def _finish(self, dirt: set[Candidate], photograph: tuple[int, Layout, Detection]) -> ImageOutcome | None:
        number, layout, detection = photograph
        with self._declining_on_failure(layout):
            analysis = analyse_photograph(detection, dirt, self._models, self._disc_um)
            return self._outcome(
                analysis, layout, number, pictures.of_photograph(detection.view, detection.field, analysis)
            )
        return None

    def _scan(self, scan: OctScan, layout: Layout) -> ImageOutcome:
        analysis, localizer = analyse_scan(scan, self._models, self._disc_um), None
        if scan.raster and scan.raster.axes and (referred := layout.localizer):
            pixels = self._study.picture(referred[0])
            localizer = None if pixels is None else pictures.Localizer(pixels, referred[1])
        key = pictures.key_bscan(analysis)
        shown = pictures.of_scan(scan, analysis, key, localizer)
        return self._outcome(analysis, layout, len(self._scans) + 1, shown, layout.frame_name(key))

    def _outcome(
        self, analysis: Analysis, layout: Layout, number: int, shown: dict[str, Pixels], key_frame: str = ""
    ) -> ImageOutcome:
        edition, reading = self._edition, analysis.reading
        seg = build_seg(analysis, layout, edition, number) if reading.findings and self._build else None
        verdicts = judge_image(reading, edition.protocol, edition.subject.age_years)
        return ImageOutcome(layout.instances, reading, verdicts, seg, shown, key_frame)

    @contextmanager
    def _declining_on_failure(self, layout: Layout) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self._study.decline_by_pixels(layout.instances, refusal.reason)
        except Exception:  # one image must not cost the study its other results
            log.exception("image failed", study=self._study.subject.study_uid)
            reason = "the analysis failed on this image; it needs a person's reading"
            self._study.decline(layout.instances, Refusal(reason, Bearing.LOST))


def _visit(images: list[ImageOutcome], edition: Edition) -> Visit | None:
    groups = defaultdict(list)
    for image in images:
        if image.reading.laterality:
            key = image.sources[0].device, image.reading.laterality, technique(image.reading)
            groups[key].append((image.reading, image.verdicts))
    if not groups or not (taken := edition.subject.taken):
        return None
    source = images[0].sources[0]
    return Visit(
        study_uid=source.study_uid,
        patient=edition.subject.identity,
        taken=taken,
        source=(source.class_uid, source.series_uid, source.uid),
        records=tuple(record(group, key[0], edition.models, edition.protocol) for key, group in groups.items()),
    )
