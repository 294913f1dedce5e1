"""Sends results by DICOMweb STOW-RS."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from xml.etree.ElementTree import ParseError

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset, dcmread

from amdnode.config.destinations import WebDestination
from amdnode.ingest.header import items, numbers, text
from amdnode.node.delivery import answers, http

_JSON = "application/dicom+json"
_PROCESSING_FAILURE = 0x0110
_MALFORMED = (ValueError, LookupError, AttributeError, TypeError, ParseError)


class StowTransport:
    def __init__(self, destination: WebDestination) -> None:
        self._destination = destination

    @contextmanager
    def open(self) -> Iterator[answers.Send]:
        with http.DestinationSession(self._destination, _JSON) as session:
            yield partial(self._send, session)

    def probe(self) -> None:
        """A search for a study that cannot exist. A server that only stores may answer 403, 404 or 405 to it."""
        with http.DestinationSession(self._destination, _JSON, fatal=(401,)) as session:
            session.get(f"{self._destination.url}/studies", params={"StudyInstanceUID": "2.25.0"})

    def check(self) -> str:
        """An empty store request shows that the path and the credentials are right, and stores nothing."""
        with http.DestinationSession(self._destination, _JSON) as session:
            status, _ = self._store(session, [])
        return f"{self._destination.url} answers (HTTP {status} to an empty request)"

    def _send(self, session: http.DestinationSession, parcel: answers.Parcel) -> answers.Answer:
        status, told = self._store(session, [dcmread(parcel.path)])
        # The request held one object, so any failure is that object's.
        for failure in (*items(told, "FailedSOPSequence"), *items(told, "OtherFailuresSequence")):
            (reason,) = numbers(failure, "FailureReason", 1) or (_PROCESSING_FAILURE,)
            return answers.of_failure(int(reason))
        stored = [text(item, "ReferencedSOPInstanceUID") for item in items(told, "ReferencedSOPSequence")]
        if status < 300 and parcel.result.uid in stored:  # a web page that answers 200 to anything has stored nothing
            return answers.ACCEPTED
        return answers.of_http_status(status)

    def _store(self, session: http.DestinationSession, objects: list[Dataset]) -> tuple[int, Dataset]:
        """The HTTP status, and the reply's data set, which is empty if there is none."""
        replies = []

        def note(reply: requests.Response, **_: Any) -> None:
            """The client reads a reply only if its media type has no parameters."""
            reply.headers["Content-Type"] = reply.headers.get("Content-Type", "").split(";")[0].strip().lower()
            replies.append(reply)

        client = DICOMwebClient(self._destination.url, session, callback=note, chunk_size=sys.maxsize)
        client.set_http_retry_params(retry=False, retriable_error_codes=())  # the outbox decides when to try again
        told = Dataset()
        try:
            told = client.store_instances(objects)
        except requests.HTTPError:
            with suppress(*_MALFORMED):
                told = Dataset.from_json(replies[-1].json())
        except _MALFORMED:
            if not replies:
                raise
        return replies[-1].status_code, told
