"""The grader's list as one person works through it: open cases, blind readings, and differences to settle."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from sqlalchemy import ColumnElement, Select, false, func, select
from sqlalchemy.orm import Session

from amdnode.config.console import Graders
from amdnode.node.ledger.schema.review import ARBITRATION, SECOND, Event, GivenGrade
from amdnode.node.ledger.schema.studies import Study
from amdnode.node.review import worklist
from amdnode.node.review.blinding import VIEWED, VIEWED_BLIND

type Queue = Literal["referrals", "urgent", "review", "routine", "blind", "arbitration", "waiting"]
_IN_HAND_SECONDS = 300


@dataclass(frozen=True)
class Queues:
    session: Session
    settings: Graders
    now: float
    who: str
    graders: list[str]
    _counted: dict[tuple[Queue, str], int] = field(default_factory=dict)

    def counts(self) -> dict[Queue, int]:
        return {name: sum(self._counts(name).values()) for name in get_args(Queue.__value__)}

    def urgent_with_others(self) -> int:
        """Urgent cases that have a first grade, and so are in neither of the queues of referrals."""
        listed = self.session.scalar(select(func.count(Study.id)).filter_by(listed=worklist.URGENT)) or 0
        return listed - self._counts("urgent")[worklist.URGENT]

    def newest(self) -> float:
        """When the latest referral was listed."""
        latest = (select(func.max(Study.listed_at)).filter_by(listed=name) for name in worklist.ORDER[:-1])
        return max(self.session.scalar(query) or 0 for query in latest)

    def last_done(self) -> Study | None:
        """The study that this person signed or acknowledged a moment ago."""
        done = [one for one in self._lately() if one.who == self.who and one.action in ("signed", "acknowledged")]
        return self.session.scalar(select(Study).filter_by(uid=done[-1].study_uid)) if done else None

    def page(self, name: Queue, skip: int, most: int) -> list[int]:
        """Study IDs: by priority, then oldest first."""
        found: list[int] = []
        for priority, count in self._counts(name).items():
            if skip < count:
                found += self.session.scalars(self._ordered(name, priority).offset(skip).limit(most - len(found)))
            skip = max(skip - count, 0)
        return found

    def next_case(self, name: Queue, after: str | None = None) -> str | None:
        """The first one's UID, passing over those that others have open, and that this person has just left open.

        Once all have been passed over, it starts again.
        """
        others = {after, *self.in_hand()}
        skipped = {one.study_uid for one in self._lately() if one.who == self.who} if after else set()
        return self._first_but(name, others | skipped) or self._first_but(name, others)

    def _first_but(self, name: Queue, taken: set[str | None]) -> str | None:
        for priority in worklist.ORDER:
            uids = self._ordered(name, priority).with_only_columns(Study.uid).limit(len(taken) + 1)
            if free := [uid for uid in self.session.scalars(uids) if uid not in taken]:
                return free[0]
        return None

    def in_hand(self) -> dict[str | None, str]:
        """The study that each other person opened last, if that was lately, with that person's name."""
        latest = {one.who: one for one in self._lately() if one.who != self.who}
        return {one.study_uid: who for who, one in latest.items() if one.action in (VIEWED, VIEWED_BLIND)}

    def _lately(self) -> list[Event]:
        # Adding nothing to the action keeps SQLite on the index of times.
        by_people = (Event.action + "").in_((VIEWED, VIEWED_BLIND, "signed", "acknowledged"))
        query = select(Event).where(Event.time > self.now - _IN_HAND_SECONDS, by_people)
        return list(self.session.scalars(query.order_by(Event.time, Event.id)))

    def _counts(self, name: Queue) -> dict[str, int]:
        return {priority: self._count(name, priority) for priority in worklist.ORDER}

    def _count(self, name: Queue, priority: str) -> int:
        if name == priority:
            name = "referrals"  # the same studies, which are many, so they are counted once
        if (name, priority) not in self._counted:
            query = select(func.count(Study.id)).where(*self._members(name, priority))
            self._counted[name, priority] = self.session.scalar(query) or 0
        return self._counted[name, priority]

    def _ordered(self, name: Queue, priority: str) -> Select[int]:
        return select(Study.id).where(*self._members(name, priority)).order_by(Study.listed_at, Study.id)

    def _members(self, name: Queue, priority: str) -> list[ColumnElement[bool]]:
        begun = select(GivenGrade.study_id).where(GivenGrade.awaits.in_((SECOND, ARBITRATION)))
        own = (
            select(GivenGrade.study_id).filter_by(grader=self.who, outdated=False).where(GivenGrade.study_id.in_(begun))
        )
        second = Study.id.in_(begun.filter_by(awaits=SECOND)) & Study.id.not_in(own)
        disputed: ColumnElement[bool] = Study.id.in_(begun.filter_by(awaits=ARBITRATION))
        if len(self.graders) > 2:
            disputed &= Study.id.not_in(own)
        is_sample = priority == worklist.QUALITY
        member: ColumnElement[bool]
        if name == "blind":
            member = second | Study.id.not_in(begun) if is_sample else second
        elif name == "arbitration":
            member = disputed
        elif name == "waiting":
            member = Study.id.in_(own) & ~disputed
        elif name in ("referrals", priority) and not is_sample:
            member = Study.id.not_in(begun)
        else:
            member = false()
        return [Study.listed == priority, worklist.is_listed(self.settings, self.now), member]
