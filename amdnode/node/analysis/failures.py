"""What becomes of a study whose analysis fails, in whole or in part."""

import structlog
from sqlalchemy import select

from amdnode.config.console import Graders
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.studies import Study
from amdnode.node.ledger.timing import back_off, is_due
from amdnode.node.review import worklist
from amdnode.workers.local import AnalysisFailed, OutOfService, Product

log = structlog.get_logger()
MOST_TRIES = 3
LONGEST_WAIT_SECONDS = 60
# Once a person has been told, the node still tries again after each of these: memory may have come free.
REANALYSIS_SECONDS = (30, 300, 1800, 7200)


def note_failure(study: Study, failure: AnalysisFailed, graders: Graders, now: float) -> None:
    study.failures, study.problem = study.failures + 1, str(failure)
    study.retry_at = now + back_off(study.failures + 1, LONGEST_WAIT_SECONDS)
    if not isinstance(failure, OutOfService):
        study.strikes += 1
    study.set_aside = study.strikes >= MOST_TRIES
    if study.set_aside:
        if not study.backfill and not study.reanalyses:
            worklist.enter(study, worklist.REVIEW, graders, now)
        _plan_reanalysis(study, now, failure.timed_out)
    log.error("set aside" if study.set_aside else "analysis will be tried again", study=study.uid, problem=str(failure))


def note_product(study: Study, product: Product, now: float) -> None:
    study.failures, study.strikes, study.problem = 0, 0, "; ".join(dict.fromkeys(product.failures)) or None
    if study.problem:
        _plan_reanalysis(study, now, product.timed_out)
        log.error("analysis failed in part", study=study.uid, problem=study.problem)
    else:
        study.reanalyses, study.reanalyse_at = 0, None


def reanalyse_due(ledger: Ledger) -> None:
    now = ledger.clock()
    due = select(Study).where(is_due(Study.reanalyse_at, now, REANALYSIS_SECONDS[-1]))
    with ledger.reading() as session:
        if not session.scalar(due.limit(1)):
            return
    with ledger.writing() as session:
        for study in session.scalars(due).all():
            study.analyse_again(now)
            study.reanalyses += 1


def _plan_reanalysis(study: Study, now: float, timed_out: bool) -> None:
    """Not after a time-out: each further try would keep the worker from the other studies for as long again."""
    is_last = timed_out or study.reanalyses >= len(REANALYSIS_SECONDS)
    study.reanalyse_at = None if is_last else now + REANALYSIS_SECONDS[study.reanalyses]
