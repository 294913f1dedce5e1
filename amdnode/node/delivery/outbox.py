"""Delivers stored results to one destination, retrying with back-off."""

from collections.abc import Callable, Sequence

import structlog
from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from amdnode.config.destinations import Destination, WebDestination
from amdnode.node.delivery import commitment
from amdnode.node.delivery.transports import open_transport
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.deliveries import PENDING, REFUSED, SENT, Delivery, DestinationState
from amdnode.node.network import Unreachable
from amdnode.support.errors import UserError
from amdnode.support.logs import describe

log = structlog.get_logger()
LONGEST_WAIT_SECONDS = 30
MOST_STRIKES = 5
_BATCH = 50


class Outbox:
    def __init__(self, ledger: Ledger, title: str, destination: Destination | WebDestination) -> None:
        self._ledger, self._title, self._destination = ledger, title, destination
        self._commits = isinstance(destination, Destination) and destination.commitment
        self._outages, self._retry_at = 0, 0.0
        self.on_progress: Callable[[], None] = lambda: None

    def deliver_due(self) -> bool:
        """Try one batch; False if there is nothing more to try now."""
        now = self._ledger.clock()
        if now < self._retry_at:
            return False
        due = select(Delivery).filter_by(state=PENDING, destination=self._destination.key)
        due = due.where(Delivery.retry_at <= now).order_by(Delivery.retry_at, Delivery.id).limit(_BATCH)
        with self._ledger.reading() as session:
            batch = session.scalars(due.options(joinedload(Delivery.result))).all()
        try:
            if batch:
                self._deliver(batch)
            elif isinstance(self._destination, Destination):
                commitment.request_due(self._ledger, self._title, self._destination)
        except (Unreachable, UserError) as problem:
            self._note_outage(str(problem))
            return False
        self._outages = 0
        return bool(batch)

    def _deliver(self, batch: Sequence[Delivery]) -> None:
        with open_transport(self._title, self._destination, {item.result.class_uid for item in batch}) as send:
            for delivery in batch:
                try:
                    answer = send(self._ledger.data_dir / str(delivery.result.file), delivery.result)
                except Unreachable:
                    raise
                except Exception as error:  # noqa: BLE001 - one unreadable file must not hold up the queue behind it
                    answer = PENDING, f"the stored result could not be sent: {describe(error)}"
                if answer:
                    self._record(delivery, *answer)
                self.on_progress()

    def _record(self, sent: Delivery, state: str, problem: str | None) -> None:
        now = self._ledger.clock()
        with self._ledger.writing() as session:
            delivery, peer = session.get(Delivery, sent.id), self._peer(session)
            if not delivery or (delivery.result.uid, delivery.destination) != (sent.result.uid, sent.destination):
                return  # queued anew meanwhile, or the patient was forgotten
            peer.problem = None
            if state == SENT:
                peer.last_accepted, delivery.uncommitted, delivery.retry_at = now, self._commits, 0
                session.add(self._ledger.event("sent", peer.name, delivery.result.revision.study.uid, sent.result.uid))
            elif state == PENDING:
                # A destination that fails everything is out of order, and is waited for. One that takes other
                # objects and keeps failing this one is refusing it.
                delivery.first_failure = delivery.first_failure or now
                delivery.strikes += (peer.last_accepted or 0) >= delivery.first_failure
                delivery.failures += 1
                delivery.retry_at = now + _wait(delivery.failures)
                state = REFUSED if delivery.strikes >= MOST_STRIKES else PENDING
                peer.problem = None if delivery.strikes else problem
            delivery.state, delivery.problem = state, problem
        facts = {"destination": peer.name, "modality": sent.result.modality, "instance": sent.result.uid}
        if problem:
            log.warning("refused" if state == REFUSED else "delivery will be tried again", **facts, problem=problem)
        else:
            log.info("delivered", **facts)

    def _note_outage(self, problem: str) -> None:
        self._outages += 1
        self._retry_at = self._ledger.clock() + _wait(self._outages)
        with self._ledger.writing() as session:
            self._peer(session).problem = problem
        log.warning("destination unreachable", destination=self._destination.key, problem=problem)

    def _peer(self, session: Session) -> DestinationState:
        name = self._destination.key
        peer = session.scalar(select(DestinationState).filter_by(name=name)) or DestinationState(name=name)
        session.add(peer)
        return peer


def _wait(failures: int) -> int:
    return min(2 ** min(failures - 1, 16), LONGEST_WAIT_SECONDS)
