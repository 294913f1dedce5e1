"""The photographer's page: whether each image will do, and which eye is still missing. It shows no diagnosis."""

from fastapi import APIRouter, Response
from sqlalchemy import select

from amdnode.node.analysis.dirt import dirty_devices
from amdnode.node.ledger.schema.studies import Study, Tally
from amdnode.web.caller import Photographer
from amdnode.web.camera.adviser import Adviser

router = APIRouter()


@router.get("/camera")
def camera(me: Photographer, device: str = "") -> Response:
    adviser: Adviser = me.request.app.state.adviser
    sittings = adviser.watch()
    me.auditor.note_once("viewed the camera page", me.name)
    with me.ledger.reading() as session:
        named = session.scalars(select(Study).where(Study.uid.in_([one.study_uid for one in sittings])))
        studies = {study.uid: study for study in named}
        dirty, known = dirty_devices(session), set(session.scalars(select(Tally.device).filter_by(outcome="graded")))
    return me.page(
        "camera",
        device=device,
        devices=[device] if device else sorted({*known, *(one.device for one in sittings)} - {"unnamed", "others"}),
        sittings=[one for one in sittings if one.study_uid in studies and device in ("", one.device)],
        studies=studies,
        dirty=dirty,
        ready=adviser.ready,
        problem=adviser.problem,
    )
