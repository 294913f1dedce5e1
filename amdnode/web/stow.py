"""Takes objects over DICOMweb STOW-RS. Each part streams to the disk, and is then stored as C-STORE's are."""

import asyncio
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydicom import Dataset
from python_multipart import MultipartParser
from python_multipart.exceptions import ParseError
from python_multipart.multipart import parse_options_header
from starlette.requests import ClientDisconnect

from amdnode.ingest.header import Unidentifiable, identify
from amdnode.ingest.pixels import MOST_FILE_BYTES, MOST_FRAMES
from amdnode.node.ledger.spool import INCOMING
from amdnode.node.network import SILENCE_SECONDS
from amdnode.node.receiving import intake
from amdnode.node.receiving.listener import Transfer
from amdnode.node.service import Service
from amdnode.report.common import reference

MOST_PARTS = 2 * MOST_FRAMES


class _Parts:
    def __init__(self, folder: Path) -> None:
        self.whole: list[Path] = []
        self.ended = False
        self._folder, self._count = folder, 0
        self._file: IO[bytes] | None = None

    def callbacks(self) -> Any:
        return {
            "on_part_begin": self._begin,
            "on_part_data": self._write,
            "on_part_end": self._finish,
            "on_end": self._end,
        }

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _begin(self) -> None:
        self._count += 1
        if self._count > MOST_PARTS:
            raise HTTPException(413, f"Send at most {MOST_PARTS} objects in one request.")
        self._file = (self._folder / str(self._count)).open("wb")

    def _write(self, data: bytes, start: int, end: int) -> None:
        assert self._file
        self._file.write(data[start:end])
        if self._file.tell() > MOST_FILE_BYTES:
            raise HTTPException(413, f"An object may have at most {MOST_FILE_BYTES:,} bytes.")

    def _finish(self) -> None:
        self.close()
        self.whole.append(self._folder / str(self._count))

    def _end(self) -> None:
        self.ended = True


def router(service: Service, admit: Callable[[Request], str]) -> APIRouter:
    routes = APIRouter()

    @routes.post("/dicom-web/studies")
    @routes.post("/dicom-web/studies/{study}")
    async def store(request: Request, who: Annotated[str, Depends(admit)]) -> Response:
        kind, options = parse_options_header(request.headers.get("content-type"))
        if (
            kind != b"multipart/related"
            or b"boundary" not in options
            or options.get(b"type", b"application/dicom") != b"application/dicom"
        ):
            raise HTTPException(415, 'Send multipart/related; type="application/dicom", with a boundary.')
        if intake.is_short_of_space(service.config):
            raise HTTPException(503, "The node's disk is nearly full. Try again later.")
        service.uploads[id(request)] = Transfer(service.ledger.clock(), request.path_params.get("study"))
        try:
            return _answer(await _receive(service, request, options[b"boundary"], who))
        except (ParseError, ClientDisconnect, TimeoutError):
            raise HTTPException(400, "The request is malformed, or broke off. Send it again.") from None
        finally:
            del service.uploads[id(request)]

    return routes


async def _receive(service: Service, request: Request, boundary: bytes, who: str) -> list[intake.Receipt]:
    receipts, chunks = [], request.stream()
    with tempfile.TemporaryDirectory(dir=service.config.data_dir / INCOMING) as folder:
        parts = _Parts(Path(folder))
        parser = MultipartParser(boundary, parts.callbacks())
        try:
            while chunk := await asyncio.wait_for(anext(chunks, b""), SILENCE_SECONDS):
                parser.write(chunk)
                while parts.whole:
                    arguments = (service, parts.whole.pop(0), request.path_params.get("study"), who)
                    receipts.append(await run_in_threadpool(_take, *arguments))
        finally:
            parts.close()
    if not parts.ended or not receipts:
        raise ParseError("incomplete")
    return receipts


def _take(service: Service, path: Path, study_uid: str | None, who: str) -> intake.Receipt:
    try:
        if study_uid and (instance := identify(path)).study_uid != study_uid:
            return intake.Receipt(intake.CANNOT_UNDERSTAND, instance)
        return intake.receive(service.ledger, service.config, path, who)
    except Unidentifiable:
        return intake.Receipt(intake.CANNOT_UNDERSTAND)
    finally:
        path.unlink(missing_ok=True)


def _answer(receipts: list[intake.Receipt]) -> Response:
    stored, failed, reply = [], [], Dataset()
    for receipt in receipts:
        item = reference(receipt.instance.class_uid, receipt.instance.uid) if receipt.instance else Dataset()
        if receipt.status == intake.STORED:
            stored.append(item)
        else:
            item.FailureReason = receipt.status
            failed.append(item)
    if stored:
        reply.ReferencedSOPSequence = stored
    if failed:
        reply.FailedSOPSequence = failed
    return JSONResponse(
        reply.to_json_dict(), 409 if not stored else 202 if failed else 200, media_type="application/dicom+json"
    )
