"""A record as an HL7 v2.5.1 ORU^R01 message."""

import re
from base64 import b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import hl7

from amdnode.report import codes
from amdnode.report.codes import Code
from amdnode.report.record import Observation, Quantity, Record, Status, Subject


@dataclass(frozen=True)
class _Lines:
    """Repetitions of a text field, which a receiver shows as paragraphs and replaces together."""

    texts: Sequence[str]


type _Field = str | Sequence[str] | _Lines  # a sequence is one value's components
type _Segment = tuple[str, dict[int, _Field]]
_START = "MSH|^~\\&"
_SEPARATORS = hl7.parse(f"{_START}|")
_STATUSES = {Status.PRELIMINARY: "P", Status.FINAL: "F", Status.CORRECTED: "C"}
_NULL = '""'  # tells the receiver to clear the value that it holds
_ID_LETTERS = 20  # the most for MSH-10
_CONCLUSION = codes.private("conclusion", "Conclusion")
_STUDY_UID = Code("110180", "DCM", "Study Instance UID")
_MISFILED = "This result was filed under the wrong patient, and is withdrawn."


@dataclass(frozen=True)
class Parties:
    sender: str
    application: str = ""
    facility: str = ""
    authority: str = ""  # of Patient IDs whose images name no issuer


def message(record: Record, parties: Parties) -> hl7.Message:
    """The same record always gives the same message, control ID included."""
    results = [_observed(one) for one in record.observations]
    results += [({2: "ST", 3: _coded(code), 5: _NULL, 11: "D"}, "") for code in record.withdrawn]
    results.append(({2: "TX", 3: _coded(_CONCLUSION), 5: _Lines(record.conclusion)}, ""))
    results.append(({2: "ST", 3: _coded(_STUDY_UID), 5: record.study_uid}, ""))
    if record.pdf:
        content = (parties.sender, "AP", "PDF", "Base64", b64encode(record.pdf).decode())
        results.append(({2: "ED", 3: _coded(codes.TITLE), 5: content}, ""))
    status = _STATUSES[record.status]
    return _encoded([*_heading(record, parties, status), *_results(record, results, status)])


def withdrawal(record: Record, patient_id: str, parties: Parties) -> hl7.Message:
    """Tells the system that what it got of this study under `patient_id` was not that patient's."""
    wrong = replace(record, subject=Subject(patient_id, record.subject.issuer, ("UNKNOWN", "", "")), grader="")
    results: list[tuple[dict[int, _Field], str]] = [({2: "TX", 3: _coded(_CONCLUSION), 5: _MISFILED}, "")]
    return _encoded([*_heading(wrong, parties, "X"), *_results(wrong, results, "W")])


def _heading(record: Record, parties: Parties, status: str) -> Iterator[_Segment]:
    subject, issued = record.subject, f"{record.issued:%Y%m%d%H%M%S%z}"
    control_id = record.key(subject.id, record.report_uid).hex[:_ID_LETTERS]
    header: dict[int, _Field] = {3: parties.sender, 5: parties.application, 6: parties.facility, 7: issued}
    yield "MSH", header | {9: ("ORU", "R01", "ORU_R01"), 10: control_id, 11: "P", 12: "2.5.1", 18: "UNICODE UTF-8"}
    yield (
        "PID",
        {
            1: "1",
            3: (subject.id, "", "", subject.issuer or parties.authority, "MR"),
            5: subject.name if any(subject.name) else "UNKNOWN",
            7: f"{subject.born:%Y%m%d}" if subject.born else "",
            8: subject.sex if subject.sex in ("F", "M", "O") else "U",
        },
    )
    # Two studies can share an accession number, and one's result must not replace the other's.
    order: dict[int, _Field] = {2: record.accession, 3: record.key(subject.id).hex[:_ID_LETTERS], 18: record.accession}
    yield "OBR", order | {1: "1", 4: _coded(codes.TITLE), 7: _taken(record), 22: issued, 25: status}


def _results(record: Record, results: list[tuple[dict[int, _Field], str]], status: str) -> Iterator[_Segment]:
    observer = ("", record.grader) if record.grader else ""
    for number, (fields, note) in enumerate(results, 1):
        yield "OBX", {1: str(number), 11: status, 14: _taken(record), 16: observer} | fields
        if note:
            yield "NTE", {1: "1", 2: "L", 3: note}


def _observed(one: Observation) -> tuple[dict[int, _Field], str]:
    fields: dict[int, _Field] = {3: (*_coded(one.code), *(_coded(one.loinc) if one.loinc else ())), 8: one.flag or ""}
    if isinstance(one.value, Quantity):
        return fields | {2: "NM", 5: one.value.number, 6: _coded(one.value.unit)}, one.note
    return fields | {2: "CE", 5: _coded(one.value)}, one.note


def _taken(record: Record) -> str:
    return f"{record.taken:%Y%m%d}" if record.taken else ""


def _coded(code: Code) -> tuple[str, str, str]:
    return code.value, code.meaning, code.scheme_designator


def _encoded(segments: list[_Segment]) -> hl7.Message:
    lines = []
    for name, fields in segments:
        start, first = (_START, 3) if name == "MSH" else (name, 1)
        values = [_field(fields.get(number, "")) for number in range(first, max(fields) + 1)]
        lines.append("|".join([start, *values]).rstrip("|"))
    return hl7.parse("\r".join(lines))


def _field(field: _Field) -> str:
    if isinstance(field, _Lines):
        return "~".join(map(_escaped, field.texts))
    return "^".join(map(_escaped, [field] if isinstance(field, str) else field)).rstrip("^")


def _escaped(value: str) -> str:
    """Control characters would end the segment or the frame. Other letters stay as they are, for UTF-8."""
    plain = re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", value)
    return re.sub(r"[|^~\\&]", lambda found: _SEPARATORS.escape(found[0]), plain)
