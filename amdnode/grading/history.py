"""What an eye's past means for its referral, whatever devices, models and techniques saw it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from amdnode.domain.images import Laterality
from amdnode.domain.referral import Reason, Referral
from amdnode.domain.visits import Visit
from amdnode.grading.change import Trend
from amdnode.grading.eyes import Eye
from amdnode.grading.protocol import Grade, Protocol, Scale
from amdnode.grading.signed import signed_grade


@dataclass(frozen=True)
class _Past:
    """One scale's finding at an earlier visit."""

    taken: datetime
    laterality: Laterality | None
    name: str
    scale: Scale
    grade: Grade | None
    urgent: bool


def remember(eye: Eye, visits: Sequence[Visit], protocol: Protocol) -> Eye:
    """An eye that once had a lasting grade is never cleared. An eye of unknown side may be either."""
    if eye.referral:
        return eye
    if eye.clinical and eye.clinical.under_treatment:
        return eye.with_reasons([Reason("this eye is under treatment", protocol.change.treated_referral)])
    for past in _past(visits, protocol):
        same_eye = past.laterality == eye.laterality or None in (past.laterality, eye.laterality)
        if same_eye and past.grade and past.grade.grade in protocol.change.lasting.get(past.name, ()):
            which = "this eye" if past.laterality and eye.laterality else "an eye that may be this one"
            text = f'{which} was graded "{past.grade.meaning}" on {past.taken:%Y-%m-%d}, and needs follow-up'
            return eye.with_reasons([Reason(text, protocol.review_referral)])
    return eye


def allow_for_treatment(eye: Eye, trends: Sequence[Trend], visits: Sequence[Visit], protocol: Protocol) -> Eye:
    """A treated eye is not urgent for a disease that it already had, once a comparison shows that it is no worse."""
    urgent = {name: verdict for name, verdict in eye.verdicts.items() if verdict.supported is Referral.URGENT}
    if not (eye.clinical and eye.clinical.under_treatment and urgent):
        return eye
    known = {past.scale.sign for past in _past(visits, protocol) if past.urgent and past.laterality == eye.laterality}
    if any(trend.is_worse for trend in trends):
        return eye.with_reasons([Reason("under treatment, and worse", Referral.URGENT)])
    if not {protocol.scales[name].sign for name in urgent} <= known or not _shown_no_worse(trends):
        text = "under treatment, but no earlier study shows that it is no worse"
        return eye.with_reasons([Reason(text, Referral.URGENT)])
    treated = protocol.change.treated_referral
    own = {reason for verdict in urgent.values() for reason in verdict.unstated}
    reasons = tuple(replace(one, referral=min(one.referral, treated)) if one in own else one for one in eye.reasons)
    verdicts = eye.verdicts | {name: replace(verdict, supported=treated) for name, verdict in urgent.items()}
    return replace(eye, verdicts=verdicts, reasons=reasons).with_reasons([Reason("under treatment, no worse", treated)])


def _shown_no_worse(trends: Sequence[Trend]) -> bool:
    """Where there is a scan, it must have been compared: a photograph does not show fluid."""
    scans = [trend for trend in trends if trend.technique != "photograph"]
    if scans:
        return any(trend.since and (trend.differences or trend.record.fluid is False) for trend in scans)
    return any(trend.since and trend.differences for trend in trends)


def _past(visits: Sequence[Visit], protocol: Protocol) -> Iterator[_Past]:
    """Latest first. Where a person graded a disease, the models' grades of it no longer count."""
    for visit in sorted(visits, key=lambda visit: visit.taken, reverse=True):
        overruled = set()
        for signed in visit.signed.eyes if visit.signed else ():
            for name, scale in protocol.scales.items():
                if grade := signed_grade(scale, signed.grades.get(name) or "", atrophic=signed.atrophic):
                    overruled.add((signed.laterality, scale.sign))
                    yield _Past(visit.taken, signed.laterality, name, scale, grade, grade.referral is Referral.URGENT)
        for record in visit.records:
            grades = record.grades | (record.withheld or {})
            for name, scale in protocol.scales.items():
                if (record.laterality, scale.sign) not in overruled:
                    atrophic = record.urgent is not None and name not in record.urgent
                    grade = signed_grade(scale, grades.get(name, ""), atrophic=atrophic)
                    urgent = name in (record.urgent or ()) or bool(grade and grade.referral is Referral.URGENT)
                    yield _Past(visit.taken, record.laterality, name, scale, grade, urgent)
