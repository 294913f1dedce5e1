"""Finds studies by name, patient ID, accession number or UID, and describes them in a row each."""

import re
from dataclasses import dataclass

from sqlalchemy import func, select, union
from sqlalchemy.orm import Session, selectinload

from amdnode.node.ledger.schema.deliveries import Result
from amdnode.node.ledger.schema.review import Case, GivenGrade
from amdnode.node.ledger.schema.studies import Revision, StoredInstance, Study
from amdnode.node.ledger.search_text import search_text
from amdnode.support.errors import UserError

_MOST_LETTERS, _MOST_WORDS = 256, 8


@dataclass(frozen=True)
class StudyRow:
    study: Study
    referral: str | None  # the node's
    sampled: bool  # drawn for quality assurance
    signed: GivenGrade | None  # the final grade

    @property
    def state(self) -> str:
        study = self.study
        if self.signed:
            return f"signed by {self.signed.grader}"
        if study.set_aside:
            return "could not be analysed"
        if study.waiting:
            return "waiting for analysis"
        if study.listed:
            return "on the list"
        if self.referral:
            return "analysed"
        return "pulled for its measurements" if study.backfill else "no eye image"


def find(session: Session, text: str, skip: int = 0, most: int | None = None) -> list[StudyRow]:
    """Exact matches, then those where every word is part of the name, ID or accession number; latest received first.

    Case, accents and the order of the words do not matter. With no text, every study matches.
    """
    text = text.strip()
    words = re.findall(r"[^\s^,]+", search_text(text))
    if len(text) > _MOST_LETTERS or len(words) > _MOST_WORDS:
        raise UserError(f"Search for at most {_MOST_WORDS} words and {_MOST_LETTERS} characters.")
    end = None if most is None else skip + most
    if not text:
        return rows(session, list(session.scalars(select(Study.id).order_by(Study.id.desc()).limit(end)))[skip:])
    exact = union(
        select(Study.id).filter_by(uid=text),
        select(Study.id).filter_by(patient_id=text),
        select(StoredInstance.study_id).filter_by(uid=text),
        # A study that was corrected to another patient is still found under the ID that its reports bore.
        select(Revision.study_id).filter_by(patient_id=text),
        select(Revision.study_id).join(Result).where(Result.uid == text),
    )
    found = sorted(session.scalars(exact), reverse=True)
    if words:
        alike = select(Study.id).where(*(func.instr(Study.search_text, word) > 0 for word in words))
        # Ordering by the plain ID would make SQLite walk the table rather than the index.
        found += session.scalars(alike.order_by((Study.id + 0).desc()).limit(end))
    return rows(session, list(dict.fromkeys(found))[skip:end])


def rows(session: Session, study_ids: list[int], *, with_results: bool = False) -> list[StudyRow]:
    """In the order given."""
    found: dict[int, StudyRow] = {}
    for start in range(0, len(study_ids), 500):  # SQLite limits a query's parameters
        batch = study_ids[start : start + 500]
        finals = select(GivenGrade).filter_by(final=True, outdated=False).where(GivenGrade.study_id.in_(batch))
        signed = {grade.study_id: grade for grade in session.scalars(finals.order_by(GivenGrade.version))}
        query = select(Study, Case.referral, Case.sampled).outerjoin(Case).where(Study.id.in_(batch))
        if with_results:
            query = query.options(selectinload(Study.revisions))
        for study, referral, sampled in session.execute(query):
            found[study.id] = StudyRow(study, referral, bool(sampled), signed.get(study.id))
    return [found[study_id] for study_id in study_ids]


def visits_of(session: Session, study: Study) -> list[StudyRow]:
    """The studies of the same patient, this one included, oldest first."""
    patient = study.visit["patient"] if study.visit else None
    if not patient or not (patient["id"] and patient["birth_date"]):
        return rows(session, [study.id])
    others = session.execute(select(Study.id, Study.visit).filter_by(patient_id=patient["id"]))
    dated = {study_id: visit["taken"] for study_id, visit in others if visit and visit["patient"] == patient}
    return rows(session, sorted({study.id, *dated}, key=lambda study_id: (dated.get(study_id, ""), study_id)))
