"""Signing a grade: the first, a second and blind one, arbitration, and amendments."""

from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy.orm import Session

from amdnode.config.settings import Config
from amdnode.domain.referral import Referral
from amdnode.domain.signed import SignedEye, SignedGrade
from amdnode.node.analysis.visits import revisit_outdated
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.review import AMENDMENT, ARBITRATION, FIRST, SECOND, GivenGrade
from amdnode.node.ledger.schema.studies import REVISIT, Study
from amdnode.node.review import audit, blinding, cases, worklist
from amdnode.support.errors import UserError


@dataclass(frozen=True)
class Submission:
    study_uid: str
    revision: int  # that the grader saw
    version: int  # of the last grade that the grader knew of; 0 if there was none
    eyes: tuple[SignedEye, ...]
    comment: str = ""
    failure_seen: bool = True  # see `cases.study_as_seen`


def sign(ledger: Ledger, config: Config, who: str, submission: Submission) -> GivenGrade:
    """Refused if the study, or anyone's grade of it, has changed since the grader saw it."""
    with ledger.writing() as session:
        study = cases.study_as_seen(
            session, submission.study_uid, submission.revision, failure_seen=submission.failure_seen
        )
        earlier, now = cases.standing(session, study), ledger.clock()
        if (stage := stage_of(session, study, config, who, submission.version)) == AMENDMENT and not submission.comment:
            raise UserError("Say in the comment why the grade is amended.")
        grade = GivenGrade(
            study_id=study.id,
            version=submission.version + 1,
            stage=stage,
            grader=who,
            time=now,
            revision=submission.revision,
            node_referral=study.revisions[-1].summary.referral if study.revisions else worklist.REVIEW,
            images=cases.images_digest(study),
            blind=blinding.has_seen_no_result(session, who, study),
            eyes=[eye.model_dump(mode="json") for eye in submission.eyes],
            referral=str(max(Referral.named(eye.referral) for eye in submission.eyes)),
            comment=submission.comment,
        )
        grade.awaits = _next_stage(grade, earlier, second_grading=config.graders.second_grading)
        grade.final = not grade.awaits
        grade.unsent = grade.final and bool(study.revisions)
        for one in earlier:
            one.awaits, one.unsent = None, False
        if case := cases.case_of(session, study):
            case.acknowledged = None
        session.add(grade)
        if grade.final:
            _conclude(session, study, config, now)
        else:
            _keep_listed(study, grade)
        detail = f"{grade.stage}, version {grade.version}, revision {grade.revision}"
        session.add(audit.event(ledger, "signed", who, study.uid, detail))
    return grade


def final_grade(session: Session, study: Study) -> SignedGrade | None:
    """The one that holds for the study as it is now."""
    given = cases.versions(session, study)
    if not given or (grade := given[-1]).outdated or not grade.final:
        return None
    return SignedGrade(
        version=sum(one.final for one in given),  # a second grading is no amendment
        revision=grade.revision,
        grader=grade.grader,
        signed=datetime.fromtimestamp(grade.time, UTC).astimezone(),
        eyes=eyes_of(grade),
        comment=grade.comment,
    )


def eyes_of(grade: GivenGrade) -> tuple[SignedEye, ...]:
    return tuple(map(SignedEye.model_validate, grade.eyes))


def awaits_images(study: Study) -> bool:
    """It holds images that no revision shows yet."""
    return study.waiting and not study.set_aside and study.turn != REVISIT


def stage_of(session: Session, study: Study, config: Config, who: str, version: int) -> str:
    """What this person's grade would be. Raises if they may not sign now, knowing only of that `version`."""
    given = cases.versions(session, study)
    if len(given) != version:
        by = f" by {given[-1].grader}" if given else ""
        raise cases.Conflict(f"Your grade was not saved: this study was graded{by} after you opened it. Open it again.")
    if awaits_images(study):
        raise cases.Conflict("Your grade was not saved: new images have arrived. Open it again once they are analysed.")
    if not (stage := cases.stage_for(cases.standing(session, study), who, config.console.graders)):
        raise cases.Conflict("You have graded this study already. A third grader must settle the difference.")
    return stage


def _next_stage(grade: GivenGrade, earlier: list[GivenGrade], *, second_grading: bool) -> str | None:
    if grade.stage == FIRST:
        return SECOND if second_grading else None
    return ARBITRATION if grade.stage == SECOND and _differ(eyes_of(earlier[-1]), eyes_of(grade)) else None


def _differ(first: tuple[SignedEye, ...], second: tuple[SignedEye, ...]) -> bool:
    """A scale that only one of them used is no difference. An eye that only one of them graded is."""
    others = {eye.laterality: eye for eye in second}
    if others.keys() != {eye.laterality for eye in first}:
        return True
    pairs = [(eye, others[eye.laterality]) for eye in first]
    return any(
        (one.referral, one.atrophic) != (other.referral, other.atrophic)
        or any(other.grades.get(scale, grade) != grade for scale, grade in one.grades.items())
        for one, other in pairs
    )


def _conclude(session: Session, study: Study, config: Config, now: float) -> None:
    study.listed = None
    if study.visit and (signed := final_grade(session, study)):
        study.visit = study.visit | {"signed": signed.model_dump(mode="json")}
        revisit_outdated(session, [study.patient_id], now, shadow=config.shadow)


def _keep_listed(study: Study, grade: GivenGrade) -> None:
    """Until the next grader comes, it waits at the highest priority that anyone has given it."""
    priorities = [one for one in worklist.ORDER if one in (study.listed, grade.referral)]
    worklist.put_on(study, priorities[0] if priorities else worklist.QUALITY, grade.time)
