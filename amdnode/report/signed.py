"""A person's signed grades as a verified SR and page, which replace the unverified ones."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from highdicom import sr
from pydicom import Dataset, dcmread

from amdnode.domain.images import EYE_NAMES
from amdnode.domain.results import StudyResult
from amdnode.domain.revision import Predecessor, ResultKind
from amdnode.domain.signed import SignedGrade
from amdnode.grading.protocol import Protocol
from amdnode.grading.signed import signed_grade
from amdnode.ingest.header import MANUFACTURER, Instance, Unidentifiable, identify, text
from amdnode.report import codes
from amdnode.report.common import Edition
from amdnode.report.documents import build_pdf
from amdnode.report.page.stored import pictures_in
from amdnode.report.parts import Failures
from amdnode.report.sr import assemble, group, made_by_group, site
from amdnode.report.wording import AUTOMATIC, NOT_CERTIFIED, StudyWording, describe, sentence, with_signed_eyes
from amdnode.support.errors import UserError


def build_signed(
    signed: SignedGrade,
    result: StudyResult,
    files: Sequence[Path],
    predecessor: Predecessor | None,
    protocol: Protocol,
    kinds: frozenset[ResultKind],
) -> list[Dataset]:
    """`files` are whatever is left of the study: its images, and the SR and PDF of the revision that was signed.

    The SR gives the patient, the references and the measurements, and the PDF the pictures.
    """
    instances = list(_readable(files))
    own = {text(one.header, "Modality"): one for one in instances if one.is_own_result}
    graded = {uid for image in result.images for uid in image.sop_instance_uids}
    images = [one for one in instances if one.uid in graded] or [one for one in instances if not one.is_own_result]
    if not (subjects := [own[modality] for modality in ("SR", "DOC") if modality in own] + images[::-1]):
        raise UserError("None of this study's files is left, so no verified report can be written. Send it again.")
    models = {name: value for name, value in result.made_by.items() if name.startswith(("fundus", "oct"))}
    edition, wording = Edition(subjects[0], protocol, models, predecessor), describe(result, signed, protocol)
    unverified = dcmread(own["SR"].path) if "SR" in own else None
    report = _verified_sr(signed, result, wording, edition, images or subjects[:1], unverified)
    objects, failures, pictures = [report], Failures(), {}
    if "pdf" in kinds:
        if "DOC" in own:
            with failures.isolating("reading the page's pictures"):
                pictures = pictures_in(dcmread(own["DOC"].path).EncapsulatedDocument)
        with failures.isolating("the verified page"):
            revised = with_signed_eyes(result, signed).model_copy(update={"revision": edition.revision})
            objects.append(build_pdf(revised, wording, pictures, edition, report))
    return objects


def _readable(files: Sequence[Path]) -> Iterator[Instance]:
    for path in files:
        with suppress(Unidentifiable):
            yield identify(path)


def _verified_sr(
    signed: SignedGrade,
    result: StudyResult,
    wording: StudyWording,
    edition: Edition,
    sources: list[Instance],
    unverified: Dataset | None,
) -> Dataset:
    comments = [(codes.COMMENT, comment) for comment in (wording.signature, AUTOMATIC, NOT_CERTIFIED)]
    study = group("Study", [(codes.REFERRAL, codes.REFERRALS[wording.referral])], [*comments, *_headline(wording)])
    groups = [one[0] for one in _eye_groups(signed, wording, edition.protocol)]
    groups += _measurement_groups(unverified) if unverified else []
    groups.append(made_by_group(result.made_by)[0])
    grader = _person_name(signed.grader)
    person = sr.ObserverContext(codes.PERSON, sr.PersonObserverIdentifyingAttributes(grader))
    report = assemble(
        edition,
        sr.ObservationContext(observer_person_context=person),
        [study[0], *groups],
        [edition.stand_in(one.class_uid, one.uid, one.series_uid) for one in sources],
        f"verified report, referral {wording.referral}",
        is_final=True,
        is_verified=True,
        verifying_observer_name=grader,
        verifying_organization=_long_string(signed.organization) or MANUFACTURER,
    )
    report.VerifyingObserverSequence[0].VerificationDateTime = f"{signed.signed:%Y%m%d%H%M%S%z}"
    if unverified:  # it knows every source, overlay and earlier study, though their files may be gone
        for keyword in ("CurrentRequestedProcedureEvidenceSequence", "PertinentOtherEvidenceSequence"):
            report.pop(keyword, None)
            if keyword in unverified:
                report.add(unverified[keyword])
    return report


def _headline(wording: StudyWording) -> list[tuple[codes.Code, str]]:
    return [(codes.COMMENT, line.text) for line in wording.banner]


def _eye_groups(
    signed: SignedGrade, wording: StudyWording, protocol: Protocol
) -> Iterator[sr.MeasurementsAndQualitativeEvaluations]:
    for eye in (eye for eye in wording.eyes if eye.imaged):
        title, sites = EYE_NAMES[eye.laterality].capitalize(), site(eye.laterality)
        graded = signed.eye(eye.laterality)
        remarks = [] if graded else [(codes.COMMENT, sentence(eye.headline))]
        yield group(title, [(codes.REFERRAL, codes.REFERRALS[eye.referral])], remarks, finding_sites=sites)
        for name, value in graded.grades.items() if graded else ():
            if graded and (scale := protocol.scales.get(name)):
                grade = signed_grade(scale, value or "", atrophic=graded.atrophic)
                answers = [(codes.scale_code(name, protocol), codes.grade_code(grade))]
                yield group(f"{title}: {scale.title}", answers, [], finding_sites=sites)


def _measurement_groups(unverified: Dataset) -> Iterator[Dataset]:
    """The lesions' and the images' own, without the automatic grades that the signed ones replace."""
    for one in unverified.ContentSequence[-1].ContentSequence:
        items = one.ContentSequence
        if one.ContentTemplateSequence[0].TemplateIdentifier != "1501":
            yield one
        elif any(item.ValueType == "IMAGE" for item in items):
            private = (item for item in items if item.ConceptNameCodeSequence[0].CodingSchemeDesignator == codes.SCHEME)
            grades = [id(item) for item in private if item.ValueType in ("CODE", "TEXT")]
            one.ContentSequence = [item for item in items if id(item) not in grades]
            yield one


def _long_string(value: str) -> str:
    """As DICOM's LO holds it."""
    printable = "".join(letter if letter.isprintable() and letter != "\\" else " " for letter in value)
    return printable.encode()[:64].decode(errors="ignore").strip()


def _person_name(name: str) -> str:
    """Whole as the family name, since a user's name is not divided into parts."""
    return _long_string(name.replace("^", " ").replace("=", " ").encode()[:63].decode(errors="ignore")) + "^"
