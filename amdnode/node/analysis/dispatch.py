"""Hands quiet studies to a worker, and files what comes back as a new revision."""

import threading
from collections.abc import Callable

import structlog
from sqlalchemy import select
from sqlalchemy.orm import Session

from amdnode.config.settings import Config
from amdnode.domain.referral import Referral
from amdnode.domain.revision import USUAL_KINDS, Order, Predecessor
from amdnode.node.analysis.filing import file_product
from amdnode.node.analysis.visits import known_visits
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.studies import Study
from amdnode.node.ledger.spool import RESULTS
from amdnode.node.receiving.listener import Transfer
from amdnode.node.review import worklist
from amdnode.workers.local import AnalysisFailed, Job, OutOfService, Product

log = structlog.get_logger()
MOST_TRIES = 3
_LONGEST_WAIT_SECONDS = 60


class Dispatcher:
    def __init__(self, config: Config, ledger: Ledger, transfers: Callable[[], list[Transfer]]) -> None:
        self.config, self._ledger, self._transfers = config, ledger, transfers
        self._born = ledger.clock()
        self._claimed: set[int] = set()
        self._lock = threading.Lock()

    def analyse_next(self, analyse: Callable[[Job], Product]) -> bool:
        """Analyse the study that has waited longest; False if none is due. Safe from several threads."""
        if (study_id := self._claim()) is None:
            return False
        try:
            with self._ledger.reading() as session:
                if not (study := session.get(Study, study_id)):
                    return True
                files = [self._ledger.data_dir / instance.file for instance in study.instances if instance.file]
                job = Job(files, self._ledger.data_dir / RESULTS, self._order(session, study))
            started = self._ledger.clock()
            try:
                product = analyse(job)
            except AnalysisFailed as failure:
                self._note_failure(study, failure)
            else:
                filed = self._file(study, job, product)
                seconds = round(self._ledger.clock() - started, 2)
                log.info("analysed", study=study.uid, outcome=filed, seconds=seconds)
        finally:
            self._claimed.discard(study_id)
        return True

    def _claim(self) -> int | None:
        quiet = self.config.listener.quiet_seconds
        # In this order: a transfer that ends between the two looks is then already in the ledger.
        transfers, now = self._transfers(), self._ledger.clock()
        if now < self._born + quiet:
            return None  # a sender that was cut off by a restart gets its quiet time again
        due = select(Study.id, Study.uid, Study.last_arrival).filter_by(waiting=True, set_aside=False)
        due = due.where(Study.last_arrival <= now - quiet, Study.retry_at <= now).order_by(
            Study.turn, Study.last_arrival
        )
        with (
            self._lock,
            self._ledger.reading() as session,
            session.execute(due, execution_options={"yield_per": 8}) as rows,
        ):
            for study_id, uid, last_arrival in rows:
                growing = any(
                    transfer.study_uid == uid or (not transfer.study_uid and transfer.started <= last_arrival + quiet)
                    for transfer in transfers
                )
                if not growing and study_id not in self._claimed:
                    self._claimed.add(study_id)
                    return study_id
        return None

    def _order(self, session: Session, study: Study) -> Order:
        kinds = frozenset(kind for one in self.config.recipients for kind in one.results) or USUAL_KINDS
        visits = known_visits(session, {instance.patient_id for instance in study.instances})
        return Order(frozenset() if study.backfill else kinds, _predecessor(study), visits)

    def _file(self, analysed: Study, job: Job, product: Product) -> str:
        """Its objects are kept only if they make a new revision."""
        kept = False
        try:
            with self._ledger.writing() as session:
                if not (study := _unchanged(session, analysed)):
                    return "overtaken by a later image"
                is_new = file_product(session, study, job, product, self.config, self._ledger.clock())
                outcome = "back-filled" if study.backfill else "nothing new" if study.revisions else "no eye image"
            kept = is_new
            return f"revision {product.summary.revision}" if is_new else outcome
        finally:
            for written in () if kept else product.objects:
                written.path.unlink(missing_ok=True)

    def _note_failure(self, analysed: Study, failure: AnalysisFailed) -> None:
        now = self._ledger.clock()
        with self._ledger.writing() as session:
            if not (study := _unchanged(session, analysed)):
                return
            study.failures, study.problem = study.failures + 1, str(failure)
            study.retry_at = now + min(2 ** min(study.failures, 16), _LONGEST_WAIT_SECONDS)
            study.strikes += not isinstance(failure, OutOfService)
            study.set_aside = study.strikes >= MOST_TRIES
            if study.set_aside and not study.backfill:
                worklist.enter(study, worklist.REVIEW, self.config.graders, now)
        log.error(
            "set aside" if study.set_aside else "analysis will be tried again", study=study.uid, problem=str(failure)
        )


def _unchanged(session: Session, analysed: Study) -> Study | None:
    """None if an image has arrived meanwhile, or the patient was forgotten."""
    query = select(Study).filter_by(uid=analysed.uid, arrivals=analysed.arrivals, last_arrival=analysed.last_arrival)
    return session.scalar(query)


def _predecessor(study: Study) -> Predecessor | None:
    if not study.revisions:
        return None
    latest = study.revisions[-1]
    report = next(result for result in latest.results if result.modality == "SR")
    purged = sum(1 for instance in study.instances if instance.digest and not instance.file)
    return Predecessor(latest.number, report.series_uid, report.uid, Referral.named(latest.summary.referral), purged)
