"""The reading station: a study's images, its result, the patient's history, and the form to sign."""

from typing import Any

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import RedirectResponse
from pydicom import dcmread
from sqlalchemy.orm import Session

from amdnode.domain.images import EYE_NAMES
from amdnode.domain.visits import Visit
from amdnode.node.ledger.schema.review import AMENDMENT, FIRST
from amdnode.node.ledger.schema.studies import Revision, Study
from amdnode.node.review import blinding, cases, clinical, grades, search, worklist
from amdnode.node.review.queues import Queue
from amdnode.report.wording import describe
from amdnode.web import grade_form, trends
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
        latest = study.revisions[-1] if study.revisions else None
        shown = latest if revision is None else cases.revision_numbered(session, study, revision)
        blind = blinding.is_hidden(session, me.name, study)
        facts, visits = clinical.known(session, study), search.visits_of(session, study)
        history = [Visit.model_validate(row.study.visit) for row in visits if row.study.visit]
        page = me.page(
            "study",
            study=study,
            shown=shown,
            is_latest=shown is latest,
            listing=worklist.listing_revision(study),
            blind=blind,
            queue=queue,
            wording=shown and describe(shown.summary, protocol=me.service.protocol),
            has_page=bool(shown and _page_file(shown)),
            also_open=me.queues(session).in_hand().get(uid),
            awaits_images=grades.awaits_images(study),
            facts=facts,
            entry=clinical.latest_entry(session, study),
            no_facts=clinical.EyeFacts(),
            visits=visits,
            hidden=blinding.hidden_from(session, me.name, [row.study.id for row in visits]),
            charts=trends.charts(history, uid, {side: one.injections for side, one in facts.items()}),
            images=[image for row in visits for image in _images(row.study, study, shown)],
            **_grading(me, session, study, blind=blind),
        )
    me.auditor.note(blinding.VIEWED_BLIND if blind else blinding.VIEWED, me.name, uid)
    return page


@router.get("/study/state")
def state(me: Grader, uid: str) -> dict[str, Any]:
    """An open page asks this, to tell its reader when it is out of date."""
    with me.ledger.reading() as session:
        study = cases.study_named(session, uid)
        return {"revision": cases.latest_revision(session, study), "version": len(cases.versions(session, study))}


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
    start = grades.as_signed(standing[-1]) if standing and stage in (FIRST, AMENDMENT) else None
    result = study.revisions[-1].summary if study.revisions else None
    return grade_form.fields(result, me.service.protocol, start, blind=blind or bool(standing and not start))


def _grading(me: Caller, session: Session, study: Study, *, blind: bool) -> dict[str, Any]:
    standing, case = cases.standing(session, study), cases.case_of(session, study)
    return {
        "versions": cases.versions(session, study),
        "standing": standing,
        "stage": cases.stage_for(standing, me.name, me.config.console.graders),
        "fields": {eye.laterality: eye for eye in offered_fields(me, session, study, blind=blind)},
        "acknowledged": bool(case and case.acknowledged),
        "most_letters": grade_form.MOST_COMMENT_LETTERS,
    }


def _page_file(revision: Revision) -> str | None:
    """The signed page, once there is one."""
    return next((one.file for one in reversed(revision.results) if one.modality == "DOC"), None)


def _images(study: Study, opened: Study, shown: Revision | None) -> list[dict[str, Any]]:
    """What a pane can show of one visit."""
    revision = shown if study is opened else study.revisions[-1] if study.revisions else None
    if not revision or not (study.on_disk or study is opened):
        return []
    found = []
    for eye in revision.summary.eyes:
        for number, image in enumerate(eye.images, 1):
            name = "OCT" if image.kind == "OCT" else "Photograph"
            found.append(
                {
                    "study": study.uid,
                    "revision": revision.number,
                    "image": image.sop_instance_uids[0],
                    "date": study.date or "no date",
                    "current": study is opened,
                    "side": eye.laterality,
                    "eye": EYE_NAMES[eye.laterality].capitalize(),
                    "kind": image.kind,
                    "label": f"{name} {number} of {len(eye.images)}" if len(eye.images) > 1 else name,
                }
            )
    return found
