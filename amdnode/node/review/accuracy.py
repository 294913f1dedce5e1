"""The node's sensitivity and specificity for referral, against the final grades of the site's own graders.

Graders see nearly every study that the node refers, but only a sample of those that it clears. Counting the graded
studies alone would flatter the sensitivity, so each of the two groups is weighted up to its full size.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date

from sqlalchemy import select
from sqlalchemy.orm import Session

from amdnode.node.ledger.schema.review import Case, GivenGrade
from amdnode.node.review.days import Days

# Two intervals of 97.5% hold together at least 95% of the time.
_EACH_CONFIDENCE = 0.975


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


@dataclass
class Group:
    """The studies that the node referred, or those that it cleared."""

    studies: int = 0
    graded: int = 0
    positive: int = 0  # referred by the final grade

    def positives(self) -> Interval:
        """How many of all its studies a grader would refer, with a Clopper-Pearson interval."""
        from scipy.stats import binomtest  # slow to import, and needed by this page alone

        if not self.studies:
            return Interval(0, 0, 0)
        test = binomtest(self.positive, self.graded)
        shares = (test.statistic, *test.proportion_ci(_EACH_CONFIDENCE, "exact"))
        return Interval(*(float(share) * self.studies for share in shares))


@dataclass
class Accuracy:
    referred: Group = field(default_factory=Group)
    cleared: Group = field(default_factory=Group)  # of these, only the quality sample counts as graded
    blind: int = 0  # graded studies that at least one person graded blind
    unsampled: int = 0  # cleared studies that someone chose to grade; they are no fair sample, and are left out
    unsampled_positive: int = 0

    @property
    def sensitivity(self) -> Interval | None:
        return _share(self.referred.positives(), self.cleared.positives()) if self._is_known else None

    @property
    def specificity(self) -> Interval | None:
        return _share(_negatives(self.cleared), _negatives(self.referred)) if self._is_known else None

    @property
    def _is_known(self) -> bool:
        return all(group.graded or not group.studies for group in (self.referred, self.cleared))

    def add(self, node_referral: str, final_referral: str | None, *, sampled: bool, blind: bool) -> None:
        group = self.cleared if node_referral == "none" else self.referred
        group.studies += 1
        if final_referral is None:
            return
        if group is self.cleared and not sampled:
            self.unsampled += 1
            self.unsampled_positive += final_referral != "none"
            return
        group.graded += 1
        group.positive += final_referral != "none"
        self.blind += blind


@dataclass(frozen=True)
class Breakdown:
    overall: Accuracy
    by_month: dict[str, Accuracy]
    by_device: dict[str, Accuracy]
    missed: list[int]  # the studies that the node cleared and a grader referred


def accuracy(session: Session, days: Days, device: str | None = None) -> Breakdown:
    in_range = (Case.created >= days.start, Case.created < days.end)
    given = select(
        GivenGrade.study_id, GivenGrade.node_referral, GivenGrade.referral, GivenGrade.final, GivenGrade.blind
    )
    given = given.join(Case, Case.study_id == GivenGrade.study_id).where(*in_range, ~GivenGrade.outdated)
    # The node is judged by what it said before anyone had graded the study.
    said: dict[int, str] = {}
    finals: dict[int, str] = {}
    blind: set[int] = set()
    for grade in session.execute(given.order_by(GivenGrade.version)):
        said.setdefault(grade.study_id, grade.node_referral)
        if grade.final:
            finals[grade.study_id] = grade.referral
        if grade.blind:
            blind.add(grade.study_id)

    found = Breakdown(Accuracy(), defaultdict(Accuracy), defaultdict(Accuracy), [])
    query = select(Case.study_id, Case.created, Case.referral, Case.devices, Case.sampled).where(*in_range)
    for study_id, created, referral, devices, sampled in session.execute(query):
        automatic, final = said.get(study_id, referral), finals.get(study_id)
        tables = [found.by_device[name] for name in devices or [""]]
        if device is None or device in (devices or [""]):
            tables += [found.overall, found.by_month[f"{date.fromtimestamp(created):%Y-%m}"]]
            if automatic == "none" and final not in (None, "none"):
                found.missed.append(study_id)
        for table in tables:
            table.add(automatic, final, sampled=sampled, blind=study_id in blind)
    return found


def _negatives(group: Group) -> Interval:
    positives = group.positives()
    return Interval(*(group.studies - count for count in (positives.value, positives.high, positives.low)))


def _share(right: Interval, wrong: Interval) -> Interval | None:
    """right / (right + wrong), with the widest interval that their own intervals allow."""
    if not right.value + wrong.value:
        return None
    pairs = ((right.value, wrong.value), (right.low, wrong.high), (right.high, wrong.low))
    return Interval(*(one / (one + other) for one, other in pairs))
