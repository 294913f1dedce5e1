"""Reads the audit trail."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import select

from amdnode.node.ledger.database import Ledger, timestamp
from amdnode.node.ledger.schema.review import Event

COLUMNS = ("time", "action", "who", "study", "object")


def trail(
    ledger: Ledger, study_uid: str | None = None, since: float = 0, latest: int | None = None
) -> Iterator[dict[str, Any]]:
    """Oldest first, or the `latest` few, newest first."""
    query = select(Event).where(Event.time >= since).order_by(Event.id.desc() if latest else Event.id).limit(latest)
    query = query.filter_by(study_uid=study_uid) if study_uid else query
    with ledger.reading() as session:
        for event in session.scalars(query, execution_options={"yield_per": 1000}):
            values = (timestamp(event.time), event.action, event.who, event.study_uid, event.object_uid)
            yield dict(zip(COLUMNS, values, strict=True))
