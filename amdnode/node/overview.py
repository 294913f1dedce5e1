"""What an operator sees of the ledger, and what they can ask it to do again."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from amdnode.config.settings import Config
from amdnode.node import health
from amdnode.node.analysis.dirt import dirty_devices
from amdnode.node.delivery.queue import queue
from amdnode.node.ledger.database import Ledger, timestamp
from amdnode.node.ledger.schema.deliveries import PENDING, REFUSED, SENT, Delivery, DestinationState, Result
from amdnode.node.ledger.schema.studies import Revision, StoredInstance, Study
from amdnode.node.receiving import rejections
from amdnode.node.review import worklist
from amdnode.support.errors import UserError

LISTED = 20
UNCOMMITTED, NOT_SENT = "uncommitted", "not sent"


def overview(ledger: Ledger, config: Config) -> dict[str, Any]:
    """Counts, and the latest of each list. It names studies by UID alone."""
    with ledger.reading() as session:
        failing = select(Study).filter_by(on_disk=True).where(Study.problem.is_not(None))
        waiting = select(Study.uid, Study.last_arrival).filter_by(waiting=True, set_aside=False)
        declined = select(Study.uid, StoredInstance).join(Study.instances).where(StoredInstance.declined.is_not(None))
        return {
            "studies": session.scalar(select(func.count(Study.id))),
            "waiting": session.scalar(select(func.count(Study.id)).filter_by(waiting=True, set_aside=False)),
            "set_aside": session.scalar(select(func.count(Study.id)).filter_by(waiting=True, set_aside=True)),
            "shadow": config.shadow,
            "problems": health.problems(session, config, ledger.clock()),
            "dirty_cameras": dirty_devices(session),
            "listed": worklist.counts(session, config.graders, ledger.clock()),
            "destinations": destinations(session, config),
            "queue": [
                {"study": uid, "last_image": timestamp(arrival)}
                for uid, arrival in session.execute(waiting.order_by(Study.turn, Study.last_arrival).limit(LISTED))
            ],
            "failing": [
                {"study": study.uid, "tries": study.failures, "set_aside": study.set_aside, "problem": study.problem}
                for study in session.scalars(_latest(failing, Study.id))
            ],
            "refused": [
                {
                    "study": item.result.revision.study.uid,
                    "destination": item.destination,
                    "object": item.result.modality,
                    "problem": item.problem,
                }
                for item in session.scalars(_latest(select(Delivery).filter_by(state=REFUSED), Delivery.id))
            ],
            "declined": [
                {"study": study_uid, "instance": instance.uid, "reason": instance.declined}
                for study_uid, instance in session.execute(_latest(declined, StoredInstance.id))
            ],
            "rejections": [
                {"time": timestamp(row.time)}
                | {key: getattr(row, key) for key in ("kind", "ae_title", "host", "count", "reason", "remedy")}
                for row in rejections.latest(session, LISTED)
            ],
            "results": [
                {
                    "study": revision.study.uid,
                    "revision": revision.number,
                    "referral": revision.summary.referral,
                    "time": timestamp(revision.created),
                }
                for revision in session.scalars(_latest(select(Revision), Revision.id))
            ],
        }


def retry(ledger: Ledger, config: Config, study_uid: str | None, who: str = "amdnode") -> tuple[int, int]:
    """Queue failed analyses and undelivered results again, and count each.

    Results that wait for a destination no longer in the config go to those that are. A named study is analysed again
    even if nothing failed, and the results that were already delivered are sent again too.
    """
    now, queued = ledger.clock(), 0
    with ledger.writing() as session:
        if study_uid is None:
            studies = list(session.scalars(select(Study).filter_by(on_disk=True).where(Study.problem.is_not(None))))
            owed = select(Delivery.result_id).where(Delivery.state.in_((PENDING, REFUSED)) | Delivery.uncommitted)
            results = list(session.scalars(select(Result).where(Result.id.in_(owed))))
        else:
            study = _named(session, study_uid)
            studies, results = [study] if study.on_disk else [], study.results
        for study in studies:
            _reanalyse(study, now)
        for result in filter(lambda result: result.file, results):
            configured = set(config.recipients_of(result.modality, signed=bool(result.signed)))
            result.deliveries = [
                one
                for one in result.deliveries
                if not study_uid and one.state == SENT and (one.destination in configured or not one.uncommitted)
            ]
            for name in sorted(configured - {one.destination for one in result.deliveries}):
                queue(session, result, name, now)
                queued += 1
        session.add(ledger.event("retried", who, study_uid))
    return len(studies), queued


def analyse_again(ledger: Ledger, study_uid: str, who: str) -> None:
    """Nothing is sent unless the outcome differs."""
    with ledger.writing() as session:
        if not (study := _named(session, study_uid)).on_disk:
            raise UserError("This study's images have been purged. Send it again from the PACS.")
        _reanalyse(study, ledger.clock())
        session.add(ledger.event("retried", who, study_uid))


def send_again(ledger: Ledger, config: Config, study_uid: str, destination: str, who: str) -> int:
    """The study's current results, to that destination alone. Gives how many were queued."""
    if config.shadow:
        raise UserError("The node is in shadow mode, and sends nothing.")
    with ledger.writing() as session:
        results = _current_results(_named(session, study_uid), config, destination)
        if not (stored := [result for result in results if result.file]):
            raise UserError(f"This study has no stored result for {destination}. Send the study again from the PACS.")
        for result in stored:
            queue(session, result, destination, ledger.clock())
        session.add(ledger.event(f"queued again for {destination}", who, study_uid))
    return len(stored)


