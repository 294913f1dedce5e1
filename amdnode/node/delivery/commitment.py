"""Storage commitment: a destination vouches that it holds the results before the node lets go of them."""

import threading
from functools import partial

import structlog
from pydicom import Dataset
from pydicom.uid import generate_uid
from pynetdicom import evt
from pynetdicom.presentation import PresentationContext, build_context
from pynetdicom.sop_class import StorageCommitmentPushModel, StorageCommitmentPushModelInstance  # type: ignore[attr-defined]
from sqlalchemy import select, update
from sqlalchemy.orm import joinedload

from amdnode.config.destinations import Destination
from amdnode.ingest.header import items, numbers, text
from amdnode.node.delivery.queue import study_uid_of
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.deliveries import PENDING, REFUSED, Delivery
from amdnode.node.ledger.timing import back_off, is_due
from amdnode.node.network import Unreachable, accepted_classes, associate

log = structlog.get_logger()
ASK_AGAIN_SECONDS = 600
MOST_FAILURES = 5
_BATCH = 200
_LONGEST_WAIT_SECONDS = 30
_NOT_THE_OBJECTS_FAULT = (0x0110, 0x0213, 0x0131)  # processing failure, resource limitation, duplicate transaction
_LINGER_SECONDS = 1  # some archives answer on the association that asked


def report_context() -> PresentationContext:
    """The archive calls back, and takes the SCP's role although it opened the association."""
    context = build_context(StorageCommitmentPushModel)
    context.scu_role = context.scp_role = True
    return context


def request_due(ledger: Ledger, title: str, destination: Destination) -> None:
    now, awaited = ledger.clock(), {"uncommitted": True, "destination": destination.key}
    due = select(Delivery).filter_by(**awaited).options(joinedload(Delivery.result)).limit(_BATCH)
    with ledger.reading() as session:
        batch = session.scalars(
            due.where(is_due(Delivery.retry_at, now, ASK_AGAIN_SECONDS)) if destination.commitment else due
        ).all()
    if not batch:
        return
    if not destination.commitment:  # it was switched off
        with ledger.writing() as session:
            session.execute(update(Delivery).filter_by(**awaited).values(uncommitted=False))
        return
    request, answered = Dataset(), threading.Event()
    request.TransactionUID, request.ReferencedSOPSequence = generate_uid(prefix=None), [Dataset() for _ in batch]
    for item, delivery in zip(request.ReferencedSOPSequence, batch, strict=True):
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = delivery.result.class_uid, delivery.result.uid
    handlers = [(evt.EVT_N_EVENT_REPORT, partial(on_report, ledger)), (evt.EVT_DIMSE_SENT, lambda _: answered.set())]
    association = associate(title, destination, [build_context(StorageCommitmentPushModel)], handlers)
    try:
        if StorageCommitmentPushModel not in accepted_classes(association):
            raise Unreachable(
                f"{destination.key} offers no storage commitment; allow it there, or set commitment = false"
            )
        with ledger.writing() as session:
            asked = update(Delivery).where(Delivery.id.in_([one.id for one in batch])).filter_by(uncommitted=True)
            session.execute(asked.values(transaction=request.TransactionUID, retry_at=now + ASK_AGAIN_SECONDS))
        status, _ = association.send_n_action(
            request, 1, StorageCommitmentPushModel, StorageCommitmentPushModelInstance
        )
        answered.clear()
        if status.get("Status") != 0:
            raise Unreachable(f"{destination.key} turned down the storage commitment request; see its log")
        answered.wait(_LINGER_SECONDS)
    finally:
        association.release()


def on_report(ledger: Ledger, event: evt.Event) -> tuple[int, None]:
    """What the archive does not hold after all is sent again."""
    report = event.event_information
    held, lost = (
        {text(item, "ReferencedSOPInstanceUID"): item for item in items(report, sequence)}
        for sequence in ("ReferencedSOPSequence", "FailedSOPSequence")
    )
    asked = select(Delivery).filter_by(uncommitted=True, transaction=text(report, "TransactionUID"))
    with ledger.writing() as session:
        for delivery in session.scalars(asked).all():
            result = delivery.result
            if result.uid in lost:
                (reason,) = numbers(lost[result.uid], "FailureReason", 1) or (0,)
                delivery.uncommitted, delivery.problem = False, "storage commitment failed"
                if reason in _NOT_THE_OBJECTS_FAULT:
                    delivery.state, delivery.retry_at = PENDING, ledger.clock() + _LONGEST_WAIT_SECONDS
                elif (failures := delivery.commitment_failures + 1) < MOST_FAILURES:
                    delivery.state, delivery.commitment_failures = PENDING, failures
                    delivery.retry_at = ledger.clock() + back_off(failures + 1, _LONGEST_WAIT_SECONDS)
                else:
                    delivery.state, delivery.retry_at = REFUSED, 0
                log.warning("not committed", destination=delivery.destination, instance=result.uid)
            elif result.uid in held:
                delivery.uncommitted = False
                session.add(ledger.event("committed", delivery.destination, study_uid_of(session, result), result.uid))
    return 0, None
