"""What a grader or clinician enters for a study. Each action names the revision that they saw."""

import re
from datetime import date

from fastapi import APIRouter, Response

from amdnode.node.ledger.schema.review import AMENDMENT
from amdnode.node.review import blinding, cases, clinical, grades
from amdnode.node.review.queues import Queue
from amdnode.support.errors import UserError
from amdnode.web import grade_form
from amdnode.web.caller import Grader
from amdnode.web.inputs import Form, Number
from amdnode.web.pages.study import offered_fields
from amdnode.web.pages.worklist import following
from amdnode.web.rendering import link

router = APIRouter()


@router.post("/sign")
def sign(
    me: Grader,
    form: Form,
    uid: str,
    revision: Number,
    version: Number,
    failure_seen: bool = True,
    queue: Queue = "referrals",
) -> Response:
    with me.ledger.reading() as session:
        study = cases.study_as_seen(session, uid, revision, failure_seen=failure_seen)
        offered = offered_fields(me, session, study, blind=blinding.is_hidden(session, me.name, study))
        # A stale form is told so, not that it is incomplete.
        grades.stage_of(session, study, me.config, me.name, version)
    eyes = grade_form.read(form, offered, me.service.protocol)
    submission = grades.Submission(uid, revision, version, eyes, grade_form.comment(form), failure_seen)
    signed = grades.sign(me.ledger, me.config, me.name, submission)
    return me.go_to(link("/study", uid=uid) if signed.stage == AMENDMENT else following(me, queue, uid))


@router.post("/unblind")
def unblind(me: Grader, uid: str) -> Response:
    blinding.unblind(me.ledger, uid, me.name)
    return me.go_to(link("/study", uid=uid))


@router.post("/clinical")
def enter_facts(
    me: Grader, form: Form, uid: str, revision: Number, entry: Number, queue: Queue = "referrals"
) -> Response:
    eyes = {
        side: clinical.EyeFacts(
            form[f"{side}.acuity"].strip(), f"{side}.treated" in form, _dates(form.get(f"{side}.injections", ""))
        )
        for side in clinical.SIDES
        if f"{side}.acuity" in form
    }
    clinical.enter(me.ledger, uid, me.name, eyes, revision=revision, entry=entry)
    return me.go_to(link("/study", uid=uid, queue=queue))


def _dates(typed: str) -> tuple[date, ...]:
    try:
        return tuple(sorted(set(map(date.fromisoformat, re.findall(r"[^\s,;]+", typed)))))
    except ValueError:
        raise UserError("Give injection dates as year-month-day, such as 2026-03-31, with commas between.") from None
