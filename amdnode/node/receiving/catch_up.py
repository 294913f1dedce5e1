"""Asks the archive for the eye studies from the time when the node was not receiving."""

from datetime import date

import structlog
from sqlalchemy import func, select

from amdnode.config.settings import Config
from amdnode.node.ledger import state
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.operation import OBJECT
from amdnode.node.ledger.schema.studies import StoredInstance, Study
from amdnode.node.ledger.timing import DAY, is_due
from amdnode.node.network import Unreachable
from amdnode.node.receiving import intake, pull, rejections
from amdnode.support.errors import UserError

log = structlog.get_logger()
INTERVAL_SECONDS = 30
MOST_TRIES = 10


class CatchUp:
    """Notes in the ledger that the node is receiving. After a gap, that time moves on only once the gap is fetched."""

    def __init__(self, config: Config, ledger: Ledger) -> None:
        self._config, self._ledger = config, ledger
        self._behind = True
        self._tries, self._retry_at, self._problem = 0, 0.0, ""

    def run(self) -> None:
        with self._ledger.reading() as session:
            last = state.get(session, state.LAST_RECEIVING)
        now = self._ledger.clock()
        if intake.is_short_of_space(self._config):
            self._behind = True
            return
        if last and (self._behind or now - last.time > 4 * INTERVAL_SECONDS):  # a long gap: the machine was suspended
            if is_due(self._retry_at, now, INTERVAL_SECONDS):
                self._problem = self._fetch_since(min(last.time, now))
                self._retry_at = self._ledger.clock() + INTERVAL_SECONDS if self._problem else 0
            if self._problem:
                raise UserError(self._problem)
        self._behind, self._tries = False, 0
        state.put(self._ledger, state.LAST_RECEIVING)

    def _fetch_since(self, time: float) -> str:
        """Gives what went wrong, if anything. It starts a day early, since a device may send a study the next day."""
        try:
            found = pull.find(self._config, pull.Query(since=date.fromtimestamp(time - DAY)))
            missed = [study for study in found if not self._is_complete(study)]
            failed = sum(pull.retrieve(self._ledger, self._config, study, backfill=False)[1] for study in missed)
        except Unreachable as problem:
            return str(problem)
        log.info("caught up", studies=len(missed), failed=failed)
        if not failed:
            return ""
        self._tries += 1
        archive, reason = pull.archive_of(self._config), "the archive could not send an object that the node missed"
        remedy = f"Check that it can send to this node, then run: amdnode pull --report --since {found[0].date}"
        if self._tries < MOST_TRIES:
            return reason
        rejections.record(self._ledger, OBJECT, archive.ae_title, archive.host, reason, remedy)
        return ""

    def _is_complete(self, study: pull.Found) -> bool:
        """If the archive does not count its instances, the study is fetched again, which yields nothing new."""
        held = select(func.count(StoredInstance.id)).join(Study).where(Study.uid == study.uid, ~Study.backfill)
        with self._ledger.reading() as session:
            return study.instances is not None and (session.scalar(held) or 0) >= study.instances
