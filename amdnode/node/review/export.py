"""Every study's latest result as a table: a row an eye, with the patient and any signed grade."""

from collections.abc import Iterable, Iterator

from sqlalchemy import func, select
from sqlalchemy.orm import selectinload

from amdnode.node.ledger.database import Ledger, timestamp
from amdnode.node.ledger.schema.review import Case
from amdnode.node.ledger.schema.studies import Study
from amdnode.node.review import grades, search
from amdnode.node.review.days import Days
from amdnode.report import table

_STUDY = ("patient_id", "patient_name", "accession", "study_date", "result_time", "revision", "state", "sampled")
_BATCH = 500


def columns(scales: Iterable[str]) -> tuple[str, ...]:
    signed = ("by", "time", "referral", *(f"{scale}_grade" for scale in scales), "atrophic", "comment")
    return (*_STUDY, *table.columns(scales), *(f"signed_{name}" for name in signed))


def results(ledger: Ledger, days: Days) -> Iterator[table.Row]:
    """By study date; a study with none counts on the day of its first result. It is read in batches."""
    day = func.coalesce(Study.date, func.date(Case.created, "unixepoch", "localtime"))
    wanted = select(Study).join(Case).where(day.between(str(days.first or "0"), str(days.last or "9")))
    wanted, last = wanted.options(selectinload(Study.revisions)).order_by(Study.id).limit(_BATCH), 0
    while True:
        with ledger.reading() as session:
            if not (studies := session.scalars(wanted.where(Study.id > last)).all()):
                return
            batch = [line for row in search.rows(session, [study.id for study in studies]) for line in _lines(row)]
        yield from batch
        last = studies[-1].id


def _lines(row: search.StudyRow) -> list[table.Row]:
    study = row.study
    revision = study.revisions[-1] if study.revisions else None
    made = (timestamp(revision.created), revision.number) if revision else (None, None)
    values = (study.patient_id, study.patient_name, study.accession, study.date, *made, row.state, row.sampled)
    common = dict(zip(_STUDY, values, strict=True)) | {"study_instance_uid": study.uid, "study_referral": row.referral}
    eyes = {line.get("eye"): line for line in table.eye_rows(revision.summary)} if revision else {}
    if row.signed:
        signature = {"signed_by": row.signed.grader, "signed_time": timestamp(row.signed.time)}
        for eye in grades.eyes_of(row.signed):
            given = {f"signed_{scale}_grade": grade or "not graded" for scale, grade in eye.grades.items()}
            given |= {"signed_referral": eye.referral, "signed_comment": row.signed.comment}
            line = eyes.get(eye.laterality, {"eye": eye.laterality})
            eyes[eye.laterality] = {**line, **signature, **given, "signed_atrophic": eye.atrophic}
    return [common | line for line in eyes.values()] or [common]
