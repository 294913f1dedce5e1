"""The console's pages. Studies are named in the query, since a sender's UID may hold anything."""

from collections.abc import Callable
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader
from pydicom import dcmread
from sqlalchemy import select
from sqlalchemy.orm import selectinload

from amdnode import __version__
from amdnode.domain.results import ImageResult
from amdnode.node import overview
from amdnode.node.ledger.schema.studies import Revision, Study
from amdnode.node.review import audit, worklist
from amdnode.node.service import Service
from amdnode.support.errors import UserError
from amdnode.support.spreadsheet import write_csv

if TYPE_CHECKING:
    from amdnode.web.viewer import Stack

_TEMPLATES = Environment(
    loader=PackageLoader("amdnode.web"), autoescape=True, finalize=lambda v: "" if v is None else v
)
_LISTED, _AUDITED = 200, 500


def router(service: Service, admit: Callable[[Request], str]) -> APIRouter:
    routes, ledger = APIRouter(dependencies=[Depends(admit)]), service.ledger
    Who = Annotated[str, Depends(admit)]

    def page(name: str, **content: Any) -> Response:
        common = {"version": __version__, "troubles": service.troubles(), "shadow": service.config.shadow, "here": name}
        return HTMLResponse(_TEMPLATES.get_template(f"{name}.html").render(**common, **content))

    def note(action: str, who: str, study_uid: str | None = None) -> None:
        with ledger.writing() as session:
            session.add(ledger.event(action, who, study_uid))

    @routes.get("/")
    def queue() -> Response:
        return page("queue", state=overview.overview(ledger, service.config))

    @routes.post("/retry")
    def retry(who: Who, uid: str | None = None) -> Response:
        overview.retry(ledger, service.config, uid, who)
        return RedirectResponse("/", 303)

    @routes.get("/list")
    def graders_list(who: Who) -> Response:
        note("viewed the grader's list", who)
        return page("list", rows=worklist.entries(ledger, service.config.graders, _LISTED), most=_LISTED)

    @routes.get("/list.csv")
    def export(who: Who) -> Response:
        note("exported the grader's list", who)
        write_csv(file := StringIO(), worklist.COLUMNS, worklist.entries(ledger, service.config.graders))
        return Response(
            file.getvalue(), headers={"Content-Disposition": 'attachment; filename="list.csv"'}, media_type="text/csv"
        )

    @routes.post("/acknowledge")
    def acknowledge(who: Who, uid: str) -> Response:
        worklist.acknowledge(ledger, uid, who)
        return RedirectResponse("/list", 303)

    @routes.get("/audit")
    def trail() -> Response:
        return page("audit", events=list(audit.trail(ledger, latest=_AUDITED)))

    @routes.get("/study")
    def study_page(who: Who, uid: str) -> Response:
        study = _study(service, uid)
        note("viewed", who, uid)
        summary = study.revisions[-1].summary if study.revisions else None
        stacks = [
            stack and stack.describe() for stack in (_stack(service, study, n) for n in range(len(_images(study))))
        ]
        events = list(audit.trail(ledger, uid, latest=_AUDITED))
        return page(
            "study",
            study=study,
            summary=summary,
            stacks=stacks,
            has_page=_results(service, study, "DOC"),
            events=events,
        )

    @routes.get("/picture")
    def picture(uid: str, image: int, frame: int, segment: int | None = None) -> Response:
        study = _study(service, uid)
        stack = _stack(service, study, image) if 0 <= image < len(_images(study)) else None
        if not stack or not 0 <= frame < len(stack.frames):
            raise UserError("There is no such picture.")
        if segment is None:
            return Response(stack.picture(frame), media_type="image/jpeg")
        return Response(stack.overlay(frame, segment), media_type="image/png")

    @routes.get("/page.pdf")
    def printable(who: Who, uid: str) -> Response:
        if not (files := _results(service, _study(service, uid), "DOC")):
            raise UserError("This study has no page here.")
        note("viewed", who, uid)
        return Response(dcmread(files[0]).EncapsulatedDocument, media_type="application/pdf")

    return routes


def _study(service: Service, uid: str) -> Study:
    whole = (selectinload(Study.instances), selectinload(Study.revisions).selectinload(Revision.results))
    with service.ledger.reading() as session:
        if not (study := session.scalar(select(Study).filter_by(uid=uid).options(*whole))):
            raise UserError("The ledger has no such study.")
        return study


def _images(study: Study) -> list[ImageResult]:
    return study.revisions[-1].summary.images if study.revisions else []


def _results(service: Service, study: Study, modality: str) -> tuple[Path, ...]:
    latest = [result for revision in study.revisions[-1:] for result in revision.results]
    return tuple(service.config.data_dir / one.file for one in latest if one.file and one.modality == modality)


def _stack(service: Service, study: Study, number: int) -> "Stack | None":
    """Only what a worker has decoded without harm is decoded here, so not while a newer copy awaits analysis."""
    from amdnode.web.viewer import stack_of

    files = {one.uid: one.file for one in study.instances if one.file and not one.declined and not study.waiting}
    uids = _images(study)[number].sop_instance_uids
    if not files.keys() >= {*uids}:
        return None
    return stack_of(tuple(service.config.data_dir / files[uid] for uid in uids), _results(service, study, "SEG"))
