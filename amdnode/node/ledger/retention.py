"""Removes the files that the node is done with."""

import structlog
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from amdnode.node.ledger import findings
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.deliveries import PENDING, REFUSED, Delivery, Result
from amdnode.node.ledger.schema.review import Event
from amdnode.node.ledger.schema.studies import StoredInstance, Study
from amdnode.node.ledger.spool import RESULTS, SPOOL, unknown_files
from amdnode.node.ledger.timing import DAY

log = structlog.get_logger()
REFUSED_DAYS = 30  # the least time for which a refused result can be sent again, whatever keep_days is


def purge(ledger: Ledger, keep_days: float) -> None:
    """Remove the files of studies that are old enough, analysed, and owed to no destination."""
    cutoff = ledger.clock() - keep_days * DAY
    finished = select(Study).filter_by(on_disk=True, waiting=False, reanalyse_at=None)
    finished = finished.where(Study.last_arrival <= cutoff)
    with ledger.reading() as session:
        candidates = session.scalars(finished.with_only_columns(Study.id)).all()
    for study_id in candidates:
        with ledger.writing() as session:
            study = session.scalar(finished.where(Study.id == study_id))
            if not study or is_undelivered(study):
                continue
            files = _release(ledger, session, study)
        _unlink(ledger, files)
        findings.remove(ledger.data_dir, study.uid)
        log.info("purged", study=study.uid, files=len(files))
    _expire_refused(ledger)
    for path in unknown_files(ledger, SPOOL, RESULTS):  # left by a crash
        if path.exists() and path.stat().st_mtime < cutoff - DAY:
            path.unlink()


def is_undelivered(study: Study) -> bool:
    deliveries = (one for result in study.results for one in result.deliveries)
    return any(one.state == PENDING or one.uncommitted for one in deliveries)


def _release(ledger: Ledger, session: Session, study: Study) -> list[str]:
    """Gives the files that the ledger no longer names. Refused results stay until they expire."""
    delivered = [result for result in study.results if all(one.state != REFUSED for one in result.deliveries)]
    holders: list[StoredInstance | Result] = [*study.instances, *delivered]
    files = [holder.file for holder in holders if holder.file]
    if not (study.revisions or study.visit or study.listed or any(one.digest for one in study.instances)):
        # It held no eye image, so there is no reason to remember the patient.
        session.execute(delete(Event).filter_by(study_uid=study.uid))
        session.delete(study)
        return files
    for holder in holders:
        holder.file = None
    study.on_disk = False
    session.add(ledger.event("purged", "amdnode", study.uid))
    return files


def _expire_refused(ledger: Ledger) -> None:
    """Of purged studies. Such a result then counts as not sent: no retry could clear its refusal."""
    expired = select(Delivery).filter_by(state=REFUSED).where(Delivery.queued < ledger.clock() - REFUSED_DAYS * DAY)
    files = []
    with ledger.writing() as session:
        for delivery in session.scalars(expired).all():
            result, study = delivery.result, delivery.result.revision.study
            if study.on_disk or is_undelivered(study):
                continue
            result.deliveries.remove(delivery)
            session.add(ledger.event(f"gave up sending to {delivery.destination}", "amdnode", study.uid, result.uid))
            if result.file and all(one.state != REFUSED for one in result.deliveries):
                files.append(result.file)
                result.file = None
    _unlink(ledger, files)


def _unlink(ledger: Ledger, files: list[str]) -> None:
    for name in files:
        (ledger.data_dir / name).unlink(missing_ok=True)
