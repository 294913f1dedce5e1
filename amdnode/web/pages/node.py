"""What an operator sees of the node and of one study's way through it, and what they can ask it to do again."""

from collections import Counter

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from amdnode.config.destinations import Recipient
from amdnode.config.fields import is_loopback
from amdnode.node import overview
from amdnode.node.ledger.schema.deliveries import PENDING, REFUSED, SENT
from amdnode.node.ledger.schema.studies import StoredInstance, Study
from amdnode.node.receiving import rejections
from amdnode.node.review import audit, blinding, cases, search
from amdnode.report.wording import sentence
from amdnode.web.caller import GraderOrOperator, Operator, Person
from amdnode.web.inputs import ROWS_A_PAGE
from amdnode.web.rendering import link

router = APIRouter()
_STATES = {
    SENT: "Delivered",
    PENDING: "Waiting",
    REFUSED: "Refused",
    overview.UNCOMMITTED: "Delivered; awaiting storage commitment",
    overview.NOT_SENT: "Not sent",
}
_LATEST_OBJECTS = 5000


@router.get("/")
def status(me: Person) -> Response:
    """Those who are no operators are sent on to their own first page."""
    if not me.may("operator"):
        return RedirectResponse("/list" if me.may("grader") else "/camera", 303)
    state, host = overview.overview(me.ledger, me.config), me.config.listener.host
    with me.ledger.reading() as session:
        declined = _declined(session)
        uids = {row["study"] for name in ("queue", "failing", "refused") for row in state[name]}
        named = select(Study).where(Study.uid.in_(uids | {uid for uid, _, _ in declined}))
        return me.page(
            "status",
            state=state,
            studies={study.uid: study for study in session.scalars(named)},
            declined=declined,
            turned_away=rejections.latest(session, ROWS_A_PAGE),
            addresses={one.key: _address(one) for one in me.config.recipients},
            host="any address of this machine" if host in ("0.0.0.0", "::") else host,
            on_loopback=is_loopback(host),
        )


@router.get("/record")
def record(me: GraderOrOperator, uid: str) -> Response:
    with me.ledger.reading() as session:
        study = cases.study_named(session, uid)
        (row,) = search.rows(session, [study.id])
        blind = me.may("grader") and blinding.is_hidden(session, me.name, study)
        deliveries = overview.deliveries_of(session, me.config, study)
        page = me.page(
            "record",
            study=study,
            row=row,
            blind=blind,
            deliveries=deliveries,
            states=_STATES,
            unsent_reason=_why_unsent(study),
            signed_unsent=bool(row.signed and row.signed.unsent),
            objects=Counter(map(_outcome, study.instances)),
            events=audit.latest(session, audit.Filter(uid), 20),
        )
    me.auditor.note_once("viewed the deliveries", me.name, uid)
    return page


@router.post("/retry")
def retry(me: Operator, uid: str | None = None) -> Response:
    overview.retry(me.ledger, me.config, uid, me.name)
    return me.go_to("/")


@router.post("/analyse-again")
def analyse_again(me: Operator, uid: str) -> Response:
    overview.analyse_again(me.ledger, uid, me.name)
    return me.go_to(link("/record", uid=uid))


@router.post("/send-again")
def send_again(me: Operator, uid: str, destination: str) -> Response:
    overview.send_again(me.ledger, me.config, uid, destination, me.name)
    return me.go_to(link("/record", uid=uid))


@router.post("/test-destination")
def try_destination(me: Operator, name: str) -> dict[str, object]:
    from amdnode.node.checks import test_destination  # it imports OpenCV, which would slow the node's start

    works, found = test_destination(me.config, name)
    return {"good": works, "message": f"{name} {'works' if works else 'does not work'}. {sentence(found)}"}


def _address(destination: Recipient) -> str:
    settings = destination.model_dump()
    return settings.get("url") or "{host}, port {port}".format_map(settings)


def _declined(session: Session) -> list[tuple[str, str | None, int]]:
    """One row for each study and reason, however many objects it has."""
    newest = session.scalar(select(func.max(StoredInstance.id))) or 0
    query = select(Study.uid, StoredInstance.declined, func.count()).join(Study.instances)
    query = query.where(StoredInstance.declined.is_not(None), StoredInstance.id > newest - _LATEST_OBJECTS)
    query = query.group_by(Study.uid, StoredInstance.declined).order_by(func.max(StoredInstance.id).desc())
    return list(session.execute(query.limit(overview.LISTED)))


def _outcome(instance: StoredInstance) -> str:
    if instance.declined:
        return f"not graded: {instance.declined}"
    return "analysed" if instance.digest else "not analysed yet"


def _why_unsent(study: Study) -> str:
    if study.backfill:
        return "The study was pulled for its history alone."
    if study.revisions and study.revisions[-1].shadow:
        return "It was made in shadow mode."
    return "The destination did not take such objects when it was made."
