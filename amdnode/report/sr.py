"""A study's outcome as a Comprehensive 3D SR on TID 1500."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import repeat
from typing import Any

from highdicom import sr
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes as standard
from pydicom.sr.coding import Code

from amdnode import __version__
from amdnode.domain.images import EYE_NAMES, Bearing, Kind, Laterality
from amdnode.domain.visits import Visit
from amdnode.grading.change import Trend
from amdnode.grading.eyes import Eye
from amdnode.grading.protocol import Protocol
from amdnode.grading.rules import Grounds
from amdnode.grading.simplified import Risk
from amdnode.ingest.header import MANUFACTURER, Instance
from amdnode.report import change, codes, measurements
from amdnode.report.common import DISCLAIMER, Edition, new_uid, reference
from amdnode.report.outcome import ImageOutcome, Outcome
from amdnode.report.parts import Failures
from amdnode.report.wording import StudyWording

Group = sr.MeasurementsAndQualitativeEvaluations
_DEVICE_UID = "2.25.182633190477163254071822960419380261744"


def build_sr(outcome: Outcome, instances: dict[str, Instance], wording: StudyWording, failures: Failures) -> Dataset:
    """A group that cannot be written is named in its place. The study's own group states every finding too."""
    edition, groups = outcome.edition, []
    for part, build in _parts(outcome):
        written = len(failures)
        with failures.isolating(f"the report's {part}"):
            groups += list(build())
        if len(failures) > written:
            groups.append(group("Missing part", [], [(codes.COMMENT, f"The {part} could not be written.")]))
    device = sr.DeviceObserverIdentifyingAttributes(_DEVICE_UID, name=MANUFACTURER, manufacturer_name=MANUFACTURER)
    sources = [source for image in outcome.images for source in image.sources]
    declined = (item.sop_instance_uid for item in outcome.declined if item.bearing is not Bearing.UNRELATED)
    sources += [instances[uid] for uid in declined if uid in instances]
    evidence = [edition.stand_in(one.class_uid, one.uid, one.series_uid) for one in sources or [edition.subject]]
    report = assemble(
        edition,
        sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DEVICE, device)),
        [one[0] for one in (_study_group(outcome, wording), *groups, made_by_group(edition.made_by))],
        [*evidence, *(image.overlay.header for image in outcome.images if image.overlay)],
        f"report, referral {outcome.referral}",
    )
    trends = [trend for trends in outcome.trends.values() for trend in trends]
    if priors := {one.visit.study_uid: one.visit for trend in trends for one in trend.earlier}:
        report.PertinentOtherEvidenceSequence = list(map(_other_evidence, priors.values()))
    return report


def assemble(
    edition: Edition,
    context: sr.ObservationContext,
    groups: list[Dataset],
    evidence: list[Dataset],
    description: str,
    **flags: Any,
) -> Dataset:
    placeholder = group("Study", [], [])
    earlier = edition.predecessor
    replaced = earlier and edition.stand_in(uid.Comprehensive3DSRStorage, earlier.report_uid, earlier.series_uid)
    report = sr.Comprehensive3DSR(
        evidence,
        sr.MeasurementReport(context, codes.IMAGING, [placeholder], title=_title())[0],
        is_complete=True,
        previous_versions=[replaced] if replaced else None,
        **edition.series(description, 0),
        **flags,
    )
    # highdicom would copy and search the groups, which takes twice as long as building them. So they join afterwards.
    report.ContentSequence[-1].add_new("ContentSequence", "SQ", groups)
    # Viewers run continuous content together without its names, and "not assessed" would then read as a finding.
    for container in (report, report.ContentSequence[-1], *groups):
        container.ContinuityOfContent = "SEPARATE"
    return report


def _parts(outcome: Outcome) -> Iterator[tuple[str, Callable[[], Iterable[Any]]]]:
    protocol = outcome.edition.protocol
    yield "simplified score", partial(_risk_groups, outcome.simplified_score)
    for eye in outcome.eyes:
        side = EYE_NAMES[eye.laterality]
        yield f"grades of the {side}", partial(_eye_groups, eye, outcome)
        for trend in outcome.trends.get(eye.laterality, ()):
            yield f"change in the {side}", partial(_change_groups, eye, trend, protocol)
        for number, image in enumerate(outcome.images_of(eye), 1):
            yield f"grades of image {number} of the {side}", partial(_image_groups, image, number, protocol)
            yield f"lesions in image {number} of the {side}", partial(_finding_groups, image)


