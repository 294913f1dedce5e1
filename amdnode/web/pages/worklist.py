"""The grader's list."""

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import select

from amdnode.node.ledger.schema.studies import Study
from amdnode.node.review import blinding, search, worklist
from amdnode.node.review.queues import Queue
from amdnode.web.caller import Caller, Grader, Operator
from amdnode.web.inputs import ROWS_A_PAGE, Number, PageNumber
from amdnode.web.rendering import csv_file, link

router = APIRouter()


@router.get("/list")
def graders_list(me: Grader, queue: Queue = "referrals", page: PageNumber = 1) -> Response:
    me.auditor.note_once("viewed the grader's list", me.name)
    with me.ledger.reading() as session:
        queues = me.queues(session)
        counts, study_ids = queues.counts(), queues.page(queue, (page - 1) * ROWS_A_PAGE, ROWS_A_PAGE)
        late = select(Study.id).where(Study.id.in_(study_ids), worklist.is_overdue(queues.settings, queues.now))
        return me.page(
            "list",
            queue=queue,
            counts=counts,
            page=page,
            more=counts[queue] > page * ROWS_A_PAGE,
            rows=search.rows(session, study_ids, with_results=True),
            reasons=worklist.reasons,
            hidden=blinding.hidden_from(session, me.name, study_ids),
            overdue=set(session.scalars(late)),
            in_hand=queues.in_hand(),
            now=queues.now,
            newest=queues.newest(),
            urgent_elsewhere=queues.urgent_with_others() if queue in ("referrals", "urgent") else 0,
        )


@router.get("/list/state")
def state(me: Grader) -> dict[str, float]:
    """An open list asks this. It says that there is more, and moves no row by itself."""
    with me.ledger.reading() as session:
        return {"newest": me.queues(session).newest()}


@router.get("/list.csv")
def export(me: Operator) -> Response:
    me.auditor.note("exported the grader's list", me.name)
    return csv_file("list", worklist.COLUMNS, worklist.entries(me.ledger, me.config.graders))


@router.get("/next")
def next_case(me: Grader, queue: Queue = "referrals", after: str | None = None) -> Response:
    return RedirectResponse(following(me, queue, after), 303)


@router.post("/acknowledge")
def acknowledge(
    me: Grader, uid: str, revision: Number | None = None, failure_seen: bool = True, queue: Queue = "referrals"
) -> Response:
    worklist.acknowledge(me.ledger, uid, me.name, revision, failure_seen=failure_seen)
    return me.go_to(link("/list", queue=queue))


@router.post("/put-back")
def put_back(me: Grader, uid: str, revision: Number) -> Response:
    worklist.put_back(me.ledger, uid, me.name, revision)
    return me.go_to(link("/study", uid=uid))


def following(me: Caller, queue: Queue, after: str | None) -> str:
    """The address of the next case, or of the list when there is none."""
    with me.ledger.reading() as session:
        uid = me.queues(session).next_case(queue, after)
    return link("/study", uid=uid, queue=queue) if uid else link("/list", queue=queue)
