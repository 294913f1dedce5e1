"""The audit trail: who did what, to which study, and when."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from amdnode.node.ledger.database import Ledger, timestamp
from amdnode.node.ledger.schema.review import Event

COLUMNS = ("time", "action", "who", "study", "object", "detail")
_BATCH = 2000


@dataclass(frozen=True)
class Filter:
    study_uid: str | None = None
    who: str | None = None
    action: str | None = None
    since: float | None = None
    until: float | None = None

    def conditions(self) -> Iterator[Any]:
        for name in ("study_uid", "who", "action"):
            if value := getattr(self, name):
                yield getattr(Event, name) == value
        if self.since:
            yield Event.time >= self.since
        if self.until:
            yield Event.time < self.until


def event(ledger: Ledger, action: str, who: str, study_uid: str | None, detail: str | None = None) -> Event:
    entry = ledger.event(action, who, study_uid)
    entry.detail = detail
    return entry


def trail(ledger: Ledger, wanted: Filter) -> Iterator[dict[str, Any]]:
    """Oldest first. It is read in batches, so that a slow reader holds no transaction open."""
    last = 0
    while True:
        with ledger.reading() as session:
            query = select(Event).where(*wanted.conditions(), Event.id > last).order_by(Event.id).limit(_BATCH)
            events = session.scalars(query).all()
        if not events:
            return
        for one in events:
            values = (timestamp(one.time), one.action, one.who, one.study_uid, one.object_uid, one.detail)
            yield dict(zip(COLUMNS, values, strict=True))
        last = events[-1].id


def latest(session: Session, wanted: Filter, most: int, before: int | None = None) -> list[Event]:
    """Newest first, from the entry before the one with the ID `before`."""
    query = select(Event).where(*wanted.conditions()).order_by(Event.id.desc()).limit(most)
    return list(session.scalars(query.where(Event.id < before) if before else query))


def distinct(session: Session, column: InstrumentedAttribute[str]) -> list[str]:
    """Each value that the column holds. It hops along the index, where SELECT DISTINCT would read all of it."""
    values = [""]
    while (value := session.scalar(select(func.min(column)).where(column > values[-1]))) is not None:
        values.append(value)
    return values[1:]
