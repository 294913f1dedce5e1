"""The reading station: a study's images, its result, the patient's history, and the form to sign."""

from typing import Any

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import RedirectResponse
from pydicom import dcmread
from sqlalchemy.orm import Session

from amdnode.domain.visits import Visit
from amdnode.node.ledger.schema.review import AMENDMENT, FIRST
from amdnode.node.ledger.schema.studies import Revision, Study
from amdnode.node.review import blinding, cases, clinical, grades, search, worklist
from amdnode.node.review.queues import Queue
from amdnode.report.wording import describe
from amdnode.web import gallery, grade_form, trends
from amdnode.web.caller import Caller, Grader, GraderOrOperator
from amdnode.web.inputs import Number
from amdnode.web.rendering import link

router = APIRouter()


@router.get("/study")
def study_page(me: GraderOrOperator, uid: str, revision: Number | None = None, queue: Queue = "referrals") -> Response:
    if not me.may("grader"):
        return RedirectResponse(link("/record", uid=uid), 303)
    with me.ledger.reading() as session:
        study = cases.study_named(session, uid)
        latest = cases.latest_revision(session, study)
        shown = cases.revision_numbered(session, study, revision or latest) if revision or latest else None
        is_latest = not shown or shown.number == latest
        blind, queues = blinding.is_hidden(session, me.name, study), me.queues(session)
        signed, last_done = grades.final_grade(session, study) if is_latest else None, queues.last_done()
        page = me.page(
            "study",
            study=study,
            shown=shown,
            latest=latest,
            state=_state(session, study),
            listing=worklist.listing_revision(study),
            reasons=worklist.reasons(study),
            blind=blind,
            queue=queue,
            signed=signed,
            wording=shown and describe(shown.summary, signed, me.service.protocol),
            has_page=bool(shown and _page_file(shown)),
            also_open=queues.in_hand().get(uid),
            last_done=last_done if last_done is not study else None,
            **_history(me, session, study, shown),
            **_grading(me, session, study, blind=blind, is_latest=is_latest),
        )
    me.auditor.note(blinding.VIEWED_BLIND if blind else blinding.VIEWED, me.name, uid)
    return page


@router.get("/study/state")
def state(me: Grader, uid: str) -> dict[str, Any]:
    """An open page asks this, to tell its reader when it is out of date."""
    with me.ledger.reading() as session:
        return _state(session, cases.study_named(session, uid))


@router.get("/page.pdf")
def printable(me: Grader, uid: str, revision: Number | None = None) -> Response:
    with me.ledger.reading() as session:
        study = cases.study_named(session, uid)
        if blinding.is_hidden(session, me.name, study):
            raise HTTPException(403, "This study is being graded blind.")
        number = cases.latest_revision(session, study) if revision is None else revision
        file = _page_file(cases.revision_numbered(session, study, number))
    if not file or not (me.ledger.data_dir / file).exists():
        raise cases.NotFound("This study's page is not on the node. Look for it in the PACS.")
    me.auditor.note(blinding.VIEWED, me.name, uid, "the PDF")
    return Response(dcmread(me.ledger.data_dir / file).EncapsulatedDocument, media_type="application/pdf")


def offered_fields(me: Caller, session: Session, study: Study, *, blind: bool) -> list[grade_form.EyeFields]:
    """An amendment starts from the grade that it amends, and an arbitration from nothing."""
    standing = cases.standing(session, study)
    stage = cases.stage_for(standing, me.name, me.config.console.graders)
    start = grades.eyes_of(standing[-1]) if standing and stage in (FIRST, AMENDMENT) else ()
    result = study.revisions[-1].summary if study.revisions else None
    return grade_form.fields(
        result, me.service.protocol, start, blind=blind or bool(standing and not start), set_aside=study.set_aside
    )


def _state(session: Session, study: Study) -> dict[str, int]:
    return {
        "revision": cases.latest_revision(session, study),
        "version": len(cases.versions(session, study)),
        "awaits_images": grades.awaits_images(study),
        "set_aside": study.set_aside,
    }


def _grading(me: Caller, session: Session, study: Study, *, blind: bool, is_latest: bool) -> dict[str, Any]:
    standing, case = cases.standing(session, study), cases.case_of(session, study)
    stage, awaits_images = cases.stage_for(standing, me.name, me.config.console.graders), grades.awaits_images(study)
    fields = offered_fields(me, session, study, blind=blind)
    is_complete = all(one.chosen or not one.required for eye in fields for one in eye.scales)
    return {
        "versions": cases.versions(session, study),
        "standing": standing,
        "stage": stage,
        "awaits_images": awaits_images,
        "may_sign": bool(stage and is_latest and not awaits_images and (study.revisions or study.listed or standing)),
        # One key must not dismiss a case for a reason that the latest revision does not show.
        "may_agree": bool(study.revisions and is_complete and not blind and not standing and _shows_why_listed(study)),
        "fields": {eye.laterality: eye for eye in fields},
        "acknowledged": bool(case and case.acknowledged),
        "most_letters": grade_form.MOST_COMMENT_LETTERS,
    }


def _shows_why_listed(study: Study) -> bool:
    result = study.revisions[-1].summary
    is_an_eyes = any(eye.referral == result.referral for eye in result.eyes)
    return is_an_eyes and not study.set_aside and study.listed in (None, worklist.QUALITY, result.referral)


def _history(me: Caller, session: Session, study: Study, shown: Revision | None) -> dict[str, Any]:
    facts, visits = clinical.known(session, study), search.visits_of(session, study)
    hidden = blinding.hidden_from(session, me.name, [row.study.id for row in visits])
    measured = [
        Visit.model_validate(row.study.visit) for row in visits if row.study.visit and row.study.id not in hidden
    ]
    return {
        "facts": {side: facts.get(side, clinical.EyeFacts()) for side in clinical.SIDES},
        "entry": clinical.latest_entry(session, study),
        "visits": visits,
        "hidden": hidden,
        "charts": trends.charts(measured, study.uid, {side: one.injections for side, one in facts.items()}),
        "images": gallery.images([row.study for row in visits], study, shown, hidden),
    }


def _page_file(revision: Revision) -> str | None:
    """The signed page, once there is one."""
    return next((one.file for one in reversed(revision.results) if one.modality == "DOC"), None)