def _title() -> sr.CodedConcept:
    """Under the standard's own title, OHIF takes every group for a drawing and fails; under any other it shows text."""
    title = sr.CodedConcept.from_code(codes.TITLE)
    title.EquivalentCodeSequence = [sr.CodedConcept.from_code(standard.DCM.ImagingMeasurementReport)]
    return title


def _other_evidence(visit: Visit) -> Dataset:
    (class_uid, series_uid, instance_uid), study, series = visit.source, Dataset(), Dataset()
    series.SeriesInstanceUID, series.ReferencedSOPSequence = series_uid, [reference(class_uid, instance_uid)]
    study.StudyInstanceUID, study.ReferencedSeriesSequence = visit.study_uid, [series]
    return study


def _study_group(outcome: Outcome, wording: StudyWording) -> Group:
    comments = (DISCLAIMER, *(line.text for line in wording.banner), *outcome.notes)
    texts = [(codes.COMMENT, comment) for comment in comments]
    texts += [(codes.DECLINED, f"{item.sop_instance_uid}: {item.reason}") for item in outcome.declined]
    return group("Study", [(codes.REFERRAL, codes.REFERRALS[outcome.referral])], texts)


def made_by_group(made_by: Mapping[str, str]) -> Group:
    parameters = [f"{name}: {value}" for name, value in made_by.items() if name != "software"]
    algorithm = sr.AlgorithmIdentification(MANUFACTURER, made_by.get("software", __version__), parameters)
    return group("Made by", [], [], algorithm_id=algorithm)


def _risk_groups(risk: Risk | None) -> Iterator[Group]:
    title = "Both eyes: AREDS simplified score"
    if risk and risk.points and risk.five_year_percent:
        bounds = measurements.measurements(zip(codes.POINTS, risk.points, repeat(codes.UNITLESS)))
        bounds += measurements.measurements(zip(codes.RISKS, risk.five_year_percent, repeat(codes.PERCENT)))
        yield group(title, [], [(codes.COMMENT, "A range, as pigment change is not assessed.")], measurements=bounds)
    elif risk:
        yield group(title, [], [(codes.COMMENT, f"No score: {risk.reason}.")])


def _eye_groups(eye: Eye, outcome: Outcome) -> Iterator[Group]:
    title, protocol = EYE_NAMES[eye.laterality].capitalize(), outcome.edition.protocol
    answers = [(codes.REFERRAL, codes.REFERRALS[eye.referral]), (codes.IMAGE_QUALITY, codes.QUALITIES[eye.quality])]
    texts = [(codes.REVIEW_REASON, concern) for concern in eye.concerns]
    texts += [(codes.COMMENT, note) for note in (*(one.text for one in eye.reasons if not one.referral), *eye.notes)]
    texts += [(codes.NOT_ASSESSED, subject) for subject in eye.not_assessed]
    yield group(title, answers, texts, finding_sites=site(eye.laterality))

    for name, verdict in eye.verdicts.items():
        scale = protocol.scales[name]
        answers = [
            (codes.scale_code(name, protocol), codes.grade_code(verdict.grade)),
            (codes.ABSTAINED, codes.ANSWERS[bool(verdict.abstain)]),
        ]
        if name == "amd" and eye.amd_form:
            answers.append((codes.AMD_FORM, codes.AMD_FORMS[eye.amd_form]))
        texts = [(codes.ABSTAIN_REASON, reason) for reason in verdict.abstain]
        if verdict.possible:
            texts.append((codes.COMMENT, f"Possibly {verdict.possible.grade}, which is less likely than not."))
        if verdict.grounds:
            texts.append((codes.RULE, _grounds_text(verdict.grounds, outcome.image_number(eye, verdict.grounds))))
        signs = {scale.sign: codes.SCORE} | ({"referable": codes.REFERABLE_SCORE} if name == "retinopathy" else {})
        shares = [(code, eye.scores[sign].probability) for sign, code in signs.items() if sign in eye.scores]
        shares += [] if verdict.confidence is None else [(codes.CERTAINTY, verdict.confidence)]
        yield group(
            f"{title}: {scale.title}",
            answers,
            texts,
            finding_sites=site(eye.laterality),
            measurements=[sr.Measurement(code, round(100 * share, 2), codes.PERCENT) for code, share in shares],
        )


