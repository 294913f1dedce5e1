"""Keeps each study's comparison true to the patient's history, in whatever order the studies arrive."""

import hashlib
from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from amdnode.domain.visits import Visit
from amdnode.node.ledger.schema.studies import REVISIT, Study
from amdnode.workers.local import Product


def known_visits(session: Session, patient_ids: Collection[str | None]) -> tuple[Visit, ...]:
    return tuple(Visit.model_validate(study.visit) for study in _studies(session, patient_ids))


def comparison_digest(visit: Visit | None, visits: tuple[Visit, ...]) -> str | None:
    earlier = visit.earlier_among(visits) if visit else ()
    return hashlib.sha256("".join(one.model_dump_json() for one in earlier).encode()).hexdigest() if earlier else None


def is_latest_and_urgent(product: Product, visits: tuple[Visit, ...]) -> bool:
    """Whether the study is urgent for an eye that no later visit of the patient shows."""
    visit, shown_later = product.visit, set[str | None]()
    for other in visits:
        if visit and visit.patient.is_identified and other.patient == visit.patient and other.taken > visit.taken:
            shown_later |= {None, *(record.laterality for record in other.records if record.grades)}
    urgent = {eye.laterality for eye in product.summary.eyes if eye.referral == "urgent"} or {None}
    return product.summary.referral == "urgent" and bool(urgent - shown_later)


def keep(study: Study, visit: Visit | None) -> None:
    """What was measured on images since purged stays beside what the new ones add, and so does a signed grade."""
    earlier = Visit.model_validate(study.visit) if study.visit else None
    if earlier and any(instance.digest and not instance.file for instance in study.instances):
        if not visit:
            return
        if visit.patient == earlier.patient:
            records = {record.subject: record for record in (*earlier.records, *visit.records)}
            visit = visit.model_copy(update={"records": tuple(records.values())})
    if earlier and visit and visit.patient == earlier.patient:
        visit = visit.model_copy(update={"signed": earlier.signed})
    study.visit = visit.model_dump(mode="json") if visit else None
    study.patient_id = visit.patient.id if visit else study.patient_id


def revisit_outdated(session: Session, patient_ids: Collection[str | None], at: float, *, shadow: bool) -> None:
    """Queue the reported studies whose earlier studies have changed since, while their images are still here."""
    visits = known_visits(session, patient_ids)
    for study in _studies(session, patient_ids):
        reported = study.on_disk and study.revisions and study.revisions[-1].shadow == shadow
        if not reported or study.backfill or study.set_aside or (study.waiting and study.turn != REVISIT):
            continue
        if comparison_digest(Visit.model_validate(study.visit), visits) != study.compared:
            study.analyse_again(at)
            study.retry_at = at


def _studies(session: Session, patient_ids: Collection[str | None]) -> list[Study]:
    query = select(Study).where(Study.patient_id.in_(list(filter(None, patient_ids))), Study.visit.is_not(None))
    return list(session.scalars(query))
