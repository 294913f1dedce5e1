"""Hands quiet studies to a worker, and files what comes back as a new revision."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import structlog
from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from amdnode.config.settings import Config
from amdnode.domain.referral import Referral
from amdnode.domain.revision import USUAL_KINDS, Order, Predecessor, ResultKind
from amdnode.node.analysis import failures, visits
from amdnode.node.analysis.filing import file_product
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.studies import FRESH, MOST_QUIET_TIMES, Study
from amdnode.node.ledger.spool import INCOMING, RESULTS
from amdnode.node.ledger.timing import is_due
from amdnode.node.receiving.transfers import Transfer
from amdnode.node.review import clinical
from amdnode.workers.local import AnalysisFailed, Job, Product

log = structlog.get_logger()


class Dispatcher:
    def __init__(self, config: Config, ledger: Ledger, transfers: Callable[[], list[Transfer]]) -> None:
        self.config, self._ledger, self._transfers = config, ledger, transfers
        self._started = ledger.clock()
        self._claimed: set[int] = set()
        self._lock = threading.Lock()

    def analyse_next(self, analyse: Callable[[Job], Product]) -> bool:
        """Analyse the study that has waited longest; False if none is due. Safe from several threads."""
        if not (claim := self._claim()):
            return False
        study_id, overdue = claim
        with ExitStack() as stack:
            stack.callback(self._claimed.discard, study_id)
            with self._ledger.writing() as session:
                if not (study := session.get(Study, study_id, options=[selectinload(Study.instances)])):
                    return True
                job = self._job(session, study)
                if overdue:
                    folder = stack.enter_context(TemporaryDirectory(dir=self._ledger.data_dir / INCOMING))
                    job = replace(job, files=_linked(job, Path(folder)))
            started = self._ledger.clock()
            try:
                product = analyse(job)
                if study.backfill and visits.is_latest_and_urgent(product, job.order.visits):
                    # A grader will be shown this study, and needs its results.
                    product = analyse(job := replace(job, order=replace(job.order, kinds=self._kinds())))
            except AnalysisFailed as failure:
                self._note_failure(study, failure, overdue)
            else:
                filed = self._file(study, job, product, overdue)
                seconds = round(self._ledger.clock() - started, 2)
                log.info("analysed", study=study.uid, outcome=filed, seconds=seconds)
        return True

    def _claim(self) -> tuple[int, bool] | None:
        """A study's ID, and whether it is overdue: then it is analysed as it stands, though more may be arriving."""
        quiet = self.config.listener.quiet_seconds
        # In this order: a transfer that ends between the two looks is then already in the ledger.
        transfers, now = self._transfers(), self._ledger.clock()
        if not is_due(self._started + quiet, now, quiet):
            return None  # a sender that was cut off by a restart gets its quiet time again
        longest = MOST_QUIET_TIMES * quiet
        overdue = (Study.turn == FRESH) & is_due(Study.waiting_since + longest, now, longest)
        due = select(Study.id, Study.uid, Study.last_arrival, overdue).filter_by(waiting=True, set_aside=False)
        due = due.where(
            is_due(Study.last_arrival + quiet, now, quiet) | overdue,
            is_due(Study.retry_at, now, max(quiet, failures.LONGEST_WAIT_SECONDS)),
        ).order_by(Study.turn, Study.waiting_since, Study.id)
        # An object that has not named its study within a quiet time holds up none.
        unnamed = [one.started for one in transfers if not one.study_uid and 0 <= now - one.started < quiet]
        growing = {transfer.study_uid for transfer in transfers}
        with (
            self._lock,
            self._ledger.reading() as session,
            session.execute(due, execution_options={"yield_per": 8}) as rows,
        ):
            for study_id, uid, last_arrival, is_overdue in rows:
                held = uid in growing or any(started <= last_arrival + quiet for started in unnamed)
                if (is_overdue or not held) and study_id not in self._claimed:
                    self._claimed.add(study_id)
                    return study_id, is_overdue
        return None

    def _job(self, session: Session, study: Study) -> Job:
        data_dir = self._ledger.data_dir
        if study.turn != FRESH:
            # An image that was graded and has since gone missing counts as purged: its findings still stand.
            for instance in study.instances:
                if instance.digest and instance.file and not (data_dir / instance.file).exists():
                    instance.file = None
        stored = {instance.uid: data_dir / instance.file for instance in study.instances if instance.file}
        known = visits.known_visits(session, {instance.patient_id for instance in study.instances})
        kinds = frozenset() if study.backfill else self._kinds()
        order = Order(kinds, _predecessor(study), known, clinical.facts_for(session, study), uids=tuple(stored))
        return Job(list(stored.values()), data_dir / RESULTS, order)

    def _kinds(self) -> frozenset[ResultKind]:
        return frozenset(kind for one in self.config.recipients for kind in one.results) or USUAL_KINDS

    def _file(self, analysed: Study, job: Job, product: Product, overdue: bool) -> str:
        """Its objects are kept only if they make a new revision."""
        kept = False
        try:
            with self._ledger.writing() as session:
                if not (study := _current(session, analysed, overdue)):
                    return "overtaken by a later image"
                now = self._ledger.clock()
                study.waiting, study.waiting_since = study.arrivals != analysed.arrivals, now
                is_new = file_product(session, study, job, product, self.config, now)
                failures.note_product(study, product, now)
                outcome = "back-filled" if study.backfill else "nothing new" if study.revisions else "no eye image"
            kept = is_new
            return f"revision {product.summary.revision}" if is_new else outcome
        finally:
            for written in () if kept else product.objects:
                written.path.unlink(missing_ok=True)

    def _note_failure(self, analysed: Study, failure: AnalysisFailed, overdue: bool) -> None:
        with self._ledger.writing() as session:
            if study := _current(session, analysed, overdue):
                failures.note_failure(study, failure, self.config.graders, self._ledger.clock())


def _current(session: Session, analysed: Study, overdue: bool) -> Study | None:
    """None if the patient was forgotten, or if an image has arrived meanwhile and there is time to wait for it."""
    query = select(Study).filter_by(id=analysed.id, uid=analysed.uid, waiting_since=analysed.waiting_since)
    return session.scalar(query if overdue else query.filter_by(arrivals=analysed.arrivals))


def _linked(job: Job, folder: Path) -> list[Path]:
    """Second names for the job's files, since an image that is sent again deletes its earlier copy."""
    links = [folder / str(number) for number in range(len(job.files))]
    for link, file in zip(links, job.files, strict=True):
        with suppress(FileNotFoundError):
            link.hardlink_to(str(file))
    return links


def _predecessor(study: Study) -> Predecessor | None:
    if not study.revisions:
        return None
    latest = study.revisions[-1]
    report = [result for result in latest.results if result.modality == "SR"][-1]  # a signed one comes last
    purged = sum(1 for instance in study.instances if instance.digest and not instance.file)
    return Predecessor(latest.number, report.series_uid, report.uid, Referral.named(latest.summary.referral), purged)