def _change_groups(eye: Eye, trend: Trend, protocol: Protocol) -> Iterator[Group]:
    told = trend.since and None not in (trend.record.fluid, trend.since.record.fluid)
    built = group(
        f"{EYE_NAMES[eye.laterality].capitalize()}: change, {trend.technique}",
        [(codes.NEW_FLUID, codes.ANSWERS[trend.new_fluid])] if told else [],
        change.statements(trend, protocol),
        finding_sites=site(eye.laterality),
        measurements=change.differences(trend),
    )
    if trend.since:
        built[0].ContentSequence.append(sr.UIDRefContentItem(codes.STUDY_UID, trend.since.visit.study_uid, "CONTAINS"))
    yield built


def _grounds_text(grounds: Grounds, image_number: int) -> str:
    spots = [grounds.reading.spots[row - 1] for row in grounds.rows]
    counts = Counter(spot.lesion.label for spot in spots)
    parts = [f"{grounds.rule.name} (image {image_number})", *(f"{label}: {n}" for label, n in counts.items())]
    if placed := [spot for spot in spots if spot.fovea_dd is not None]:
        parts.append(f"widest about {max(spot.diameter_um for spot in placed):.0f} µm")
        parts.append(f"nearest {placed[0].fovea_dd:.1f} disc diameters from the fovea")
        parts += [placed[0].quadrant] if placed[0].quadrant else []
    return "; ".join(parts)


def _image_groups(image: ImageOutcome, number: int, protocol: Protocol) -> Iterator[Group]:
    """Each image's own grades, so that a photograph and a scan that disagree are both on show."""
    reading = image.reading
    answers = [(codes.IMAGE_QUALITY, codes.QUALITIES[reading.quality])]
    answers += [(codes.scale_code(name, protocol), codes.grade_code(v.grade)) for name, v in image.verdicts.items()]
    reasons = dict.fromkeys(reason for verdict in image.verdicts.values() for reason in verdict.abstain)
    yield group(
        f"{EYE_NAMES[reading.laterality].capitalize()}: image {number}, {reading.kind.value}",
        answers,
        [(codes.ABSTAIN_REASON, reason) for reason in reasons],
        finding_sites=site(reading.laterality),
        measurements=measurements.of_scan(reading),
        source_images=[sr.SourceImageForMeasurementGroup(source.class_uid, source.uid) for source in image.sources],
    )


def _finding_groups(image: ImageOutcome) -> Iterator[Any]:
    if not image.overlay:
        return
    seg, source = image.overlay.header, image.sources[0]
    for number, (finding, segment) in enumerate(zip(image.reading.findings, seg.SegmentSequence, strict=False), 1):
        shared: dict[str, Any] = {
            "tracking_identifier": sr.TrackingIdentifier(segment.TrackingUID, segment.TrackingID),
            "finding_type": codes.lesion_code(finding.lesion),
            "finding_sites": site(image.reading.laterality),
            "measurements": measurements.of_finding(finding, image.reading),
        }
        if image.reading.kind is Kind.PHOTOGRAPH:
            picture = sr.SourceImageForSegmentation(source.class_uid, source.uid)
            frame = sr.ReferencedSegmentationFrame(seg.SOPClassUID, seg.SOPInstanceUID, number, number, picture)
            # An image reference may name a frame or a segment, not both. Here each segment is one frame.
            del frame[0].ReferencedSOPSequence[0].ReferencedFrameNumber
            yield sr.PlanarROIMeasurementsAndQualitativeEvaluations(referenced_segment=frame, **shared)
        else:
            series = sr.SourceSeriesForSegmentation(source.series_uid)
            volume = sr.ReferencedSegment(seg.SOPClassUID, seg.SOPInstanceUID, number, source_series=series)
            yield sr.VolumetricROIMeasurementsAndQualitativeEvaluations(referenced_segment=volume, **shared)


def group(
    title: str, answers: Sequence[tuple[Code, Code]], texts: Iterable[tuple[Code, str]], **arguments: Any
) -> Group:
    built = Group(
        sr.TrackingIdentifier(new_uid(), title),
        qualitative_evaluations=[sr.QualitativeEvaluation(name, value) for name, value in answers],
        **arguments,
    )
    built[0].ContentSequence.extend([sr.TextContentItem(name, words, "CONTAINS") for name, words in texts])
    return built


def site(laterality: Laterality | None) -> list[sr.FindingSite]:
    return [sr.FindingSite(codes.EYE, codes.SIDES.get(laterality))]
