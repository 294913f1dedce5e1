"""A study as the people who review it know it: what they saw of it, and how far its grading has come."""

import hashlib

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from amdnode.node.ledger.schema.review import AMENDMENT, FIRST, Case, GivenGrade
from amdnode.node.ledger.schema.studies import Revision, Study
from amdnode.support.errors import UserError


class NotFound(UserError):
    pass


class Conflict(UserError):
    """The study is no longer as the person saw it."""


def study_named(session: Session, uid: str) -> Study:
    if not (study := session.scalar(select(Study).filter_by(uid=uid))):
        raise NotFound("The ledger has no such study. Search for it by patient or accession number.")
    return study


def latest_revision(session: Session, study: Study) -> int:
    """0 while there is none."""
    return session.scalar(select(func.max(Revision.number)).filter_by(study_id=study.id)) or 0


def revision_numbered(session: Session, study: Study, number: int) -> Revision:
    if not (revision := session.scalar(select(Revision).filter_by(study_id=study.id, number=number))):
        raise NotFound("The study has no such revision.")
    return revision


def study_as_seen(session: Session, uid: str, revision: int, *, failure_seen: bool = True) -> Study:
    """A study that is set aside has images that no revision shows, so the person must have known of that too."""
    study = study_named(session, uid)
    if (latest := latest_revision(session, study)) != revision:
        raise Conflict(f"Nothing was done: this study now has revision {latest}, not {revision}. Look at it first.")
    if study.set_aside and not failure_seen:
        raise Conflict("Nothing was done: this study has new images, which could not be analysed. Open it again.")
    return study


def case_of(session: Session, study: Study) -> Case | None:
    return session.scalar(select(Case).filter_by(study_id=study.id))


def images_digest(study: Study) -> str:
    """It changes with the pixels, the patient or the side of any eye image."""
    return hashlib.sha256("".join(sorted(one.digest for one in study.instances if one.digest)).encode()).hexdigest()


def versions(session: Session, study: Study) -> list[GivenGrade]:
    """Every grade that was ever given, oldest first."""
    return list(session.scalars(select(GivenGrade).filter_by(study_id=study.id).order_by(GivenGrade.version)))


def standing(session: Session, study: Study) -> list[GivenGrade]:
    """The grades that were given to the study as it is now, oldest first."""
    return [grade for grade in versions(session, study) if not grade.outdated]


def stage_for(grades: list[GivenGrade], who: str, graders: list[str]) -> str | None:
    """What a grade by this person would be, after the standing `grades`. None if it is another person's turn."""
    if not grades:
        return FIRST
    latest = grades[-1]
    if latest.final:
        return AMENDMENT
    if latest.stage == FIRST and latest.grader == who:
        return FIRST  # until a second grader has signed, the first may change their mind
    involved = {grade.grader for grade in grades}
    # Where a site has no third grader, the two settle their difference themselves.
    return latest.awaits if who not in involved or involved >= {*graders} else None
