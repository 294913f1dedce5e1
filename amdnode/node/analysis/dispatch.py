"""Hands studies to a worker, step by step, and files what comes back as a new revision."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import structlog
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from amdnode.config.settings import Config
from amdnode.domain.referral import Referral
from amdnode.domain.revision import USUAL_KINDS, Order, Predecessor, ResultKind
from amdnode.node.analysis import dirt, failures, visits
from amdnode.node.analysis.drafts import Drafts, discard
from amdnode.node.analysis.filing import file_product
from amdnode.node.analysis.schedule import STEP_FILES, AnalysisStep, Duty, Scheduler
from amdnode.node.ledger import findings
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.studies import FRESH, StoredInstance, Study
from amdnode.node.ledger.spool import INCOMING, RESULTS
from amdnode.node.receiving.intake import is_short_of_space
from amdnode.node.receiving.transfers import Transfer
from amdnode.node.review import clinical
from amdnode.workers.local import AnalysisFailed, Job, Product

log = structlog.get_logger()


class Dispatcher:
    def __init__(self, config: Config, ledger: Ledger, transfers: Callable[[], list[Transfer]]) -> None:
        self.config, self._ledger = config, ledger
        self._scheduler, self.drafts = Scheduler(ledger, transfers), Drafts()

    def analyse_next(self, analyse: Callable[[Job], Product], prepare: Callable[[Job], None] | None = None) -> bool:
        """Take one step; False if none is due. Safe from several threads.

        Without `prepare`, or without room to keep what it finds, a study is analysed all at once when it is quiet.
        With it, the results of a study of many images are left to `report_next`.
        """
        return self._step(Duty.SHORT_STEPS if prepare else Duty.EVERYTHING, analyse, prepare)

    def report_next(self, analyse: Callable[[Job], Product]) -> bool:
        """Build the results of one study of many images; False if none is due."""
        return self._step(Duty.LONG_REPORTS, analyse)

    def _step(
        self, duty: Duty, analyse: Callable[[Job], Product], prepare: Callable[[Job], None] | None = None
    ) -> bool:
        keeps = duty is not Duty.EVERYTHING and not is_short_of_space(self.config, findings.MOST_BYTES)
        claim = self._scheduler.claim(self.config.listener.quiet_seconds, duty, may_prepare=keeps, drafted=self.drafts)
        if not claim:
            return False
        with ExitStack() as stack:
            stack.callback(self._scheduler.release, claim)
            with self._ledger.writing() as session:
                if not (study := session.get(Study, claim.study_id)):
                    return True
                instances = _unprepared(session, study) if claim.step is AnalysisStep.PREPARE else study.instances
                job = self._job(session, study, instances, keeps)
                # An image that is sent again deletes its earlier copy, but an overdue study is not analysed anew.
                links = _linked(job, stack) if claim.overdue and claim.step is AnalysisStep.FINISH else job.files
            stack.callback(self._leave_no_findings_if_forgotten, study)
            if not study.backfill:
                with self._ledger.reading() as session:
                    exposures = dirt.exposures_for(session, [Path(str(link)) for link in links])
                job = replace(job, order=replace(job.order, exposures=exposures))
            if prepare and claim.step is AnalysisStep.PREPARE:
                self._prepare(study, instances, job, prepare)
            elif claim.step is AnalysisStep.DRAFT:
                self._draft(study, job, analyse)
            else:
                self._finish(study, replace(job, files=links), self.drafts.take(study, job), analyse, claim.overdue)
        return True

    def _prepare(self, study: Study, instances: list[StoredInstance], job: Job, prepare: Callable[[Job], None]) -> None:
        if job.files:
            with suppress(AnalysisFailed):  # the study's own analysis tries again, and reports it
                prepare(job)
        reached = instances[-1].arrival if len(instances) == STEP_FILES else study.arrivals
        same = update(Study).filter_by(id=study.id, waiting_since=study.waiting_since)
        with self._ledger.writing() as session:
            session.execute(same.values(prepared=reached))

    def _draft(self, study: Study, job: Job, analyse: Callable[[Job], Product]) -> None:
        try:
            self.drafts.put(study, job, analyse(job))
        except AnalysisFailed:
            self.drafts.put(study, job, None)

    def _finish(
        self, study: Study, job: Job, draft: Product | None, analyse: Callable[[Job], Product], overdue: bool
    ) -> None:
        started = time.monotonic()
        try:
            product = draft or analyse(job)
            if study.backfill and visits.is_latest_and_urgent(product, job.order.visits):
                # A grader will be shown this study, and needs its results.
                product = analyse(job := replace(job, order=replace(job.order, kinds=self._kinds())))
        except AnalysisFailed as failure:
            self._note_failure(study, failure, overdue)
        else:
            filed = self._file(study, job, product, overdue)
            log.info("analysed", study=study.uid, outcome=filed, seconds=round(time.monotonic() - started, 2))

    def _leave_no_findings_if_forgotten(self, study: Study) -> None:
        with self._ledger.reading() as session:
            if not session.scalar(select(Study.id).filter_by(uid=study.uid)):
                findings.remove(self._ledger.data_dir, study.uid)

    def _job(self, session: Session, study: Study, instances: list[StoredInstance], keeps: bool) -> Job:
        data_dir = self._ledger.data_dir
        if study.turn != FRESH:
            # An image that was graded and has since gone missing counts as purged: its findings still stand.
            for instance in instances:
                if instance.digest and instance.file and not (data_dir / instance.file).exists():
                    instance.file = None
        stored = {instance.uid: data_dir / instance.file for instance in instances if instance.file}
        order = Order(
            frozenset() if study.backfill else self._kinds(),
            _predecessor(study, instances),
            visits.known_visits(session, {instance.patient_id for instance in instances}),
            clinical.facts_for(session, study),
            uids=tuple(stored),
            kept=findings.folder_of(data_dir, study.uid) if keeps else None,
        )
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
                if not study.backfill:  # an old photograph says nothing of the camera today
                    dirt.remember(session, product.exposures, now)
                outcome = "back-filled" if study.backfill else "nothing new" if study.revisions else "no eye image"
            kept = is_new
            return f"revision {product.summary.revision}" if is_new else outcome
        finally:
            if not kept:
                discard(product)

    def _note_failure(self, analysed: Study, failure: AnalysisFailed, overdue: bool) -> None:
        with self._ledger.writing() as session:
            if study := _current(session, analysed, overdue):
                failures.note_failure(study, failure, self.config.graders, self._ledger.clock())


def _current(session: Session, analysed: Study, overdue: bool) -> Study | None:
    """None if the patient was forgotten, or if an image has arrived meanwhile and there is time to wait for it."""
    query = select(Study).filter_by(id=analysed.id, uid=analysed.uid, waiting_since=analysed.waiting_since)
    return session.scalar(query if overdue else query.filter_by(arrivals=analysed.arrivals))


def _unprepared(session: Session, study: Study) -> list[StoredInstance]:
    """The next few."""
    stored = select(StoredInstance).filter_by(study_id=study.id).where(StoredInstance.file.is_not(None))
    later = stored.where(StoredInstance.arrival > study.prepared).order_by(StoredInstance.arrival)
    return list(session.scalars(later.limit(STEP_FILES)))


def _linked(job: Job, stack: ExitStack) -> list[Path]:
    """Second names for the job's files."""
    folder = Path(stack.enter_context(TemporaryDirectory(dir=job.out.with_name(INCOMING))))
    links = [folder / str(number) for number in range(len(job.files))]
    for link, file in zip(links, job.files, strict=True):
        with suppress(FileNotFoundError):
            link.hardlink_to(str(file))
    return links


def _predecessor(study: Study, instances: list[StoredInstance]) -> Predecessor | None:
    if not study.revisions:
        return None
    latest = study.revisions[-1]
    report = [result for result in latest.results if result.modality == "SR"][-1]  # a signed one comes last
    purged = sum(1 for instance in instances if instance.digest and not instance.file)
    return Predecessor(latest.number, report.series_uid, report.uid, Referral.named(latest.summary.referral), purged)
