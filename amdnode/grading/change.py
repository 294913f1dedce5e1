"""Sets an eye against its earlier studies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime

from amdnode.domain.evidence import Call
from amdnode.domain.images import Laterality
from amdnode.domain.referral import Reason
from amdnode.domain.results import Course
from amdnode.domain.visits import MEASURES, EyeRecord, Technique, Visit
from amdnode.grading.eyes import Eye
from amdnode.grading.protocol import Protocol

_STAGED = ("amd", "retinopathy", "maculopathy")
_FLUID = tuple(name for name in MEASURES if "fluid" in name)
_THICKNESS = ("central_thickness_um", "centre_point_um")
# What treatment should keep down, beside the fluid.
_ACTIVITY = ("lesion_area_mm2", *(name for name in MEASURES if "detachment" in name))
_DAYS_A_YEAR = 365.25
_SHORTEST_RATE_DAYS = 30


@dataclass(frozen=True)
class Earlier:
    visit: Visit
    record: EyeRecord
    unlike: str | None  # why it is shown but not compared


@dataclass(frozen=True)
class Difference:
    measure: str
    before: float
    now: float
    per_year: float | None  # None if the two studies are too close in time
    beyond_repeatability: bool
    limit: float | None = None  # None if the measurement's repeatability is not known

    @property
    def rose(self) -> bool:
        return self.beyond_repeatability and self.now > self.before


@dataclass(frozen=True)
class StageChange:
    scale: str
    before: str
    now: str
    worse: bool  # and clearly so
    since: date
    signed: bool  # the earlier grade is a person's


@dataclass(frozen=True)
class Trend:
    """One eye over time, by one technique. Changes are from the latest earlier study that is alike."""

    technique: Technique
    taken: datetime
    record: EyeRecord
    earlier: tuple[Earlier, ...]
    since: Earlier | None = None
    differences: tuple[Difference, ...] = ()
    stages: tuple[StageChange, ...] = ()
    new_fluid: bool = False

    @property
    def course(self) -> Course | None:
        """Of the fluid on OCT: by its volumes or, without those, by the thickness. None if that cannot be said."""
        if not self.since or self.technique == "photograph":
            return None
        now, before = self.record.fluid, self.since.record.fluid
        if now is False:
            return "drier" if before else None
        volumes = [one for one in self.differences if one.measure in _FLUID]
        thicknesses = [one for one in self.differences if one.measure in _THICKNESS]
        telling = (volumes or thicknesses) if now else volumes + thicknesses
        if self.new_fluid or any(one.rose for one in telling):
            return "wetter"
        if not (now and before and telling):
            return None
        return "drier" if any(one.beyond_repeatability for one in telling) else "the same"

    @property
    def is_worse(self) -> bool:
        active = any(one.rose for one in self.differences if one.measure in _ACTIVITY)
        return active or self.course == "wetter" or any(stage.worse for stage in self.stages)


def follow(eye: Eye, visit: Visit, priors: Sequence[Visit], protocol: Protocol) -> tuple[Eye, list[Trend]]:
    """The eye with its referral raised by any worsening, and its trends. `priors` are oldest first."""
    trends = [
        trend
        for record in visit.records
        if eye.laterality and record.laterality == eye.laterality and (trend := _trend(record, visit, priors, protocol))
    ]
    return eye.with_reasons(reason for trend in trends for reason in _worsening(eye, trend, protocol)), trends


def _worsening(eye: Eye, trend: Trend, protocol: Protocol) -> Iterator[Reason]:
    rule = protocol.change
    for stage in trend.stages:
        if stage.worse:
            text = f"{protocol.scales[stage.scale].title} rose from {stage.before} to {stage.now} since {stage.since}"
            yield Reason(text, rule.worse_referral)
    if trend.course != "wetter" or not trend.since:
        return
    since = f"since {trend.since.visit.taken:%Y-%m-%d}"
    none, amd, score = protocol.scales["amd"].grades[0].grade, eye.verdicts.get("amd"), eye.scores.get("amd")
    had_amd = any(one.record.grades.get("amd", none) != none for one in trend.earlier)
    has_amd = had_amd or (amd and amd.seen) or (score and score.stated is Call.PRESENT)
    if not trend.new_fluid:
        yield Reason(f"wetter {since}", rule.worse_referral)
    elif has_amd:
        yield Reason(f"new fluid {since}, in an eye with AMD", rule.new_fluid_with_amd_referral)
    else:
        yield Reason(f"new fluid {since}", rule.worse_referral)


def _trend(record: EyeRecord, now: Visit, priors: Sequence[Visit], protocol: Protocol) -> Trend | None:
    """An earlier study by another technique is shown too, unless it belongs to another of today's records."""
    taken, others = now.taken, {one.subject[:2] for one in now.records} - {record.subject[:2]}
    earlier = tuple(
        Earlier(visit, _as_signed(old, visit), _unlike(record, old))
        for visit in priors
        for old in visit.records
        if old.laterality == record.laterality and (old.grades or old.values) and old.subject[:2] not in others
    )
    since = next((one for one in reversed(earlier) if not one.unlike), None)
    stages = tuple(_stages(record, since, priors, protocol))
    if not since:
        return Trend(record.technique, taken, record, earlier, stages=stages) if earlier or stages else None
    days = (taken - since.visit.taken).total_seconds() / 86400
    differences = []
    for name, value in record.values.items():
        if (before := since.record.values.get(name)) is not None:
            limit = known.limit(before, value) if (known := protocol.change.repeatability.get(name)) else None
            per_year = (value - before) * _DAYS_A_YEAR / days if days >= _SHORTEST_RATE_DAYS else None
            beyond = limit is not None and abs(value - before) > limit
            differences.append(Difference(name, before, value, per_year, beyond, limit))
    new_fluid = record.fluid is True and since.record.fluid is False
    return Trend(record.technique, taken, record, earlier, since, tuple(differences), stages, new_fluid)


def _unlike(record: EyeRecord, old: EyeRecord) -> str | None:
    return record.unlike(old) if old.technique == record.technique else f"taken as {old.technique}"


def _signed_grades(visit: Visit, laterality: Laterality | None) -> dict[str, str]:
    eye = visit.signed.eye(laterality) if visit.signed else None
    return {name: grade for name, grade in eye.grades.items() if grade} if eye else {}


def _as_signed(record: EyeRecord, visit: Visit) -> EyeRecord:
    return record.model_copy(update={"grades": record.grades | _signed_grades(visit, record.laterality)})


def _stages(
    now: EyeRecord, since: Earlier | None, priors: Sequence[Visit], protocol: Protocol
) -> Iterator[StageChange]:
    """Against the latest grade that can be trusted: a person's, from any device, or an alike study's."""
    for name in (name for name in _STAGED if name in now.grades):
        ranks = [grade.grade for grade in protocol.scales[name].grades]
        for visit in reversed(priors):
            before = signed = _signed_grades(visit, now.laterality).get(name)
            if not signed and since and since.visit is visit and since.record.protocol == now.protocol:
                before = since.record.grades.get(name)
            if before in ranks:
                rose = ranks.index(now.grades[name]) > ranks.index(before)
                clear = now.confidence.get(name, 0) >= protocol.change.least_confidence
                yield StageChange(name, before, now.grades[name], rose and clear, visit.taken.date(), bool(signed))
                break
