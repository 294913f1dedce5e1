"""A record as a FHIR R4 transaction: a DiagnosticReport and its Observations."""

from base64 import b64encode
from typing import Any

from fhirclient.models.bundle import Bundle

from amdnode.report import codes
from amdnode.report.codes import Code
from amdnode.report.record import Observation, Quantity, Record

type Json = dict[str, Any]
PRIVATE_SYSTEM = "urn:uuid:6f0c1d52-8a43-4b7e-9d15-3c2e7a90b4f8"
_SYSTEMS = {
    codes.SCHEME: PRIVATE_SYSTEM,
    "LN": "http://loinc.org",
    "SCT": "http://snomed.info/sct",
    "UCUM": "http://unitsofmeasure.org",
}
_URI = "urn:ietf:rfc:3986"
_TERMS = "http://terminology.hl7.org/CodeSystem"
_FLAGS = {"N": "Normal", "A": "Abnormal", "AA": "Critical abnormal"}
_REPORT = Code("18748-4", "LN", "Diagnostic imaging study")


def transaction(record: Record, patient_system: str | None) -> Json:
    """Each entry is a conditional update on an identifier of the study's own, so sending it twice creates nothing."""
    shared: Json = {"status": record.status.value, "subject": _patient(record, patient_system)}
    shared |= {"issued": record.issued.isoformat(timespec="seconds")}
    shared |= {"effectiveDateTime": record.taken.isoformat()} if record.taken else {}
    shared |= {"performer": [{"display": record.grader}]} if record.grader else {}
    results = [_entry(record, "Observation", one.code, shared | _observation(one)) for one in record.observations]
    withdrawn = [
        _entry(record, "Observation", code, shared | {"status": "entered-in-error", "code": _concept(code)})
        for code in record.withdrawn
    ]
    report = shared | _report(record) | {"result": [{"reference": entry["fullUrl"]} for entry in results]}
    entries = [_entry(record, "DiagnosticReport", codes.TITLE, report), *results, *withdrawn]
    return Bundle({"resourceType": "Bundle", "type": "transaction", "entry": entries}).as_json()


def _entry(record: Record, kind: str, code: Code, content: Json) -> Json:
    urn = record.key(kind, code.value).urn
    resource = content | {"resourceType": kind, "identifier": [{"system": _URI, "value": urn}]}
    return {
        "fullUrl": urn,
        "resource": resource,
        "request": {"method": "PUT", "url": f"{kind}?identifier={_URI}|{urn}"},
    }


def _patient(record: Record, system: str | None) -> Json:
    identifier: Json = {"type": _term("v2-0203", "MR", "Medical record number"), "value": record.subject.id}
    identifier |= {"system": system} if system else {}
    identifier |= {"assigner": {"display": record.subject.issuer}} if record.subject.issuer else {}
    return {"type": "Patient", "identifier": identifier}


def _report(record: Record) -> Json:
    study = {"system": "urn:dicom:uid", "value": f"urn:oid:{record.study_uid}"}
    report: Json = {
        "code": _concept(codes.TITLE, _REPORT),
        "imagingStudy": [{"type": "ImagingStudy", "identifier": study}],
        "conclusion": "\n".join(record.conclusion),
        "conclusionCode": [_concept(one.value) for one in record.observations[:1] if isinstance(one.value, Code)],
    }
    if record.accession:
        accession = {"type": _term("v2-0203", "ACSN", "Accession ID"), "value": record.accession}
        report["basedOn"] = [{"type": "ServiceRequest", "identifier": accession}]
    if record.pdf:
        report["presentedForm"] = [{"contentType": "application/pdf", "data": b64encode(record.pdf).decode()}]
    return report


def _observation(one: Observation) -> Json:
    content: Json = {
        "category": [_term("observation-category", "imaging", "Imaging")],
        "code": _concept(one.code, *filter(None, [one.loinc])),
    }
    if isinstance(one.value, Quantity):
        unit = {"unit": one.value.unit.value, "system": _SYSTEMS["UCUM"], "code": one.value.unit.value}
        content["valueQuantity"] = {"value": float(one.value.number), **unit}
    else:
        content["valueCodeableConcept"] = _concept(one.value)
    if one.flag:
        content["interpretation"] = [_term("v3-ObservationInterpretation", one.flag, _FLAGS[one.flag])]
    if one.eye:
        content["bodySite"] = _concept(codes.EYE) | {"text": one.eye}
    if one.note:
        content["note"] = [{"text": one.note}]
    return content


def _concept(first: Code, *others: Code) -> Json:
    """A standard code goes without a display, since a server may insist on its own edition's wording."""
    codings = [
        {"system": _SYSTEMS[code.scheme_designator], "code": code.value}
        | ({"display": code.meaning} if code.scheme_designator == codes.SCHEME else {})
        for code in (first, *others)
    ]
    return {"coding": codings, "text": first.meaning}


def _term(table: str, code: str, display: str) -> Json:
    return {"coding": [{"system": f"{_TERMS}/{table}", "code": code, "display": display}]}
