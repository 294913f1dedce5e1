"""Sends results by DICOMweb STOW-RS.

dicomweb-client is not used here: it follows redirects, and takes a reply whose media type names a charset for an
empty one, so that it cannot tell a stored object from a failed one.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import requests
from pydicom import Dataset

from amdnode.config.destinations import WebDestination
from amdnode.ingest.header import items, numbers, text
from amdnode.node.delivery import answers, http
from amdnode.node.ledger.schema.deliveries import Result

_JSON = "application/dicom+json"
_PROCESSING_FAILURE = 0x0110


class StowTransport:
    def __init__(self, destination: WebDestination) -> None:
        self._destination, self._url = destination, f"{destination.url}/studies"

    @contextmanager
    def open(self) -> Iterator[answers.Send]:
        with http.open_session(self._destination, _JSON) as session:
            yield partial(self._send, session)

    def probe(self) -> None:
        """A search for a study that cannot exist. A server that only stores may answer 403, 404 or 405 to it."""
        with http.open_session(self._destination, _JSON) as session:
            http.request(session, "GET", self._url, (401,), params={"StudyInstanceUID": "2.25.0"})

    def check(self) -> str:
        """An empty store request shows that the path and the credentials are right, and stores nothing."""
        with http.open_session(self._destination, _JSON) as session:
            reply = self._post(session, None)
        return f"{self._destination.url} answers (HTTP {reply.status_code} to an empty request)"

    def _send(self, session: requests.Session, path: Path, result: Result) -> answers.Answer:
        reply, told = self._post(session, path.read_bytes()), Dataset()
        with suppress(ValueError, LookupError, AttributeError, TypeError):
            told = Dataset.from_json(reply.json())
        # The request held one object, so any failure is that object's.
        for failure in (*items(told, "FailedSOPSequence"), *items(told, "OtherFailuresSequence")):
            (reason,) = numbers(failure, "FailureReason", 1) or (_PROCESSING_FAILURE,)
            return answers.of_failure(int(reason))
        stored = [text(item, "ReferencedSOPInstanceUID") for item in items(told, "ReferencedSOPSequence")]
        if reply.ok and result.uid in stored:  # a web page that answers 200 to anything has stored nothing
            return answers.ACCEPTED
        return answers.of_http_status(reply.status_code)

    def _post(self, session: requests.Session, content: bytes | None) -> requests.Response:
        boundary = secrets.token_hex(16)
        start = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        body = (start + content + b"\r\n" if content else b"") + f"--{boundary}--\r\n".encode()
        headers = {"Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}'}
        return http.request(session, "POST", self._url, data=body, headers=headers)
