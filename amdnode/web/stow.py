"""Takes objects over DICOMweb STOW-RS. Each part streams to the disk, and is then stored as C-STORE's are."""

import asyncio
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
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
from amdnode.node.service import Service
from amdnode.report.common import reference

MOST_PARTS = 2 * MOST_FRAMES


class _Parts:
    """Writes each part of the request to a file of its own, which counts as a transfer until it is stored."""

    def __init__(self, folder: Path, service: Service) -> None:
        self.whole: list[Path] = []
        self.ended = False
        self._folder, self._service, self._count = folder, service, 0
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
        for number in range(1, self._count + 1):
            self._service.uploads.end(self._folder / str(number))

    def _begin(self) -> None:
        self._count += 1
        if self._count > MOST_PARTS:
            raise HTTPException(413, f"Send at most {MOST_PARTS} objects in one request.")
        self._file = (path := self._folder / str(self._count)).open("wb")
        self._service.uploads.begin(path, self._service.ledger.clock())

    def _write(self, data: bytes, start: int, end: int) -> None:
        assert self._file
        self._file.write(data[start:end])
        self._file.flush()  # the dispatcher reads the header, to see which study must wait
        if self._file.tell() > MOST_FILE_BYTES:
            raise HTTPException(413, f"An object may have at most {MOST_FILE_BYTES:,} bytes.")

    def _finish(self) -> None:
        assert self._file
        self._file.close()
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
            kind.lower() != b"multipart/related"
            or b"boundary" not in options
            or options.get(b"type", b"application/dicom").lower() != b"application/dicom"
        ):
            raise HTTPException(415, 'Send multipart/related; type="application/dicom", with a boundary.')
        if intake.is_short_of_space(service.config):
            raise HTTPException(503, "The node's disk is nearly full. Try again later.")
        origin = intake.Origin(who, request.client.host if request.client else "")
        try:
            return _answer(await _receive(service, request, options[b"boundary"], origin))
        except ParseError, ClientDisconnect, TimeoutError:
            raise HTTPException(400, "The request is malformed, or broke off. Send it again.") from None

    return routes


async def _receive(service: Service, request: Request, boundary: bytes, origin: intake.Origin) -> list[intake.Receipt]:
    receipts, chunks = [], request.stream()
    with tempfile.TemporaryDirectory(dir=service.config.data_dir / INCOMING) as folder:
        parts = _Parts(Path(folder), service)
        parser = MultipartParser(boundary, parts.callbacks())
        try:
            while chunk := await asyncio.wait_for(anext(chunks, b""), SILENCE_SECONDS):
                parser.write(chunk)
                while parts.whole:
                    arguments = (service, parts.whole.pop(0), request.path_params.get("study"), origin)
                    receipts.append(await run_in_threadpool(_take, *arguments))
        finally:
            parts.close()
    if not parts.ended or not receipts:
        raise ParseError("incomplete")
    return receipts


def _take(service: Service, path: Path, study_uid: str | None, origin: intake.Origin) -> intake.Receipt:
    try:
        with suppress(Unidentifiable):  # intake refuses that, and records it
            if study_uid and (instance := identify(path)).study_uid != study_uid:
                return intake.Receipt(intake.CANNOT_UNDERSTAND, instance)
        return intake.receive(service.ledger, service.config, path, origin)
    finally:
        service.uploads.end(path)
        path.unlink(missing_ok=True)


def _answer(receipts: list[intake.Receipt]) -> Response:
    """PS3.18 Table I.1-1. The Retrieve URLs are empty, since nothing can be retrieved from the node."""
    reply, sequences = Dataset(), defaultdict(list)
    reply.RetrieveURL = None
    for receipt in receipts:
        item = reference(receipt.instance.class_uid, receipt.instance.uid) if receipt.instance else Dataset()
        if receipt.status == intake.STORED:
            item.RetrieveURL = None
            sequences["ReferencedSOPSequence"].append(item)
        else:
            item.FailureReason = receipt.status
            sequences["FailedSOPSequence" if receipt.instance else "OtherFailuresSequence"].append(item)
    for keyword, entries in sequences.items():
        setattr(reply, keyword, entries)
    status = 409 if "ReferencedSOPSequence" not in sequences else 202 if len(sequences) > 1 else 200
    return JSONResponse(reply.to_json_dict(), status, media_type="application/dicom+json")
