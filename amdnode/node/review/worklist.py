"""The grader's list: what needs a person, most pressing first."""

import secrets
from typing import Any

from sqlalchemy import ColumnElement, func, or_, select
from sqlalchemy.orm import Session, selectinload

from amdnode.config.console import Graders
from amdnode.node.ledger.database import Ledger, timestamp
from amdnode.node.ledger.schema.studies import Study
from amdnode.support.errors import UserError

URGENT, REVIEW, ROUTINE, QUALITY = ORDER = ("urgent", "review", "routine", "quality assurance")
IDENTIFYING = ("patient_id", "patient_name", "accession", "study_date")
COLUMNS = ("priority", "study", "listed", *IDENTIFYING, "reasons")
_DAY = 86400


def enter(study: Study, referral: str, settings: Graders, now: float) -> None:
    """After a new revision. An urgent case that no one has acknowledged stays, whatever later revisions say."""
    if study.listed == URGENT:
        return
    if referral != "none":
        study.listed_at = study.listed_at if study.listed == referral else now
        study.listed = referral
    elif study.listed != QUALITY:
        # A negative study is drawn once, so that revisions do not raise its chance.
        first = sum(revision.summary.referral == "none" for revision in study.revisions) == 1
        drawn = first and 100 * secrets.SystemRandom().random() < settings.quality_percent
        study.listed, study.listed_at = QUALITY if drawn else None, now


def counts(session: Session, settings: Graders, now: float) -> dict[str, int]:
    query = select(Study.listed, func.count()).where(_current(settings, now)).group_by(Study.listed)
    return dict.fromkeys(ORDER, 0) | {str(name): count for name, count in session.execute(query)}


def oldest_urgent(session: Session) -> float | None:
    return session.scalar(select(func.min(Study.listed_at)).filter_by(listed=URGENT))


def entries(ledger: Ledger, settings: Graders, most: int | None = None) -> list[dict[str, Any]]:
    """Oldest first within each priority. `most` never cuts an urgent case off."""
    rows: list[dict[str, Any]] = []
    with ledger.reading() as session:
        for priority in ORDER:
            query = select(Study).filter_by(listed=priority).where(_current(settings, ledger.clock()))
            query = query.order_by(Study.listed_at).limit(None if priority == URGENT else most)
            rows += map(_row, session.scalars(query.options(selectinload(Study.revisions))))
    return rows


def acknowledge(ledger: Ledger, study_uid: str, who: str) -> None:
    with ledger.writing() as session:
        study = session.scalar(select(Study).filter_by(uid=study_uid))
        if not study or not study.listed:
            raise UserError(f"Study {study_uid} is not on the grader's list. `amdnode status` shows what is.")
        study.listed = None
        session.add(ledger.event("acknowledged", who, study_uid))


def _current(settings: Graders, now: float) -> ColumnElement[bool]:
    """A referral never expires. Only the quality sample does, since the node found nothing in it."""
    recent = Study.listed_at > now - settings.list_days * _DAY
    return Study.listed.in_(ORDER) & or_(Study.listed != QUALITY, recent)


def _row(study: Study) -> dict[str, Any]:
    identity = (study.patient_id, study.patient_name, study.accession, study.date)
    values = (study.listed, study.uid, timestamp(study.listed_at), *identity, "; ".join(_reasons(study)))
    return dict(zip(COLUMNS, values, strict=True))


def _reasons(study: Study) -> list[str]:
    reasons = ["the study could not be analysed, and needs a person's reading"] if study.set_aside else []
    matching = [one for one in study.revisions if one.summary.referral == study.listed]
    for revision in matching[-1:]:
        if revision is not study.revisions[-1]:
            reasons.append(f"in revision {revision.number}, since replaced")
        for eye in (eye for eye in revision.summary.eyes if eye.referral == study.listed):
            scales = eye.scales
            found = [f"{name} {scale.grade}" for name, scale in scales.items() if scale.grade and scale.rule]
            found += [reason for scale in scales.values() for reason in scale.abstain] + eye.review_reasons
            reasons.append(f"{eye.laterality or '?'}: {', '.join(dict.fromkeys(found))}")
    if study.listed == QUALITY:
        return ["drawn at random from the studies with no referral"]
    if study.backfill and not study.revisions:
        reasons.append("pulled from the archive, and the patient's latest study")
    return reasons
