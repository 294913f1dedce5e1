"""How much the node has done, and how quickly, by day and by device."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date
from statistics import median

from sqlalchemy import select
from sqlalchemy.orm import Session

from amdnode.config.console import Graders
from amdnode.node.ledger.schema.review import Case
from amdnode.node.ledger.schema.studies import Study
from amdnode.node.review import worklist
from amdnode.node.review.days import Days


@dataclass
class Totals:
    referrals: Counter[str] = field(default_factory=Counter)
    ungradable: int = 0  # studies with an image that went without a grade
    overdue: int = 0
    seconds: list[float] = field(default_factory=list)  # from the last image to the first result

    @property
    def studies(self) -> int:
        return self.referrals.total()

    @property
    def median_seconds(self) -> float | None:
        return median(self.seconds) if self.seconds else None

    def add(self, referral: str, seconds: float | None, *, ungradable: bool, overdue: bool) -> None:
        self.referrals[referral] += 1
        self.ungradable += ungradable
        self.overdue += overdue
        if seconds is not None:
            self.seconds.append(seconds)


@dataclass(frozen=True)
class Figures:
    overall: Totals
    by_day: dict[date, Totals]
    by_device: dict[str, Totals]  # a study counts under each device that took one of its images


def figures(session: Session, days: Days, settings: Graders, now: float, device: str | None = None) -> Figures:
    """A study counts on the day of its first result, with the referral of its latest."""
    found = Figures(Totals(), defaultdict(Totals), defaultdict(Totals))
    overdue = set(session.scalars(select(Study.id).where(worklist.is_overdue(settings, now))))
    query = select(Case.study_id, Case.created, Case.seconds, Case.referral, Case.devices)
    for study_id, created, seconds, referral, devices in session.execute(
        query.where(Case.created >= days.start, Case.created < days.end)
    ):
        devices = devices or {"": True}  # none of its images could be read
        for name, ungradable in devices.items():
            found.by_device[name].add(referral, seconds, ungradable=ungradable, overdue=study_id in overdue)
        if device is None or device in devices:
            ungradable = any(devices.values()) if device is None else devices[device]
            for totals in (found.overall, found.by_day[date.fromtimestamp(created)]):
                totals.add(referral, seconds, ungradable=ungradable, overdue=study_id in overdue)
    return found
