"""A record of senders turned away and of objects not kept: one row for each sender and reason, with a count."""

import structlog
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.operation import DROPPED, Rejection

log = structlog.get_logger()
MOST_ROWS = 500  # a stranger chooses its AE title, and must not be able to grow the ledger
NO_SLOTS = "too many associations are open at once"


def record(ledger: Ledger, kind: str, ae_title: str, host: str, reason: str, remedy: str) -> None:
    """Never raises: the sender's answer does not depend on it."""
    if kind != DROPPED:
        event = "association rejected" if kind == "association" else "object refused"
        log.warning(event, sender=ae_title, host=host, reason=reason, fix=remedy)
    key, now = {"kind": kind, "ae_title": ae_title, "host": host, "reason": reason}, ledger.clock()
    try:
        with ledger.writing() as session:
            if not (row := session.scalar(select(Rejection).filter_by(**key))):
                oldest = select(Rejection.id).order_by(Rejection.time.desc()).offset(MOST_ROWS - 1)
                session.execute(delete(Rejection).where(Rejection.id.in_(oldest)))
                session.add(row := Rejection(**key, first_time=now, count=0))
            row.time, row.remedy, row.count = now, remedy, row.count + 1
    except Exception:
        log.exception("rejection not recorded")


def latest(session: Session, most: int = 100) -> list[Rejection]:
    return list(session.scalars(select(Rejection).order_by(Rejection.time.desc()).limit(most)))
