"""The grader's list: what needs a person, most pressing first."""

import secrets
from typing import Any

from sqlalchemy import ColumnElement, func, or_, select, update
from sqlalchemy.orm import Session, object_session, selectinload

from amdnode.config.console import Graders
from amdnode.domain.referral import Referral
from amdnode.domain.results import StudyResult
from amdnode.node.ledger.database import Ledger, timestamp
from amdnode.node.ledger.schema.review import Case, GivenGrade
from amdnode.node.ledger.schema.studies import REVISIT, Revision, Study
from amdnode.node.review import audit, cases

URGENT, REVIEW, ROUTINE, QUALITY = ORDER = ("urgent", "review", "routine", "quality assurance")
IDENTIFYING = ("patient_id", "patient_name", "accession", "study_date")
COLUMNS = ("priority", "study", "listed", *IDENTIFYING, "reasons", "revision")
DAY = 86400


def enter(study: Study, referral: str, settings: Graders, now: float) -> None:
    """After a new revision, or when a study is set aside.

    An urgent case that no one has dealt with stays, whatever later revisions say.
    """
    session = object_session(study)
    assert session
    case = _note_outcome(session, study, referral, now)
    if grades := cases.standing(session, study):
        if _still_holds(grades[-1], study, referral):
            # A final grade must replace the new, unverified report too.
            grades[-1].unsent = grades[-1].final and bool(study.revisions)
            return
        referral = _reopen(study, grades, referral)
    if study.listed == URGENT and (grades or not _is_now_known_as_treated(study)):
        return
    if referral != "none":
        put_on(study, referral, now)
    elif study.listed != QUALITY:
        # A negative study is drawn once, so that revisions do not raise its chance.
        first = sum(revision.summary.referral == "none" for revision in study.revisions) == 1
        drawn = first and 100 * secrets.SystemRandom().random() < settings.quality_percent
        case.sampled |= drawn
        put_on(study, QUALITY if drawn else None, now)


def put_on(study: Study, priority: str | None, now: float) -> None:
    if study.listed != priority:
        study.listed, study.listed_at = priority, now


def counts(session: Session, settings: Graders, now: float) -> dict[str, int]:
    query = select(Study.listed, func.count()).where(is_listed(settings, now)).group_by(Study.listed)
    return dict.fromkeys(ORDER, 0) | {str(name): count for name, count in session.execute(query)}


def oldest_urgent(session: Session) -> float | None:
    return session.scalar(select(func.min(Study.listed_at)).filter_by(listed=URGENT))


def entries(ledger: Ledger, settings: Graders, most: int | None = None) -> list[dict[str, Any]]:
    """Oldest first within each priority. `most` never cuts an urgent case off."""
    rows: list[dict[str, Any]] = []
    with ledger.reading() as session:
        for priority in ORDER:
            query = select(Study).filter_by(listed=priority).where(is_listed(settings, ledger.clock()))
            query = query.order_by(Study.listed_at, Study.id).limit(None if priority == URGENT else most)
            query = query.options(selectinload(Study.revisions)).execution_options(yield_per=500)
            rows += map(_entry, session.scalars(query))
    return rows


def acknowledge(
    ledger: Ledger, study_uid: str, who: str, revision: int | None = None, *, failure_seen: bool = True
) -> None:
    """Take a study off the list, unless it has changed since the `revision` that was seen.

    The revision may be left out only while there can be no doubt which one that was.
    """
    with ledger.writing() as session:
        if revision is None:
            revision = cases.latest_revision(session, cases.study_named(session, study_uid))
            if revision > 1:
                raise cases.Conflict(f"This study is at revision {revision}. Look at it, and name it with --revision.")
        study = cases.study_as_seen(session, study_uid, revision, failure_seen=failure_seen)
        if not study.listed:
            raise cases.Conflict("This study is not on the grader's list. Someone else may have dealt with it.")
        _take_off(ledger, session, study, who, revision)


def acknowledge_routine(ledger: Ledger, before: float, who: str) -> int:
    """Take off the routine referrals that were listed before a time, and count them."""
    with ledger.writing() as session:
        studies = session.scalars(select(Study).filter_by(listed=ROUTINE).where(Study.listed_at < before)).all()
        for study in studies:
            _take_off(ledger, session, study, who, cases.latest_revision(session, study))
    return len(studies)


def put_back(ledger: Ledger, study_uid: str, who: str, revision: int) -> None:
    """Undo an acknowledgement. The case keeps its place."""
    with ledger.writing() as session:
        study = cases.study_as_seen(session, study_uid, revision)
        if not (case := cases.case_of(session, study)) or not case.acknowledged:
            raise cases.Conflict("This study has no acknowledgement to undo.")
        study.listed, case.acknowledged = case.acknowledged, None
        session.add(audit.event(ledger, "put back on the list", who, study_uid, f"revision {revision}"))


