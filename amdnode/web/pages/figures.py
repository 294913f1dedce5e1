"""Figures on the node's work and its accuracy, and the table of results."""

from datetime import date, timedelta

from fastapi import APIRouter, Response

from amdnode.node.review import accuracy, export, figures, search
from amdnode.node.review.days import Days
from amdnode.web.caller import Caller, GraderOrOperator, Operator
from amdnode.web.inputs import ROWS_A_PAGE, DayRange
from amdnode.web.rendering import csv_file

router = APIRouter()


@router.get("/figures")
def work(me: GraderOrOperator, days: DayRange, device: str = "") -> Response:
    days = _or_latest(me, days, 30)
    with me.ledger.reading() as session:
        found = figures.figures(session, days, me.config.graders, me.ledger.clock(), device or None)
    return me.page("figures", days=days, device=device, found=found)


@router.get("/accuracy")
def against_graders(me: GraderOrOperator, days: DayRange, device: str = "") -> Response:
    days = _or_latest(me, days, 365)
    with me.ledger.reading() as session:
        found = accuracy.accuracy(session, days, device or None)
        missed = search.rows(session, sorted(found.missed, reverse=True)[:ROWS_A_PAGE])
    return me.page("accuracy", days=days, device=device, found=found, missed=missed)


@router.get("/results.csv")
def results(me: Operator, days: DayRange) -> Response:
    me.auditor.note("exported results", me.name)
    return csv_file("results", export.columns(list(me.service.protocol.scales)), export.results(me.ledger, days))


def _or_latest(me: Caller, days: Days, count: int) -> Days:
    today = date.fromtimestamp(me.ledger.clock())
    return days if days.first or days.last else Days(today - timedelta(count - 1), today)