@dataclass(frozen=True)
class DeliveryRow:
    destination: str
    result: Result
    state: str  # PENDING, SENT, REFUSED, UNCOMMITTED or NOT_SENT
    problem: str | None


def deliveries_of(session: Session, config: Config, study: Study) -> list[DeliveryRow]:
    """Each of the study's current results at each destination that takes its kind."""
    down = {peer.name: peer.problem for peer in session.scalars(select(DestinationState))}
    rows = []
    for key in (destination.key for destination in config.recipients):
        for result in _current_results(study, config, key):
            delivery = next((one for one in result.deliveries if one.destination == key), None)
            state = NOT_SENT if not delivery else UNCOMMITTED if delivery.uncommitted else delivery.state
            problem = (delivery.problem if delivery else None) or (down.get(key) if state == PENDING else None)
            rows.append(DeliveryRow(key, result, state, problem))
    return rows


def _current_results(study: Study, config: Config, destination: str) -> list[Result]:
    """Of the latest revision. A signed report or page takes the place of the earlier ones."""
    results = [result for revision in study.revisions[-1:] for result in revision.results]
    versions = {result.modality: result.signed for result in results}
    current = [result for result in results if result.signed == versions[result.modality]]
    return [
        result for result in current if destination in config.recipients_of(result.modality, signed=bool(result.signed))
    ]


def _named(session: Session, study_uid: str) -> Study:
    if not (study := session.scalar(select(Study).filter_by(uid=study_uid))):
        raise UserError(f"The ledger has no study {study_uid}. `amdnode status` lists the latest.")
    return study


def _reanalyse(study: Study, now: float) -> None:
    study.analyse_again(now)
    study.strikes = study.reanalyses = 0


def destinations(session: Session, config: Config) -> list[dict[str, Any]]:
    grouped = select(Delivery.destination, Delivery.state, func.count()).group_by(Delivery.state, Delivery.destination)
    counts = {(name, state): count for name, state, count in session.execute(grouped)}
    awaited = select(Delivery.destination, func.count()).filter_by(uncommitted=True).group_by(Delivery.destination)
    counts |= {(name, UNCOMMITTED): count for name, count in session.execute(awaited)}
    peers = {peer.name: peer for peer in session.scalars(select(DestinationState))}
    configured = [destination.key for destination in config.recipients]
    rows = []
    for name in dict.fromkeys([*configured, *(name for name, state in counts if state != SENT)]):
        peer = peers.get(name) or DestinationState()
        gone = "no longer in the config; `amdnode retry` sends its results to those that are"
        rows.append(
            {"name": name}
            | {state: counts.get((name, state), 0) for state in (PENDING, SENT, REFUSED, UNCOMMITTED)}
            | {"last_delivery": timestamp(peer.last_accepted), "problem": peer.problem if name in configured else gone}
        )
    return rows


def _latest(query: Any, order: Any) -> Any:
    return query.order_by(order.desc()).limit(LISTED)
