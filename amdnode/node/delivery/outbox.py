"""Delivers stored results to one destination, and keeps the ledger's view of that destination true."""

from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

import structlog
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session, contains_eager

from amdnode.config.destinations import Destination, Recipient, RecordSystem
from amdnode.grading.files import shipped_protocol
from amdnode.grading.protocol import Protocol
from amdnode.node.delivery import commitment, lost, records
from amdnode.node.delivery.answers import Answer, Disposition, Parcel, Send
from amdnode.node.delivery.queue import study_uid_of
from amdnode.node.delivery.transports import transport_to
from amdnode.node.ledger.database import Ledger, LedgerFault
from amdnode.node.ledger.schema.deliveries import PENDING, REFUSED, SENT, Delivery, DestinationState, Result
from amdnode.node.ledger.schema.studies import Revision
from amdnode.node.ledger.timing import back_off, is_due
from amdnode.node.network import Unreachable
from amdnode.support.errors import UserError
from amdnode.support.logs import describe

log = structlog.get_logger()
LONGEST_WAIT_SECONDS = 30
MOST_STRIKES = 5
HOURLY_TRIES = 24  # after a refusal that was only inferred
_HOUR = 3600
_BATCH, _TURN, _COMPARED = 50, 25, 5
_NO_PATIENT = Answer(Disposition.REFUSED, "the study has no Patient ID to file it under; correct it and send it again")


