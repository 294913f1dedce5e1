"""What an operator sees of the ledger, and what they can ask it to do again."""

from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from amdnode.config.settings import Config
from amdnode.node.ledger.database import Ledger, timestamp
from amdnode.node.ledger.schema.deliveries import PENDING, REFUSED, SENT, Delivery, DestinationState, Result
from amdnode.node.ledger.schema.studies import Revision, StoredInstance, Study
from amdnode.node.review import worklist
from amdnode.support.errors import UserError

LISTED = 20
_AWAITED = "uncommitted"


def overview(ledger: Ledger, config: Config) -> dict[str, Any]:
    """Counts, and the latest of each list. It names studies by UID alone."""
    with ledger.reading() as session:
        failing = select(Study).filter_by(waiting=True).where(Study.problem.is_not(None))
        queue = select(Study.uid, Study.last_arrival).filter_by(waiting=True, set_aside=False)
        declined = select(Study.uid, StoredInstance).join(Study.instances).where(StoredInstance.declined.is_not(None))
        return {
            "studies": session.scalar(select(func.count(Study.id))),
            "waiting": session.scalar(select(func.count(Study.id)).filter_by(waiting=True, set_aside=False)),
            "set_aside": session.scalar(select(func.count(Study.id)).filter_by(waiting=True, set_aside=True)),
            "shadow": config.shadow,
            "listed": worklist.counts(session, config.graders, ledger.clock()),
            "destinations": destinations(session, config),
            "queue": [
                {"study": uid, "last_image": timestamp(arrival)}
                for uid, arrival in session.execute(queue.order_by(Study.turn, Study.last_arrival).limit(LISTED))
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

    Results that wait for a destination no longer in the config go to those that are. For a named study, results
    that were already delivered are sent again too.
    """
    studies = select(Study).filter_by(waiting=True).where(Study.problem.is_not(None))
    results = select(Result).where(Result.file.is_not(None))
    with ledger.writing() as session:
        if study_uid is None:
            results = results.where(Result.deliveries.any((Delivery.state != SENT) | Delivery.uncommitted))
        elif session.scalar(select(Study.id).filter_by(uid=study_uid)):
            studies = studies.where(Study.uid == study_uid)
            results = results.join(Result.revision).join(Revision.study).where(Study.uid == study_uid)
        else:
            raise UserError(f"The ledger has no study {study_uid}. `amdnode status` lists the latest.")
        failed, queued = session.scalars(studies).all(), 0
        for study in failed:
            study.retry_at, study.set_aside, study.strikes = 0, False, 0
        for result in session.scalars(results).all():
            configured = set(config.recipients_of(result.modality))
            done = set() if study_uid else {item.destination for item in result.deliveries if item.state == SENT}
            for item in result.deliveries:
                if item.destination not in done or (item.uncommitted and item.destination not in configured):
                    session.delete(item)
            session.add_all(Delivery(result_id=result.id, destination=name) for name in sorted(configured - done))
            queued += len(configured - done)
        session.add(ledger.event("retried", who, study_uid))
    return len(failed), queued


def destinations(session: Session, config: Config) -> list[dict[str, Any]]:
    grouped = select(Delivery.destination, Delivery.state, func.count()).group_by(Delivery.state, Delivery.destination)
    counts = {(name, state): count for name, state, count in session.execute(grouped)}
    awaited = select(Delivery.destination, func.count()).filter_by(uncommitted=True).group_by(Delivery.destination)
    counts |= {(name, _AWAITED): count for name, count in session.execute(awaited)}
    peers = {peer.name: peer for peer in session.scalars(select(DestinationState))}
    configured = [destination.key for destination in config.recipients]
    rows = []
    for name in dict.fromkeys([*configured, *(name for name, state in counts if state != SENT)]):
        peer = peers.get(name) or DestinationState()
        gone = "no longer in the config; `amdnode retry` sends its results to those that are"
        rows.append(
            {"name": name}
            | {state: counts.get((name, state), 0) for state in (PENDING, SENT, REFUSED, _AWAITED)}
            | {"last_delivery": timestamp(peer.last_accepted), "problem": peer.problem if name in configured else gone}
        )
    return rows


def _latest(query: Any, order: Any) -> Any:
    return query.order_by(order.desc()).limit(LISTED)
