"""What the ledger shows to be stuck. /healthz, the console, `check` and `status` all report it from here."""

from collections.abc import Iterator

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from amdnode.config.settings import Config
from amdnode.node.ledger import state
from amdnode.node.ledger.schema.deliveries import PENDING, Delivery, DestinationState
from amdnode.node.ledger.schema.operation import Rejection
from amdnode.node.ledger.schema.studies import FRESH, MOST_QUIET_TIMES, Revision, Study
from amdnode.node.receiving.rejections import NO_SLOTS

STUCK_SECONDS = 1800
_RECENT_SECONDS = 60


def problems(session: Session, config: Config, now: float) -> list[str]:
    """Sentences that name no study and no patient. Each goes away when its cause is mended."""
    found = [*_analysis(session, config, now), *_delivery(session, config, now)]
    if state.get(session, state.FAILED_RELOAD):  # its reason may quote the config, which /healthz must not
        found.append("the last reload failed, so the old config is still in force; mend it and reload again")
    recent = Rejection.time.between(now - _RECENT_SECONDS, now + 1)
    if session.scalar(select(Rejection.id).filter_by(reason=NO_SLOTS).where(recent).limit(1)):
        found.append(f"a sender was turned away in the last minute: {NO_SLOTS}")
    return found


def _analysis(session: Session, config: Config, now: float) -> Iterator[str]:
    # A study that is set aside counts until a person has read it.
    failing = select(func.count(), func.max(Study.problem)).filter_by(waiting=True).where(Study.problem.is_not(None))
    count, problem = session.execute(failing.where(~Study.set_aside | Study.listed.is_not(None))).one()
    if count:
        yield f"the analysis of {count} {'study' if count == 1 else 'studies'} fails: {problem}"
    elif problem := session.scalar(select(Study.problem).join(Revision).where(Revision.id == _latest_revision())):
        yield f"the latest analysis failed in part: {problem}"
    oldest = oldest_waiting(session)
    if oldest and now - oldest > STUCK_SECONDS + MOST_QUIET_TIMES * config.listener.quiet_seconds:
        yield f"a study has waited {(now - oldest) / 60:.0f} minutes for analysis"


def _latest_revision() -> object:
    return select(func.max(Revision.id)).correlate(None).scalar_subquery()


def _delivery(session: Session, config: Config, now: float) -> Iterator[str]:
    if config.shadow:
        return
    configured = [destination.key for destination in config.recipients]
    peers = session.scalars(select(DestinationState).where(DestinationState.name.in_(configured)))
    down = {peer.name: peer.problem for peer in peers if peer.problem}
    yield from (f"destination {name}: {problem}" for name, problem in down.items())
    oldest = select(Delivery.destination, func.min(Delivery.queued)).group_by(Delivery.destination)
    for awaited, where in (("delivery", Delivery.state == PENDING), ("storage commitment", Delivery.uncommitted)):
        for name, since in session.execute(oldest.where(where)):
            if name not in configured:
                yield f"results wait for {name}, which is no longer in the config; `amdnode retry` moves them"
            elif name not in down and now - since > STUCK_SECONDS:
                yield f"destination {name}: a result has waited {(now - since) / 60:.0f} minutes for {awaited}"


def oldest_waiting(session: Session) -> float | None:
    """When the routed study that has waited longest for analysis began to wait."""
    return session.scalar(select(func.min(Study.waiting_since)).filter_by(waiting=True, set_aside=False, turn=FRESH))
