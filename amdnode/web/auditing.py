"""Writes the console's entries in the audit trail."""

import threading

import structlog
from sqlalchemy.exc import SQLAlchemyError

from amdnode.node.ledger.database import Ledger, LedgerFault
from amdnode.node.review import audit

log = structlog.get_logger()
_REPEAT_SECONDS = 300


class Auditor:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._lock = ledger, threading.Lock()
        self._noted: dict[tuple[str | None, ...], float] = {}

    def note(
        self, action: str, who: str, study_uid: str | None = None, detail: str | None = None, uid: str | None = None
    ) -> None:
        entry = audit.event(self._ledger, action, who, study_uid, detail)
        entry.object_uid = uid
        with self._ledger.writing() as session:
            session.add(entry)

    def note_once(
        self, action: str, who: str, study_uid: str | None = None, detail: str | None = None, uid: str | None = None
    ) -> None:
        """For what comes in bursts, such as the B-scans of one volume: one entry stands for five minutes of it."""
        key, now = (action, who, study_uid, detail, uid), self._ledger.clock()
        with self._lock:
            self._noted = {one: time for one, time in self._noted.items() if now - time < _REPEAT_SECONDS}
            if key in self._noted:
                return
        self.note(*key)
        with self._lock:
            self._noted[key] = now

    def note_refusal(self, action: str, who: str, detail: str, *, once: bool = True) -> None:
        """A refusal stands even if the ledger cannot record it."""
        try:
            (self.note_once if once else self.note)(action, who, None, detail)
        except LedgerFault, SQLAlchemyError:
            log.exception("refusal not recorded")
