"""A result as a record system takes it: a patient, a status and a list of observations. HL7 and FHIR both render it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime
from enum import Enum
from typing import Literal
from uuid import NAMESPACE_OID, UUID, uuid5

from pydicom import Dataset
from pydicom.valuerep import PersonName

from amdnode.domain.images import Kind, Laterality
from amdnode.domain.referral import Referral
from amdnode.domain.results import EyeResult, StudyResult
from amdnode.domain.signed import SignedGrade
from amdnode.domain.visits import MEASURES
from amdnode.grading.protocol import Protocol
from amdnode.grading.signed import signed_grade
from amdnode.ingest.header import day, text
from amdnode.report import codes
from amdnode.report.codes import Code
from amdnode.report.figures import figure, shown_image
from amdnode.report.wording import EyeWording, GradeWording, StudyWording, describe

type Flag = Literal["N", "A", "AA"]  # normal, abnormal, critically abnormal
_FLAGS: dict[Referral, Flag] = {Referral.NONE: "N", Referral.ROUTINE: "A", Referral.REVIEW: "A", Referral.URGENT: "AA"}
_SIDES: dict[Laterality | None, str] = {"R": "OD", "L": "OS", None: "OX"}
_LOINC = {"central_thickness_um": codes.SECTOR_THICKNESS["centre"], "centre_point_um": codes.CENTRE_POINT}
_NOT_IMAGED = codes.private("not-imaged", "Not imaged, and so not assessed")


class Status(Enum):
    PRELIMINARY = "preliminary"
    FINAL = "final"
    CORRECTED = "corrected"


@dataclass(frozen=True)
class Quantity:
    number: str
    unit: Code


@dataclass(frozen=True)
class Observation:
    """Its code names the eye too, since many record systems keep one value for each code."""

    code: Code
    value: Code | Quantity
    flag: Flag | None = None
    note: str = ""
    eye: str = ""
    loinc: Code | None = None


@dataclass(frozen=True)
class Subject:
    id: str
    issuer: str = ""
    name: tuple[str, str, str] = ("", "", "")  # family, given, middle
    born: date | None = None
    sex: str = ""


@dataclass(frozen=True)
class Record:
    report_uid: str  # of the SR that says the same
    study_uid: str
    accession: str
    subject: Subject
    taken: date | None
    issued: datetime
    status: Status
    observations: tuple[Observation, ...]
    conclusion: tuple[str, ...]  # paragraphs
    grader: str = ""
    pdf: bytes | None = None
    withdrawn: tuple[Code, ...] = ()  # observations of earlier reports that this one lacks
    misfiled_under: str | None = None  # the other Patient ID, if the destination got the study under one

    def key(self, *parts: str) -> UUID:
        """The same for every revision of the study."""
        return uuid5(NAMESPACE_OID, "/".join(("amdnode", self.study_uid, *parts)))


def record_of(
    report: Dataset,
    result: StudyResult,
    signed: SignedGrade | None,
    protocol: Protocol,
    status: Status,
    issued: datetime,
    taken: date | None,
) -> Record:
    """`report` is the header of the result's SR."""
    wording, name = describe(result, signed, protocol), PersonName(text(report, "PatientName"))
    subject = Subject(
        text(report, "PatientID"),
        text(report, "IssuerOfPatientID"),
        (name.family_name or name.ideographic, name.given_name, name.middle_name),
        day(report, "PatientBirthDate"),
        text(report, "PatientSex"),
    )
    return Record(
        text(report, "SOPInstanceUID"),
        result.study_instance_uid,
        text(report, "AccessionNumber"),
        subject,
        taken,
        issued,
        status,
        tuple(observations(result, signed, protocol)),
        _conclusion(result, wording),
        signed.grader if signed else "",
    )


def observations(result: StudyResult, signed: SignedGrade | None, protocol: Protocol) -> Iterator[Observation]:
    wording, eyes = describe(result, signed, protocol), {eye.laterality: eye for eye in result.eyes}
    referral = codes.REFERRALS[wording.referral]._replace(meaning=wording.title)
    yield Observation(codes.REFERRAL, referral, _FLAGS[wording.referral])
    for worded in wording.eyes:
        if eye := eyes.get(worded.laterality):
            yield _of_eye(worded, codes.REFERRAL, codes.REFERRALS[worded.referral], _FLAGS[worded.referral])
            yield from (_grade(worded, grade, eye, signed, protocol) for grade in worded.grades)
            yield from _measurements(worded, eye)
        else:
            yield _of_eye(worded, codes.REFERRAL, _NOT_IMAGED)


def _conclusion(result: StudyResult, wording: StudyWording) -> tuple[str, ...]:
    unassessed = [
        f"{eye.title}, not assessed: {'; '.join(eye.not_assessed)}." for eye in wording.eyes if eye.not_assessed
    ]
    made_by = "; ".join(f"{name} {identity}" for name, identity in result.made_by.items())
    paragraphs = (
        f"{wording.title}.",
        *(line.text for line in wording.banner),
        *unassessed,
        *wording.remarks,
        wording.signature,
        wording.disclaimer,
        f"Revision {result.revision}. Made by {made_by}.",
    )
    return tuple(filter(None, paragraphs))


def _grade(
    worded: EyeWording, grade: GradeWording, eye: EyeResult, signed: SignedGrade | None, protocol: Protocol
) -> Observation:
    scale, own = protocol.scales.get(grade.scale), signed.eye(eye.laterality) if signed else None
    if own:
        name = own.grades[grade.scale]
        form = signed_grade(scale, name, atrophic=own.atrophic) if scale and name else None
    else:
        stored = eye.scales[grade.scale]
        forms = [one for one in scale.forms if one.grade == stored.grade] if scale else []
        name, form = stored.grade, min(forms, key=lambda one: one.meaning != stored.meaning, default=None)
    value = codes.private((form and form.code) or name, grade.text) if name else codes.NOT_GRADED
    is_clear = grade.abnormal is False and grade.referral is Referral.NONE
    flag: Flag = "N" if is_clear else "AA" if grade.referral is Referral.URGENT else "A"
    return _of_eye(worded, codes.private(grade.scale, grade.title), value, flag, " ".join(grade.details))


def _measurements(worded: EyeWording, eye: EyeResult) -> Iterator[Observation]:
    for image in filter(None, (shown_image(eye, kind) for kind in Kind)):
        note = "Estimated from a photograph." if image.kind == "photograph" else ""
        for name, value in image.values.items():
            quantity = Quantity(figure(value), codes.CHANGE_UNITS[MEASURES[name][1]][0])
            yield _of_eye(worded, codes.measure_code(name), quantity, None, note, _LOINC.get(name))


def _of_eye(
    eye: EyeWording,
    code: Code,
    value: Code | Quantity,
    flag: Flag | None = None,
    note: str = "",
    loinc: Code | None = None,
) -> Observation:
    sided = codes.private(f"{_SIDES[eye.laterality]}-{code.value}", f"{eye.title}: {code.meaning}")
    return Observation(sided, value, flag, note, eye.title, loinc)
