"""A record of senders turned away and of objects not kept: one row for each sender and reason, with a count."""

import structlog
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.operation import ASSOCIATION, DROPPED, Rejection
from amdnode.node.ledger.schema.review import Event
from amdnode.node.ledger.timing import is_due

log = structlog.get_logger()
MOST_ROWS = 500  # a stranger chooses its AE title, and must not be able to grow the ledger
NO_SLOTS = "too many associations are open at once"
_AUDIT_SECONDS, _REPEAT_SECONDS = 60, 3600


def record(ledger: Ledger, kind: str, ae_title: str, host: str, reason: str, remedy: str) -> None:
    """Never raises: the sender's answer does not depend on it."""
    if kind != DROPPED:
        event = "association rejected" if kind == ASSOCIATION else "object refused"
        log.warning(event, sender=ae_title, host=host, reason=reason, fix=remedy)
    key, now = {"kind": kind, "ae_title": ae_title, "host": host, "reason": reason}, ledger.clock()
    try:
        with ledger.writing() as session:
            if not (row := session.scalar(select(Rejection).filter_by(**key))):
                oldest = select(Rejection.id).order_by(Rejection.time.desc()).offset(MOST_ROWS - 1)
                session.execute(delete(Rejection).where(Rejection.id.in_(oldest)))
                session.add(row := Rejection(**key, first_time=now, time=now, remedy=remedy, count=0))
            if kind != DROPPED and (not row.count or is_due(row.time + _REPEAT_SECONDS, now, _REPEAT_SECONDS)):
                _audit(ledger, session, kind, f"{ae_title} at {host}: {reason}")
            row.time, row.remedy, row.count = now, remedy, row.count + 1
    except Exception:
        log.exception("rejection not recorded")


def _audit(ledger: Ledger, session: Session, kind: str, detail: str) -> None:
    """At most one entry a minute of each kind, since the audit trail is never cut."""
    action = "sender turned away" if kind == ASSOCIATION else "object refused"
    last = session.scalar(select(Event.time).filter_by(action=action).order_by(Event.id.desc()).limit(1))
    if last is None or is_due(last + _AUDIT_SECONDS, ledger.clock(), _AUDIT_SECONDS):
        entry = ledger.event(action, "amdnode", None)
        entry.detail = detail
        session.add(entry)


def latest(session: Session, most: int = 100) -> list[Rejection]:
    return list(session.scalars(select(Rejection).order_by(Rejection.time.desc()).limit(most)))
