"""Decides what a free worker does next. Work comes in short steps, so that no study waits long behind another."""

import threading
from collections.abc import Callable, Container
from dataclasses import dataclass
from datetime import date
from enum import Enum, auto
from typing import Any

from sqlalchemy import Executable, func, select, true
from sqlalchemy.orm import Session

from amdnode.node.analysis.failures import LONGEST_WAIT_SECONDS
from amdnode.node.ledger import findings
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.studies import FRESH, MOST_QUIET_TIMES, Study
from amdnode.node.ledger.timing import DAY, is_due
from amdnode.node.receiving.transfers import Transfer

STEP_FILES = 4
MOST_OVERTAKINGS = 8  # steps in a row for recent studies, before an older one gets a step
_LARGE_FILES = 3 * STEP_FILES
LONG_REPORT_IMAGES = 30  # the results of more take longer to build than a step should
# Analysis would slow a burst of objects, so it waits for a lull, though not for long.
_LULL_SECONDS, _LONGEST_BURST_SECONDS = 0.2, 2
_DRAFT_AFTER_SECONDS = 1


class AnalysisStep(Enum):
    PREPARE = auto()  # analyse a few images, and keep what was found
    DRAFT = auto()  # build the results of a study that is not yet quiet
    FINISH = auto()


class Duty(Enum):
    """What a worker takes on."""

    EVERYTHING = auto()
    SHORT_STEPS = auto()
    LONG_REPORTS = auto()


@dataclass(frozen=True)
class Claim:
    study_id: int
    step: AnalysisStep
    overdue: bool  # it is analysed as it stands, though more may be arriving


@dataclass(frozen=True)
class _Moment:
    now: float
    quiet: float
    transfers: list[Transfer]
    may_finish: bool
    may_prepare: bool
    is_lull: bool
    duty: Duty

    def step_for(self, study: Any) -> AnalysisStep | None:
        # An object that has not named its study within a quiet time holds up none.
        is_held = any(
            one.study_uid == study.uid
            if one.study_uid
            else 0 <= self.now - one.started < self.quiet and one.started <= study.last_arrival + self.quiet
            for one in self.transfers
        )
        is_quiet = study.is_quiet and not is_held
        if self.may_finish and (is_quiet or study.overdue):
            in_steps = self.may_prepare and is_quiet and study.left > STEP_FILES
            return AnalysisStep.PREPARE if in_steps else AnalysisStep.FINISH
        if not self.may_prepare:
            return None
        if study.left:
            return (
                AnalysisStep.PREPARE
                if self.is_lull or self.now - study.waiting_since > _LONGEST_BURST_SECONDS
                else None
            )
        is_settled = not is_held and self.now - study.last_arrival > _DRAFT_AFTER_SECONDS
        return AnalysisStep.DRAFT if is_settled and study.turn == FRESH else None


class Scheduler:
    """Routed studies go before pulled ones, then recent before old, small before large, and the longest waiting first.

    Safe from several threads.
    """

    def __init__(self, ledger: Ledger, transfers: Callable[[], list[Transfer]]) -> None:
        self._ledger, self._transfers = ledger, transfers
        self._started, self._overtakings = ledger.clock(), 0
        self._claimed: set[int] = set()
        self._lock = threading.Lock()

    def claim(
        self, quiet: float, duty: Duty, *, may_prepare: bool, drafted: Container[tuple[int, int]]
    ) -> Claim | None:
        """`drafted` holds each drafted study's ID and count of arrivals. Release what is claimed."""
        # In this order: a transfer that ends between the two looks is then already in the ledger.
        transfers, now = self._transfers(), self._ledger.clock()
        may_finish = is_due(self._started + quiet, now, quiet)  # a restart gives senders their quiet time again
        with self._lock, self._ledger.reading() as session:
            if (latest := session.scalar(select(func.max(Study.last_arrival)).filter_by(waiting=True))) is None:
                return None
            is_lull = is_due(latest + _LULL_SECONDS, now, _LULL_SECONDS)
            moment = _Moment(now, quiet, transfers, may_finish, may_prepare, is_lull, duty)
            claim = self._first(session, moment, drafted, recent_first=True)
            if claim and claim.step is not AnalysisStep.DRAFT:
                overtaken = self._first(session, moment, drafted, recent_first=False)
                self._overtakings = self._overtakings + 1 if overtaken != claim else 0
                if self._overtakings > MOST_OVERTAKINGS:
                    claim, self._overtakings = overtaken, 0
            if claim:
                self._claimed.add(claim.study_id)
            return claim

    def release(self, claim: Claim) -> None:
        self._claimed.discard(claim.study_id)

    def _first(
        self, session: Session, moment: _Moment, drafted: Container[tuple[int, int]], *, recent_first: bool
    ) -> Claim | None:
        """A draft is made only when there is nothing else to do."""
        draft = None
        with session.execute(_waiting(moment, recent_first), execution_options={"yield_per": 16}) as studies:
            for study in studies:
                step = None if study.id in self._claimed else moment.step_for(study)
                if not step or moment.duty not in (Duty.EVERYTHING, self._duty_for(study, step)):
                    continue
                if step is not AnalysisStep.DRAFT:
                    return Claim(study.id, step, study.overdue)
                if not draft and (study.id, study.arrivals) not in drafted:
                    draft = Claim(study.id, step, overdue=False)
        return draft

    def _duty_for(self, study: Any, step: AnalysisStep) -> Duty:
        """A volume may come as a hundred files, and still has a short report."""
        may_be_long = step is not AnalysisStep.PREPARE and study.arrivals > LONG_REPORT_IMAGES
        is_long = may_be_long and findings.count(self._ledger.data_dir, study.uid) > LONG_REPORT_IMAGES
        return Duty.LONG_REPORTS if is_long else Duty.SHORT_STEPS


def _waiting(moment: _Moment, recent_first: bool) -> Executable:
    now, quiet, longest = moment.now, moment.quiet, MOST_QUIET_TIMES * moment.quiet
    left, is_quiet = Study.arrivals - Study.prepared, is_due(Study.last_arrival + quiet, now, quiet)
    overdue = (Study.turn == FRESH) & is_due(Study.waiting_since + longest, now, longest)
    is_old = func.coalesce(Study.date < str(date.fromtimestamp(now - DAY)), False)
    facts = Study.id, Study.uid, Study.turn, Study.arrivals, Study.last_arrival, Study.waiting_since
    return (
        select(*facts, left.label("left"), is_quiet.label("is_quiet"), overdue.label("overdue"))
        .filter_by(waiting=True, set_aside=False)
        .where(is_due(Study.retry_at, now, max(quiet, LONGEST_WAIT_SECONDS)))
        .where(Study.arrivals > LONG_REPORT_IMAGES if moment.duty is Duty.LONG_REPORTS else true())
        .order_by(Study.turn, *([is_old] if recent_first else []), left > _LARGE_FILES, ~(is_quiet | overdue))
        .order_by(Study.waiting_since, Study.id)
    )
