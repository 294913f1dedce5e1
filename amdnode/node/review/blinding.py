"""Who may not yet see a study's results: a second grader, and whoever grades the quality sample."""

from collections.abc import Collection

from sqlalchemy import select, union
from sqlalchemy.orm import Session

from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.review import ARBITRATION, SECOND, Event, GivenGrade
from amdnode.node.ledger.schema.studies import Study
from amdnode.node.review import cases
from amdnode.node.review.worklist import QUALITY

VIEWED, VIEWED_BLIND, UNBLINDED = "viewed", "viewed blind", "unblinded"


def hidden_from(session: Session, who: str, study_ids: Collection[int]) -> set[int]:
    """Those among the studies whose results this person is not shown."""
    given = select(GivenGrade.study_id).filter_by(outdated=False).where(GivenGrade.study_id.in_(study_ids))
    awaits_second = Study.listed.is_not(None) & Study.id.in_(given.filter_by(awaits=SECOND))
    no_longer = union(given.filter_by(grader=who), given.filter_by(awaits=ARBITRATION))
    query = select(Study.id, Study.uid).where(
        Study.id.in_(study_ids), (Study.listed == QUALITY) | awaits_second, Study.id.not_in(no_longer)
    )
    return {study_id for study_id, uid in session.execute(query) if (who, UNBLINDED) not in _history(session, uid)}


def is_hidden(session: Session, who: str, study: Study) -> bool:
    return bool(hidden_from(session, who, [study.id]))


def has_seen_no_result(session: Session, who: str, study: Study) -> bool:
    """False also for someone who opened the study before it was theirs to grade blind."""
    return is_hidden(session, who, study) and (who, VIEWED) not in _history(session, study.uid)


def unblind(ledger: Ledger, study_uid: str, who: str) -> None:
    """For a clinical need. A grade that this person then gives is not counted as blind."""
    with ledger.writing() as session:
        session.add(ledger.event(UNBLINDED, who, cases.study_named(session, study_uid).uid))


def _history(session: Session, study_uid: str) -> set[tuple[str, str]]:
    return set(session.execute(select(Event.who, Event.action).filter_by(study_uid=study_uid)))