def expire_sample(ledger: Ledger, settings: Graders) -> None:
    """A study that was drawn and never graded need no longer be hidden from anyone."""
    expired = update(Study).filter_by(listed=QUALITY).where(~is_listed(settings, ledger.clock()))
    with ledger.writing() as session:
        session.execute(expired.values(listed=None))


def is_listed(settings: Graders, now: float) -> ColumnElement[bool]:
    """A referral never expires. Only the quality sample does, since the node found nothing in it."""
    recent = Study.listed_at > now - settings.list_days * DAY
    return Study.listed.in_(ORDER) & or_(Study.listed != QUALITY, recent)


def is_overdue(settings: Graders, now: float) -> ColumnElement[bool]:
    return or_(*((Study.listed == name) & (Study.listed_at < now - days * DAY) for name, days in settings.due_days))


def listing_revision(study: Study) -> Revision | None:
    """The latest revision that gave the study its priority."""
    return next((one for one in reversed(study.revisions) if one.summary.referral == study.listed), None)


def reasons(study: Study) -> list[str]:
    """Why it is listed, in the words of its report."""
    from amdnode.report.wording import describe  # it imports NumPy, which would slow every command's start

    found = ["The study could not be analysed, and needs a person's reading"] if study.set_aside else []
    if study.listed == QUALITY:
        return ["Drawn at random from the studies with no referral"]
    if revision := listing_revision(study):
        if revision is not study.revisions[-1]:
            other = "" if revision.patient_id == study.patient_id else ", which bore another patient's ID"
            found.append(f"In revision {revision.number}, since replaced{other}")
        # An eye that needs nothing is no reason, but one that was not imaged is worth knowing of.
        wording = describe(revision.summary)
        is_whole = all(eye.imaged for eye in wording.eyes)
        return [*found, *(line.text for line in wording.banner if line.referral or not is_whole)]
    if study.revisions:
        return found or ["A grader referred it, or it has changed since it was graded"]
    return found or ["Pulled from the archive, and the latest study of an eye with urgent findings"]


def _entry(study: Study) -> dict[str, Any]:
    from amdnode.report.wording import sentence

    identity = (study.patient_id, study.patient_name, study.accession, study.date)
    revision = study.revisions[-1].number if study.revisions else 0
    values = (
        study.listed,
        study.uid,
        timestamp(study.listed_at),
        *identity,
        " ".join(map(sentence, reasons(study))),
        revision,
    )
    return dict(zip(COLUMNS, values, strict=True))


def _take_off(ledger: Ledger, session: Session, study: Study, who: str, revision: int) -> None:
    case = cases.case_of(session, study) or _note_outcome(session, study, str(study.listed), ledger.clock())
    case.acknowledged, study.listed = study.listed, None
    session.add(audit.event(ledger, "acknowledged", who, study.uid, f"revision {revision}"))


def _note_outcome(session: Session, study: Study, referral: str, now: float) -> Case:
    if not (case := cases.case_of(session, study)):
        session.add(case := Case(study_id=study.id, created=now, referral=referral, devices={}, sampled=False))
    if len(study.revisions) == 1 and case.seconds is None and not study.set_aside:
        case.seconds = now - study.last_arrival
    case.referral, case.acknowledged = referral, None
    case.devices = _devices(study.revisions[-1].summary) if study.revisions else {}
    return case


def _devices(result: StudyResult) -> dict[str, bool]:
    ungraded = {image.device for image in result.images if None in image.grades.values()}
    return {image.device: image.device in ungraded for image in result.images}


def _is_now_known_as_treated(study: Study) -> bool:
    """Whether the same images were read again because a clinician marked each urgent eye as under treatment."""
    if study.turn != REVISIT or study.set_aside or len(study.revisions) < 2:
        return False
    before, now = (revision.summary.eyes for revision in study.revisions[-2:])
    urgent = {eye.laterality for eye in before if eye.referral == URGENT}
    return bool(urgent) and urgent <= {eye.laterality for eye in now if eye.clinical and eye.clinical.under_treatment}


def _still_holds(grade: GivenGrade, study: Study, referral: str) -> bool:
    """A revision may come of new history alone. That undoes a grade only if it makes the study more pressing."""
    known = max(Referral.named(grade.node_referral), Referral.named(grade.referral))
    return grade.images == cases.images_digest(study) and not study.set_aside and Referral.named(referral) <= known


def _reopen(study: Study, grades: list[GivenGrade], referral: str) -> str:
    """The study needs grading again, and no less urgently than a person had found. Returns its priority."""
    for grade in grades:
        grade.outdated, grade.awaits, grade.unsent = True, None, False
    found, signed = Referral.named(referral), Referral.named(grades[-1].referral)
    if study.visit and found >= signed:  # later visits go on being compared with the worse of the two
        study.visit = study.visit | {"signed": None}
    return str(max(found, signed, Referral.REVIEW))
