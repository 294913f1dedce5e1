"""Every study, by search or by the order of arrival."""

from fastapi import APIRouter, Response

from amdnode.node.review import blinding, search
from amdnode.web.caller import GraderOrOperator
from amdnode.web.inputs import ROWS_A_PAGE, PageNumber

router = APIRouter()


@router.get("/search")
def studies(me: GraderOrOperator, q: str = "", page: PageNumber = 1) -> Response:
    me.auditor.note("searched", me.name)  # the text may be a name, which the audit trail never holds
    with me.ledger.reading() as session:
        rows = search.find(session, q, (page - 1) * ROWS_A_PAGE, ROWS_A_PAGE + 1)
        hidden = blinding.hidden_from(session, me.name, [row.study.id for row in rows]) if me.may("grader") else set()
    return me.page("search", q=q, page=page, rows=rows[:ROWS_A_PAGE], more=len(rows) > ROWS_A_PAGE, hidden=hidden)
