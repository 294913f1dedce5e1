"""The grader's list as one person works through it: open cases, blind readings, and differences to settle."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from sqlalchemy import ColumnElement, Select, false, func, select
from sqlalchemy.orm import Session

from amdnode.config.console import Graders
from amdnode.node.ledger.schema.review import ARBITRATION, SECOND, Event, Grade
from amdnode.node.ledger.schema.studies import Study
from amdnode.node.review import worklist
from amdnode.node.review.blinding import VIEWED, VIEWED_BLIND

Queue: TypeAlias = Literal["referrals", "urgent", "review", "routine", "blind", "arbitration", "waiting"]
_IN_HAND_SECONDS = 300


@dataclass(frozen=True)
class Queues:
    session: Session
    settings: Graders
    now: float
    who: str
    graders: list[str]

    def counts(self) -> dict[Queue, int]:
        return {name: sum(self._counts(name).values()) for name in get_args(Queue)}

    def page(self, name: Queue, skip: int, most: int) -> list[int]:
        """Study IDs: by priority, then oldest first."""
        found: list[int] = []
        for priority, count in self._counts(name).items():
            if skip < count:
                found += self.session.scalars(self._ordered(name, priority).offset(skip).limit(most - len(found)))
            skip = max(skip - count, 0)
        return found

    def next_case(self, name: Queue, after: str | None = None) -> str | None:
        """The first one's UID, passing over the study just left and those that others have open."""
        taken = {after, *self.in_hand()}
        for priority in worklist.ORDER:
            uids = self._ordered(name, priority).with_only_columns(Study.uid).limit(len(taken) + 1)
            if free := [uid for uid in self.session.scalars(uids) if uid not in taken]:
                return free[0]
        return None

    def in_hand(self) -> dict[str | None, str]:
        """The study that each other person opened last, if that was lately, with that person's name."""
        lately = select(Event).where(Event.time > self.now - _IN_HAND_SECONDS).order_by(Event.time)
        views = [one for one in self.session.scalars(lately) if one.action in (VIEWED, VIEWED_BLIND, "signed")]
        latest = {one.who: one for one in views if one.who != self.who}
        return {one.study_uid: who for who, one in latest.items() if one.action != "signed"}

    def _counts(self, name: Queue) -> dict[str, int]:
        return {
            priority: self.session.scalar(select(func.count(Study.id)).where(*self._members(name, priority))) or 0
            for priority in worklist.ORDER
        }

    def _ordered(self, name: Queue, priority: str) -> Select[tuple[int]]:
        return select(Study.id).where(*self._members(name, priority)).order_by(Study.listed_at, Study.id)

    def _members(self, name: Queue, priority: str) -> list[ColumnElement[bool]]:
        begun = select(Grade.study_id).where(Grade.awaits.in_((SECOND, ARBITRATION)))
        own = select(Grade.study_id).filter_by(grader=self.who, outdated=False).where(Grade.study_id.in_(begun))
        second = Study.id.in_(begun.filter_by(awaits=SECOND)) & Study.id.not_in(own)
        disputed: ColumnElement[bool] = Study.id.in_(begun.filter_by(awaits=ARBITRATION))
        if len(self.graders) > 2:
            disputed &= Study.id.not_in(own)
        is_sample = priority == worklist.QUALITY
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
