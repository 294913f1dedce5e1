"""The audit trail."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response
from sqlalchemy import select

from amdnode.node.ledger.schema.review import Event
from amdnode.node.ledger.schema.studies import Study
from amdnode.node.review import audit
from amdnode.web.caller import Operator
from amdnode.web.inputs import ROWS_A_PAGE, DayRange, Number
from amdnode.web.rendering import csv_file

router = APIRouter()


def _filter(days: DayRange, study: str = "", who: str = "", action: str = "") -> audit.Filter:
    return audit.Filter(study.strip(), who, action, days.start, days.end if days.last else None)


Wanted = Annotated[audit.Filter, Depends(_filter)]


@router.get("/audit")
def trail(me: Operator, wanted: Wanted, days: DayRange, before: Number | None = None) -> Response:
    me.auditor.note_once("viewed the audit trail", me.name)
    with me.ledger.reading() as session:
        events = audit.latest(session, wanted, ROWS_A_PAGE + 1, before)
        named = select(Study).where(Study.uid.in_({event.study_uid for event in events}))
        return me.page(
            "audit",
            events=events[:ROWS_A_PAGE],
            more=len(events) > ROWS_A_PAGE,
            before=before,
            days=days,
            studies={study.uid: study for study in session.scalars(named)},
            chosen={"study": wanted.study_uid, "who": wanted.who, "action": wanted.action}
            | {"from": days.first, "to": days.last},
            actions=audit.distinct(session, Event.action),
            people=audit.distinct(session, Event.who),
        )


@router.get("/audit.csv")
def export(me: Operator, wanted: Wanted) -> Response:
    me.auditor.note("exported the audit trail", me.name)
    return csv_file("audit", audit.COLUMNS, audit.trail(me.ledger, wanted))