class Outbox:
    """Some failures do not say whether the object or the destination is at fault.

    An object is suspected when it fails and another is accepted straight afterwards, in the same round of deliveries.
    Each further failure is then a strike, and enough strikes count as a refusal. Strikes are wiped whenever the
    destination shows that it is out of order.
    """

    def __init__(
        self, ledger: Ledger, title: str, destination: Recipient, protocol: Callable[[], Protocol] = shipped_protocol
    ) -> None:
        self._protocol = protocol
        self._ledger, self._title, self._destination = ledger, title, destination
        self._transport = transport_to(destination, title)
        self._outages, self._retry_at = 0, 0.0
        self._failed_probes, self._probe_at = 0, 0.0
        self._accepted_any = False  # in this round, which lasts until nothing is due
        self._failed: dict[int, tuple[Delivery, Answer]] = {}  # since the last object accepted in this round
        self.on_progress: Callable[[], None] = lambda: None

    def deliver_due(self) -> bool:
        """Try one batch; False if there is nothing more to try now."""
        if not is_due(self._retry_at, now := self._ledger.clock(), LONGEST_WAIT_SECONDS):
            return False
        try:
            if batch := self._due(now):
                self._deliver(batch)
            else:
                self._end_round()
                if isinstance(self._destination, Destination):
                    commitment.request_due(self._ledger, self._title, self._destination)
        except LedgerFault:
            raise
        except (Unreachable, UserError) as problem:
            self._outages, self._accepted_any, self._failed = self._outages + 1, False, {}
            self._retry_at = self._ledger.clock() + back_off(self._outages, LONGEST_WAIT_SECONDS)
            self._note_outage(str(problem))
            self._probe_at = 0
            return False
        self._outages = 0
        if not batch and is_due(self._probe_at, now, LONGEST_WAIT_SECONDS):
            self._probe()
        return bool(batch)

    def _due(self, now: float) -> list[Delivery]:
        stored = select(Delivery).filter_by(destination=self._destination.key).join(Result)
        stored = stored.where(Result.file.is_not(None)).options(contains_eager(Delivery.result))
        pending = stored.where(Delivery.state == PENDING).order_by(Delivery.retry_at, Delivery.id)
        refused = stored.where(Delivery.state == REFUSED, Delivery.retry_at > 0, is_due(Delivery.retry_at, now, _HOUR))
        with self._ledger.reading() as session:
            due = pending.where(is_due(Delivery.retry_at, now, LONGEST_WAIT_SECONDS))
            batch = list(session.scalars(due.limit(_BATCH)))
            revisions = select(Revision.study_id).where(Revision.id.in_({one.result.revision_id for one in batch}))
            if len(batch) == _BATCH and len(studies := set(session.scalars(revisions))) == 1:
                # A long study takes turns with those behind it. Each study keeps its own order.
                behind = due.join(Revision).where(Revision.study_id.not_in(studies))
                batch = [*session.scalars(behind.limit(_BATCH)), *batch[:_TURN]]
            if any(not delivery.failures for delivery in batch):
                # New objects follow those that keep failing, which shows whether the destination still works.
                failing = pending.where(Delivery.failures > 0, Delivery.strikes == 0).limit(_COMPARED)
                batch = list(dict.fromkeys([*session.scalars(failing), *batch]))
            return batch or list(session.scalars(refused.limit(_BATCH)))

    def _deliver(self, batch: Sequence[Delivery]) -> None:
        """If the destination breaks off over one object, the rest go on a new connection."""
        left = deque(batch)
        while before := len(left):
            with self._transport.open() as send:
                while left and self._try(send, left[0]):
                    left.popleft()
                    self.on_progress()
            if len(left) == before:
                raise Unreachable("it closes each connection before anything is sent; see its log")

    def _try(self, send: Send, delivery: Delivery) -> bool:
        """False if the connection had already closed."""
        path = self._ledger.data_dir / str(delivery.result.file)
        if lost.is_lost(path, delivery.result):
            lost.rebuild(self._ledger, delivery.result)
            return True
        try:
            if not (parcel := self._parcel(path, delivery)):
                return True
            answer = _NO_PATIENT if parcel.record and not parcel.record.subject.id else send(parcel)
        except Unreachable, UserError:
            raise
        except Exception as error:  # noqa: BLE001 - one object must not hold up the queue behind it
            answer = Answer(Disposition.FAILED, f"the stored result could not be sent: {describe(error)}")
        if answer:
            self._record(delivery, answer)
        return bool(answer)

    def _parcel(self, path: Path, delivery: Delivery) -> Parcel | None:
        """None if there is no longer anything to send."""
        if not isinstance(self._destination, RecordSystem):
            return Parcel(path, delivery.result)
        if record := records.read(self._ledger, delivery.result, self._destination, self._protocol()):
            return Parcel(path, delivery.result, record)
        with self._ledger.writing() as session:
            session.execute(delete(Delivery).filter_by(id=delivery.id, result_id=delivery.result_id))
        return None

    def _record(self, sent: Delivery, answer: Answer) -> None:
        with self._ledger.writing() as session:
            delivery = session.get(Delivery, sent.id)
            if not delivery or (delivery.result.uid, delivery.destination) != (sent.result.uid, sent.destination):
                return  # queued anew meanwhile, or the patient was forgotten
            if answer.disposition is Disposition.ACCEPTED:
                self._note_accepted(session, delivery)
            else:
                was_refused = delivery.state == REFUSED
                self._note_failed(delivery, answer)
                if delivery.state == REFUSED and not was_refused:
                    self._note_refused(session, delivery, answer)
            delivery.problem = answer.problem
        facts = {"destination": sent.destination, "modality": sent.result.modality, "instance": sent.result.uid}
        if answer.problem:
            event = "refused" if delivery.state == REFUSED else "delivery will be tried again"
            log.warning(event, **facts, problem=answer.problem)
        else:
            log.info("delivered", **facts)

    def _note_accepted(self, session: Session, delivery: Delivery) -> None:
        peer, result = self._peer(session), delivery.result
        peer.last_accepted, peer.problem = self._ledger.clock(), None
        delivery.state, delivery.retry_at, delivery.failures, delivery.strikes = SENT, 0, 0, 0
        delivery.uncommitted = isinstance(self._destination, Destination) and self._destination.commitment
        session.add(self._ledger.event("sent", peer.name, study_uid_of(session, result), result.uid))
        failed = list(self._failed.values())
        # If several failed, and one was of the kind now accepted, the destination has more likely just recovered.
        if len(failed) == 1 or all(one.result.modality != result.modality for one, _ in failed):
            suspects = [one.id for one, answer in failed if answer.disposition is Disposition.FAILED]
            session.execute(update(Delivery).where(Delivery.id.in_(suspects)).filter_by(strikes=0).values(strikes=1))
        self._accepted_any, self._failed = True, {}

    def _note_failed(self, delivery: Delivery, answer: Answer) -> None:
        now = self._ledger.clock()
        delivery.first_failure, delivery.failures = delivery.first_failure or now, delivery.failures + 1
        if answer.disposition is Disposition.REFUSED:
            delivery.state, delivery.strikes, delivery.retry_at = REFUSED, 0, 0
        else:
            is_strike = answer.disposition is Disposition.FAILED and delivery.strikes > 0
            delivery.strikes = delivery.strikes + 1 if is_strike else 0
            if delivery.strikes <= MOST_STRIKES:
                delivery.state, delivery.retry_at = PENDING, now + back_off(delivery.failures, LONGEST_WAIT_SECONDS)
            else:
                delivery.state = REFUSED
                delivery.retry_at = now + _HOUR if delivery.strikes <= MOST_STRIKES + HOURLY_TRIES else 0
        if not delivery.strikes:
            self._failed[delivery.id] = delivery, answer

    def _note_refused(self, session: Session, delivery: Delivery, answer: Answer) -> None:
        result = delivery.result
        entry = self._ledger.event("refused a result", delivery.destination, study_uid_of(session, result), result.uid)
        entry.detail = answer.problem
        session.add(entry)

    def _end_round(self) -> None:
        """The destination is out of order if the round ended in failures, or if it refused all that it was sent."""
        unexplained = [
            (delivery, answer)
            for delivery, answer in self._failed.values()
            if answer.disposition is not Disposition.REFUSED or not self._accepted_any
        ]
        self._accepted_any, self._failed = False, {}
        if not unexplained:
            return
        with self._ledger.writing() as session:
            self._peer(session).problem = unexplained[-1][1].problem
            kinds = {delivery.result.modality for delivery, _ in unexplained}
            suspects = select(Delivery).filter_by(state=PENDING, destination=self._destination.key)
            for suspect in session.scalars(suspects.where(Delivery.strikes > 0)):
                if kinds != {suspect.result.modality}:
                    suspect.strikes = 0

    def _probe(self) -> None:
        """An answer clears the destination's problem, unless results are still held up by that very problem."""
        try:
            self._transport.probe()
        except (Unreachable, UserError) as problem:
            self._failed_probes += 1
            self._probe_at = self._ledger.clock() + back_off(self._failed_probes, LONGEST_WAIT_SECONDS)
            self._note_outage(str(problem))
            return
        self._failed_probes, self._probe_at = 0, self._ledger.clock() + LONGEST_WAIT_SECONDS
        key = self._destination.key
        held = select(Delivery.problem).filter_by(destination=key).where(Delivery.state.in_((PENDING, REFUSED)))
        held = held.join(Result).where(Result.file.is_not(None), Delivery.problem.is_not(None))
        mended = update(DestinationState).filter_by(name=key).where(DestinationState.problem.is_not(None))
        with self._ledger.writing() as session:
            session.execute(mended.where(DestinationState.problem.not_in(held)).values(problem=None))

    def _note_outage(self, problem: str) -> None:
        with self._ledger.writing() as session:
            peer = self._peer(session)
            is_news, peer.problem = peer.problem != problem, problem
        if is_news:
            log.warning("destination unreachable", destination=self._destination.key, problem=problem)

    def _peer(self, session: Session) -> DestinationState:
        name = self._destination.key
        peer = session.scalar(select(DestinationState).filter_by(name=name)) or DestinationState(name=name)
        session.add(peer)
        return peer
