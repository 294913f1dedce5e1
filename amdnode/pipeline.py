"""One study's files in, its results out. `analyze` and `serve` both come through here."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

from pydicom import Dataset

from amdnode.domain.arrays import Pixels
from amdnode.domain.evidence import Analysis
from amdnode.domain.images import Bearing, Declined, OctScan, Photograph, Refusal
from amdnode.domain.referral import Reason
from amdnode.domain.results import StudyResult
from amdnode.domain.revision import Order, ResultKind
from amdnode.domain.visits import Visit, history_of
from amdnode.fundus.analysis import analyse_photograph
from amdnode.fundus.detection import Detection
from amdnode.fundus.detection import detect as detect_photograph
from amdnode.fundus.dirt import find_dirt
from amdnode.fundus.segmentation import Candidate
from amdnode.grading.change import follow
from amdnode.grading.eyes import grade_eyes, judge_image, missing_eyes
from amdnode.grading.files import shipped_protocol
from amdnode.grading.history import allow_for_treatment, remember
from amdnode.grading.protocol import Protocol
from amdnode.grading.records import record, technique
from amdnode.grading.simplified import simplified_score
from amdnode.ingest.faults import is_machine_fault
from amdnode.ingest.geometry import Layout
from amdnode.ingest.header import Instance, Source
from amdnode.ingest.study import StudyReader
from amdnode.nets.engine import Models
from amdnode.oct.analysis import analyse_scan
from amdnode.report import pictures
from amdnode.report.common import Edition
from amdnode.report.documents import build_captures, build_pdf, page_pictures
from amdnode.report.outcome import ImageOutcome, Outcome
from amdnode.report.parts import Failures
from amdnode.report.seg import build_seg
from amdnode.report.sr import build_sr
from amdnode.report.summary import summarise
from amdnode.report.wording import describe

OnAnalysis: TypeAlias = Callable[[Layout, Analysis], None]
Detect: TypeAlias = Callable[[Layout, Photograph], Detection]
_FAILED = "the analysis failed on this image; it needs a person's reading"
_MACHINE_FAILED = "the node ran out of memory or another resource on this image, which may be sound; analyse it again"
_NOT_COMPARED = "the comparison with earlier studies failed"


@dataclass(frozen=True)
class Results:
    summary: StudyResult
    objects: list[Dataset]  # SEGs, SR, PDF, pictures; nothing for a study with no eye image
    digests: dict[str, str]  # of each eye image, by SOP Instance UID
    visit: Visit | None  # None without a date or a graded image
    outcome: Outcome
    failures: tuple[str, ...] = ()  # what failed through no proven fault of an image; another attempt may succeed


def analyze(
    files: Sequence[Source],
    models: Models,
    order: Order | None = None,
    refused: Mapping[Path, str] | None = None,
    on_files: Callable[[list[Path]], None] = lambda _: None,
    protocol: Protocol | None = None,
    *,
    on_analysis: OnAnalysis | None = None,
    detect: Detect | None = None,
) -> Results:
    """Analyse the files of one study, oldest first. For `refused` and `on_files`, see StudyReader.

    `on_analysis` is shown each image's outlines before they are dropped. `detect` stands in for the fundus detection.
    """
    order, protocol, failures = order or Order(), protocol or shipped_protocol(), Failures()
    study = StudyReader(files, refused or {}, on_files, order.uids)
    order = replace(
        order, clinical=tuple(one for one in order.clinical if one.patient in (None, study.subject.identity))
    )
    identities = {name: model.bundle.identity for name, model in models.items()}
    edition = Edition(study.subject, protocol, identities, order.predecessor)
    images = _Images(study, models, edition, order, failures, on_files, on_analysis, detect).read()
    visit = _visit(images, edition)
    outcome = _graded(images, study.declined(), visit, edition, order, failures)
    summary = summarise(outcome)
    objects = _objects(outcome, summary, study.instances, order.kinds, failures) if outcome.eyes and order.kinds else []
    return Results(summary, objects, study.digests(), visit, outcome, tuple(failures))


def _graded(
    images: list[ImageOutcome],
    declined: list[Declined],
    visit: Visit | None,
    edition: Edition,
    order: Order,
    failures: Failures,
) -> Outcome:
    protocol, subject, readings = edition.protocol, edition.subject, [image.reading for image in images]
    history = history_of(subject.identity, subject.study_uid, subject.taken, order.visits)
    eyes, trends = [], {}
    for eye in grade_eyes(readings, declined, protocol, subject.age_years, order.clinical):
        followed = eye.with_reasons([Reason(_NOT_COMPARED, protocol.review_referral)])
        with failures.isolating("the comparison with earlier studies"):
            changed, own = follow(eye, visit, visit.earlier_among(history), protocol) if visit else (eye, [])
            followed = remember(allow_for_treatment(changed, own, history, protocol), history, protocol)
            trends[eye.laterality] = own
        eyes.append(followed)
    risk = simplified_score(eyes, readings, protocol, subject.age_years)
    return Outcome(edition, eyes, images, declined, risk, trends, tuple(missing_eyes(eyes, protocol)))


def _objects(
    outcome: Outcome, summary: StudyResult, instances: dict[str, Instance], kinds: Set[ResultKind], failures: Failures
) -> list[Dataset]:
    wording = describe(summary, protocol=outcome.edition.protocol)
    report = build_sr(outcome, instances, wording, failures)
    objects = [*(image.seg for image in outcome.images if image.seg), report]
    if "pdf" in kinds:
        shown: dict[str, bytes] = {}
        with failures.isolating("the page's pictures"):
            shown = page_pictures(summary, outcome)
        with failures.isolating("the page"):
            objects.append(build_pdf(summary, wording, shown, outcome.edition, report))
    if "images" in kinds:
        objects += build_captures(outcome, failures)
    return objects


@dataclass
class _Images:
    """Reads a study's images a few at a time. Photographs are finished last: each needs the others to find dirt."""

    study: StudyReader
    models: Models
    edition: Edition
    order: Order
    failures: Failures
    on_files: Callable[[list[Path]], None]
    on_analysis: OnAnalysis | None
    detect: Detect | None
    scans: list[ImageOutcome] = field(default_factory=list)

    def read(self) -> list[ImageOutcome]:
        detections = list(filter(None, self.models.each(self._detect, self._photographs())))
        self.on_files([])
        dirt: set[Candidate] = set()
        with self.failures.isolating("the search for dirt"):
            dirt = find_dirt([detection for _, detection in detections])
        finished = list(filter(None, self.models.each(partial(self._finish, dirt), self._announced(detections))))
        self.on_files([])
        return self.scans + finished

    def _photographs(self) -> Iterator[tuple[Layout, Photograph]]:
        """Scans are analysed on the way: each keeps every core busy by itself."""
        for acquisition in self.study.acquisitions():
            if isinstance(acquisition.image, Photograph):
                self.models.load("fundus")
                yield acquisition.layout, acquisition.image
            else:
                self.models.load("oct")
                with self._declining_on_failure(acquisition.layout):
                    self.scans.append(self._scan(acquisition.image, acquisition.layout))

    def _detect(self, photograph: tuple[Layout, Photograph]) -> tuple[Layout, Detection] | None:
        layout, image = photograph
        with self._declining_on_failure(layout):
            return layout, self.detect(layout, image) if self.detect else detect_photograph(image, self.models)
        return None

    def _announced(self, detections: list[tuple[Layout, Detection]]) -> Iterator[tuple[int, Layout, Detection]]:
        for number, (layout, detection) in enumerate(detections, len(self.scans) + 1):
            self.on_files([instance.path for instance in layout.instances])
            yield number, layout, detection

    def _finish(self, dirt: set[Candidate], photograph: tuple[int, Layout, Detection]) -> ImageOutcome | None:
        (number, layout, detection), protocol = photograph, self.edition.protocol
        with self._declining_on_failure(layout):
            point = protocol.operating_point
            analysis = analyse_photograph(detection, dirt, self.models, protocol.disc_diameter_um, point)
            draw = partial(pictures.of_photograph, detection.view, detection.field, analysis)
            return self._outcome(analysis, layout, number, draw)
        return None

    def _scan(self, scan: OctScan, layout: Layout) -> ImageOutcome:
        analysis = analyse_scan(scan, self.models, self.edition.protocol.disc_diameter_um)
        key = pictures.key_bscan(analysis)

        def draw() -> dict[str, Pixels]:
            return pictures.of_scan(scan, analysis, key, self._localizer(scan, layout))

        outcome = self._outcome(analysis, layout, len(self.scans) + 1, draw)
        return replace(outcome, key_frame=layout.frame_name(key), key_bscan=key)

    def _localizer(self, scan: OctScan, layout: Layout) -> pictures.Localizer | None:
        if not (scan.raster and scan.raster.axes and (referred := layout.localizer)):
            return None
        pixels = self.study.picture(referred[0])
        return None if pixels is None else pictures.Localizer(pixels, referred[1])

    def _outcome(
        self, analysis: Analysis, layout: Layout, number: int, draw: Callable[[], dict[str, Pixels]]
    ) -> ImageOutcome:
        edition, reading, seg, shown = self.edition, analysis.reading, None, {}
        verdicts = judge_image(reading, edition.protocol, edition.subject.age_years, self.order.clinical)
        if self.on_analysis:
            self.on_analysis(layout, analysis)
        if reading.findings and self.order.kinds:
            with self.failures.isolating("an overlay"):
                seg = build_seg(analysis, layout, edition, number)
        if self.order.kinds & {"pdf", "images"}:
            with self.failures.isolating("an image's pictures"):
                shown = draw()
        return ImageOutcome(layout.instances, reading, verdicts, seg, shown)

    @contextmanager
    def _declining_on_failure(self, layout: Layout) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.study.decline_by_pixels(layout.instances, refusal.reason)
        except Exception as error:  # noqa: BLE001 - one image must not cost the study its other results
            self._decline_failed(layout.instances, error)

    def _decline_failed(self, instances: Sequence[Instance], error: Exception) -> None:
        self.failures.add("an image's analysis", error)
        self.study.decline(instances, Refusal(_MACHINE_FAILED if is_machine_fault(error) else _FAILED, Bearing.LOST))


def _visit(images: list[ImageOutcome], edition: Edition) -> Visit | None:
    groups = defaultdict(list)
    for image in images:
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
