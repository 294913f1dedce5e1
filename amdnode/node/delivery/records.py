"""What a record system is told. Its queue holds each result's SR, from which the same message is made at every try."""

from dataclasses import replace
from datetime import UTC, date, datetime

from pydicom import dcmread
from sqlalchemy.orm import Session

from amdnode.config.destinations import RecordSystem
from amdnode.domain.signed import SignedGrade
from amdnode.grading.protocol import Protocol
from amdnode.node.delivery.lost import is_lost
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.deliveries import SENT, Result
from amdnode.node.review import cases, grades
from amdnode.report.codes import Code
from amdnode.report.record import Record, Status, observations, record_of


def read(ledger: Ledger, report: Result, destination: RecordSystem, protocol: Protocol) -> Record | None:
    """None if a later report has replaced it: sent now, it would overwrite the later one."""
    with ledger.reading() as session:
        if not (stored := session.get(Result, report.id)):
            return None
        revision, study = stored.revision, stored.revision.study
        reports = [one for one in study.results if destination.takes(one.modality, signed=bool(one.signed))]
        if reports[-1:] != [stored]:
            return None
        signed, earlier = _signed(session, stored), reports[:-1]
        issued = signed.signed if signed else _local(revision.created)
        record = record_of(
            dcmread(ledger.data_dir / str(stored.file)),
            revision.summary,
            signed,
            protocol,
            _status(stored, earlier),
            issued,
            date.fromisoformat(study.date) if study.date else None,
        )
        return replace(
            record,
            pdf=_pdf(ledger, stored) if destination.pdf else None,
            withdrawn=_withdrawn(session, record, earlier, protocol),
            misfiled_under=_misfiled_under(stored, earlier, destination),
        )


def _status(report: Result, earlier: list[Result]) -> Status:
    if report.signed:
        return Status.CORRECTED if any(one.signed not in (None, report.signed) for one in earlier) else Status.FINAL
    return Status.CORRECTED if earlier else Status.PRELIMINARY


def _signed(session: Session, report: Result) -> SignedGrade | None:
    if not report.signed:
        return None
    grade = [one for one in cases.versions(session, report.revision.study) if one.final][report.signed - 1]
    return SignedGrade(
        version=report.signed,
        revision=grade.revision,
        grader=grade.grader,
        signed=_local(grade.time),
        eyes=grades.eyes_of(grade),
        comment=grade.comment,
    )


def _local(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC).astimezone()


def _pdf(ledger: Ledger, report: Result) -> bytes | None:
    """A page that is missing does not hold the report up."""
    for page in report.revision.results:
        if (page.modality, page.signed) == ("DOC", report.signed) and page.file:
            path = ledger.data_dir / page.file
            if not is_lost(path, page):
                return dcmread(path).EncapsulatedDocument.rstrip(b"\0")
    return None


def _withdrawn(session: Session, record: Record, earlier: list[Result], protocol: Protocol) -> tuple[Code, ...]:
    told = {
        observation.code.value: observation.code
        for one in earlier
        for observation in observations(one.revision.summary, _signed(session, one), protocol)
    }
    kept = {observation.code.value for observation in record.observations}
    return tuple(code for value, code in told.items() if value not in kept)


def _misfiled_under(report: Result, earlier: list[Result], destination: RecordSystem) -> str | None:
    for one in reversed(earlier):
        if any((delivery.destination, delivery.state) == (destination.key, SENT) for delivery in one.deliveries):
            return one.revision.patient_id if one.revision.patient_id != report.revision.patient_id else None
    return None
