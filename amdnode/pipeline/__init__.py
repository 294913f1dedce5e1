"""One study's files in, its results out. `analyze` and `serve` both come through here."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from pydicom import Dataset

from amdnode import __version__
from amdnode.domain.cameras import Exposure
from amdnode.domain.images import Declined, Kind
from amdnode.domain.referral import Reason
from amdnode.domain.results import StudyResult
from amdnode.domain.revision import Order
from amdnode.domain.visits import Visit, history_of
from amdnode.grading.change import follow
from amdnode.grading.eyes import grade_eyes, judge_image, missing_eyes
from amdnode.grading.files import shipped_protocol
from amdnode.grading.history import allow_for_treatment, remember
from amdnode.grading.protocol import Protocol
from amdnode.grading.records import record, technique
from amdnode.grading.simplified import simplified_score
from amdnode.ingest.header import Instance, Source, text
from amdnode.ingest.study import StudyReader
from amdnode.ingest.triage import expected_kind
from amdnode.nets.engine import Models
from amdnode.pipeline.images import Detect, ImageEvidence, Images, OnAnalysis
from amdnode.pipeline.objects import build_objects
from amdnode.pipeline.shelf import Shelf
from amdnode.report.common import Edition
from amdnode.report.outcome import ImageOutcome, Outcome
from amdnode.report.parts import Failures
from amdnode.report.seg import build_seg
from amdnode.report.summary import summarise

_NOT_COMPARED = "the comparison with earlier studies failed"


@dataclass(frozen=True)
class Results:
    summary: StudyResult
    objects: Sequence[Dataset]  # SEGs, SR, PDF, pictures; nothing for a study with no eye image
    digests: dict[str, str]  # of each eye image, by SOP Instance UID
    visit: Visit | None  # None without a date or a graded image
    outcome: Outcome
    failures: tuple[str, ...] = ()  # what failed through no proven fault of an image; another attempt may succeed
    exposures: tuple[Exposure, ...] = ()  # of its photographs, for later studies to learn a camera's dirt from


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
    points = {"balanced", *models["fundus-stage"].bundle.metadata.operating_points}
    edition = Edition(
        study.subject, protocol, _identities(models), order.predecessor, protocol.operating_point in points
    )
    with closing(_shelf(study, models, protocol, order)) as shelf:
        reader = Images(study, shelf, models, protocol, order, failures, on_files, on_analysis, detect)
        found, exposures = reader.read(study.groups())
        images = [_image(one, number, edition, order, failures) for number, one in enumerate(found, 1)]
        visit = _visit(images, found, edition)
        outcome = _graded(images, study.declined(), visit, edition, order, failures)
        summary = summarise(outcome)
        objects: Sequence[Dataset] = []
        if outcome.eyes and order.kinds:
            objects = build_objects(outcome, summary, study.instances, reader.pictures_of, order.kinds, failures)
    return Results(summary, objects, study.digests(), visit, outcome, tuple(failures), exposures)


def prepare(
    files: Sequence[Source],
    models: Models,
    order: Order,
    refused: Mapping[Path, str] | None = None,
    on_files: Callable[[list[Path]], None] = lambda _: None,
    protocol: Protocol | None = None,
) -> None:
    """Analyse some files of a study that is still arriving, so that `analyze` finds them done in `order.kept`.

    What fails here is left for `analyze` to try again and to report.
    """
    protocol, study = protocol or shipped_protocol(), StudyReader(files, refused or {}, on_files, order.uids)
    groups = [group for group in study.groups() if not _may_grow(group[0])]
    with closing(_shelf(study, models, protocol, order)) as shelf:
        Images(study, shelf, models, protocol, order, Failures(), on_files).read(groups)


def _may_grow(instance: Instance) -> bool:
    """Whether it may be part of a volume whose other files are still to come."""
    single_bscan = expected_kind(instance) is Kind.OCT and instance.frame_count == 1
    return single_bscan or bool(text(instance.header, "ConcatenationUID"))


def _identities(models: Models) -> dict[str, str]:
    return {name: model.bundle.identity for name, model in models.items()}


def _shelf(study: StudyReader, models: Models, protocol: Protocol, order: Order) -> Shelf:
    method = __version__, _identities(models), protocol.disc_diameter_um, protocol.operating_point, bool(order.kinds)
    return Shelf(order.kept, repr(method), study.instances)


def _image(found: ImageEvidence, number: int, edition: Edition, order: Order, failures: Failures) -> ImageOutcome:
    layout, reading, key, overlay = found.layout, found.reading, found.key_bscan, None
    if found.planes:
        with failures.isolating("an overlay"):
            overlay = build_seg(reading, found.planes, layout, edition, number)
    verdicts = judge_image(reading, edition.protocol, edition.subject.age_years, order.clinical)
    return ImageOutcome(
        layout.instances, reading, verdicts, overlay, "" if key is None else layout.frame_name(key), key
    )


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


def _visit(images: list[ImageOutcome], found: list[ImageEvidence], edition: Edition) -> Visit | None:
    groups, thumbnails = defaultdict(list), {}
    for image, one in zip(images, found, strict=True):
        key = image.sources[0].device, image.reading.laterality, technique(image.reading)
        groups[key].append((image.reading, image.verdicts))
        if one.thumbnail and (key not in thumbnails or image.reading.fluid_state == "present"):
            thumbnails[key] = one.thumbnail
    if not groups or not (taken := edition.subject.taken):
        return None
    source = images[0].sources[0]
    return Visit(
        study_uid=source.study_uid,
        patient=edition.subject.identity,
        taken=taken,
        source=(source.class_uid, source.series_uid, source.uid),
        records=tuple(
            record(group, key[0], edition.models, edition.protocol).model_copy(update={"bscan": thumbnails.get(key)})
            for key, group in groups.items()
        ),
    )
