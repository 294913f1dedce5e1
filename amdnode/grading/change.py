"""Sets an eye against its earlier studies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from amdnode.domain.visits import Record, Technique, Visit
from amdnode.grading.eyes import Eye
from amdnode.grading.protocol import Protocol

_STAGED = ("amd", "retinopathy", "maculopathy")
_DAYS_A_YEAR = 365.25
_SHORTEST_RATE_DAYS = 30


@dataclass(frozen=True)
class Earlier:
    visit: Visit
    record: Record
    unlike: str | None  # why it is shown but not compared


@dataclass(frozen=True)
class Difference:
    measure: str
    before: float
    now: float
    per_year: float | None  # None if the two studies are too close in time
    beyond_repeatability: bool


@dataclass(frozen=True)
class StageChange:
    scale: str
    before: str
    now: str
    worse: bool  # and clearly so


@dataclass(frozen=True)
class Trend:
    """One eye over time, by one technique. Changes are from the latest earlier study that is alike."""

    technique: Technique
    taken: datetime
    record: Record
    earlier: tuple[Earlier, ...]
    since: Earlier | None = None
    differences: tuple[Difference, ...] = ()
    stages: tuple[StageChange, ...] = ()
    new_fluid: bool = False


def follow(eye: Eye, visit: Visit, priors: Sequence[Visit], protocol: Protocol) -> tuple[Eye, list[Trend]]:
    """The eye with its referral raised by any worsening, and its trends. `priors` are oldest first."""
    trends = [
        trend
        for record in visit.records
        if record.laterality == eye.laterality and (trend := _trend(record, visit, priors, protocol))
    ]
    referral, concerns = eye.referral, list(eye.concerns)
    for trend in trends:
        since = f"since {trend.since.visit.taken:%Y-%m-%d}" if trend.since else ""
        for stage in (stage for stage in trend.stages if stage.worse):
            referral = max(referral, protocol.change.worse_referral)
            concerns.append(f"{protocol.scales[stage.scale].title} rose from {stage.before} to {stage.now} {since}")
        if trend.new_fluid and trend.since:
            none = protocol.scales["amd"].grades[0].grade
            has_amd = eye.verdicts["amd"].supported or trend.since.record.grades.get("amd", none) != none
            rule = protocol.change
            referral = max(referral, rule.new_fluid_with_amd_referral if has_amd else rule.worse_referral)
            concerns.append(f"new fluid {since}" + (", in an eye with AMD" if has_amd else ""))
    return replace(eye, referral=referral, concerns=tuple(dict.fromkeys(concerns))), trends


def _trend(record: Record, now: Visit, priors: Sequence[Visit], protocol: Protocol) -> Trend | None:
    """An earlier study by another technique is shown too, unless it belongs to another of today's records."""
    taken, others = now.taken, {one.subject[:2] for one in now.records} - {record.subject[:2]}
    earlier = tuple(
        Earlier(visit, old, record.unlike(old) if old.technique == record.technique else f"taken as {old.technique}")
        for visit in priors
        for old in visit.records
        if old.laterality == record.laterality and (old.grades or old.values) and old.subject[:2] not in others
    )
    alike = [one for one in earlier if not one.unlike]
    if not alike:
        return Trend(record.technique, taken, record, earlier) if earlier else None
    since = alike[-1]
    days = (taken - since.visit.taken).total_seconds() / 86400
    differences = tuple(
        Difference(
            name,
            before,
            value,
            (value - before) * _DAYS_A_YEAR / days if days >= _SHORTEST_RATE_DAYS else None,
            protocol.change.repeatability[name].is_exceeded(before, value),
        )
        for name, value in record.values.items()
        if (before := since.record.values.get(name)) is not None
    )
    stages = tuple(_stages(since.record, record, protocol))
    new_fluid = record.fluid is True and since.record.fluid is False
    return Trend(record.technique, taken, record, earlier, since, differences, stages, new_fluid)


def _stages(before: Record, now: Record, protocol: Protocol) -> Iterator[StageChange]:
    for name in _STAGED:
        if before.protocol == now.protocol and name in before.grades and name in now.grades:
            ranks = [grade.grade for grade in protocol.scales[name].grades]
            rose = ranks.index(now.grades[name]) > ranks.index(before.grades[name])
            clear = now.confidence.get(name, 0) >= protocol.change.least_confidence
            yield StageChange(name, before.grades[name], now.grades[name], rose and clear)
