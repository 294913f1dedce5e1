"""What the viewer fetches. An image is named by its study, the revision that shows it, and its own UID."""

from base64 import b64decode
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from amdnode.domain.results import EyeResult, ImageResult
from amdnode.domain.visits import Visit
from amdnode.node.ledger.schema.review import Event
from amdnode.node.ledger.schema.studies import Revision, Study
from amdnode.node.review import blinding, cases
from amdnode.web.caller import Grader
from amdnode.web.inputs import Number

if TYPE_CHECKING:
    from amdnode.web.viewer import Stack

router = APIRouter()


@dataclass(frozen=True)
class Shown:
    eye: EyeResult
    image: ImageResult
    stack: Stack
    blind: bool

    def require_outlines(self) -> None:
        """Outlines that are missing must never pass for an image with no lesions."""
        if self.blind:
            raise HTTPException(403, "This study is being graded blind.")
        if self.image.findings and not (self.stack.seg and self.stack.seg.exists()):
            raise cases.NotFound("The file with the outlines is no longer on the node.")

    def require_frame(self, frame: int) -> None:
        if frame >= len(self.stack.frames):
            raise cases.NotFound("The image has no such frame.")


def _shown(me: Grader, uid: str, revision: Number, image: str) -> Shown:
    from amdnode.web.viewer import stack_of  # OpenCV and highdicom would slow the node's start

    with me.ledger.reading() as session:
        study = cases.study_named(session, uid)
        edition = cases.revision_numbered(session, study, revision)
        pairs = ((eye, one) for eye in edition.summary.eyes for one in eye.images if image in one.sop_instance_uids)
        if not (pair := next(pairs, None)):
            raise cases.NotFound("That revision has no such image.")
        eye, found = pair
        names = {one.uid: one.file for one in study.instances}
        files = tuple(me.ledger.data_dir / name for one in found.sop_instance_uids if (name := names.get(one)))
        if len(files) < len(found.sop_instance_uids) or not all(path.exists() for path in files):
            raise cases.NotFound("This image is no longer on the node. Read it in the PACS, or send the study again.")
        if _was_replaced(session, study, edition, found):
            raise cases.NotFound("This image was sent again after this revision. Only its new analysis can show it.")
        segs = tuple(me.ledger.data_dir / one.file for one in edition.results if one.file and one.modality == "SEG")
        blind = blinding.is_hidden(session, me.name, study)
    me.auditor.note_once("fetched an image", me.name, uid, uid=found.sop_instance_uids[0])
    return Shown(eye, found, stack_of(files, segs, is_scan=found.kind == "OCT"), blind)


def _was_replaced(session: Session, study: Study, revision: Revision, image: ImageResult) -> bool:
    """A newer copy may show another eye, and no worker may yet have proved it safe to decode."""
    if not study.waiting and revision.number == cases.latest_revision(session, study):
        return False
    since = select(Event.action, Event.object_uid).filter_by(study_uid=study.uid).where(Event.time >= revision.created)
    return any(action == "received" and uid in image.sop_instance_uids for action, uid in session.execute(since))


Image = Annotated[Shown, Depends(_shown)]


@router.get("/image")
def description(me: Grader, shown: Image) -> dict[str, Any]:
    from amdnode.web.annotations import describe_image

    return describe_image(shown.eye, shown.image, shown.stack, me.service.protocol, blind=shown.blind)


@router.get("/picture")
def picture(shown: Image, frame: Number = 0) -> Response:
    shown.require_frame(frame)
    content, media_type = shown.stack.picture(frame)
    return Response(content, media_type=media_type)


@router.get("/kept/picture")
def kept_picture(me: Grader, uid: str, record: Number, side: str) -> Response:
    """The key B-scan that the ledger keeps of a visit whose files are purged."""
    with me.ledger.reading() as session:
        study = cases.study_named(session, uid)
        if blinding.is_hidden(session, me.name, study):
            raise HTTPException(403, "This study is being graded blind.")
        records = Visit.model_validate(study.visit).records[record:] if study.visit else ()
    if not records or not records[0].bscan or (records[0].laterality or "") != side:
        raise cases.NotFound("The node no longer keeps this picture. Open the study again.")
    me.auditor.note_once("fetched an image", me.name, uid, "the key B-scan")
    return Response(b64decode(records[0].bscan), media_type="image/jpeg")


@router.get("/outlines")
def outlines(shown: Image, frame: Number = 0) -> dict[int, str]:
    shown.require_frame(frame)
    shown.require_outlines()
    return shown.stack.outlines(frame)


@router.get("/map")
def en_face(shown: Image, kind: Literal["projection", "lesions"]) -> Response:
    from amdnode.web.viewer import lesion_map, projection

    if not shown.stack.raster:
        raise cases.NotFound("Only a volume has maps.")
    if kind == "lesions":
        shown.require_outlines()
    return Response((lesion_map if kind == "lesions" else projection)(shown.stack), media_type="image/png")
