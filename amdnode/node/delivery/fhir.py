"""Sends records to a FHIR R4 server."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from amdnode.config.destinations import FhirDestination
from amdnode.node.delivery import answers, http
from amdnode.node.network import Unreachable
from amdnode.report.fhir import transaction

_JSON = "application/fhir+json"
_MALFORMED = (ValueError, LookupError, AttributeError, TypeError)


class FhirTransport:
    def __init__(self, destination: FhirDestination) -> None:
        self._destination = destination

    @contextmanager
    def open(self) -> Iterator[answers.Send]:
        with http.DestinationSession(self._destination, _JSON) as session:
            yield partial(self._send, session)

    def probe(self) -> None:
        """A search that finds nothing. A client that may only write is answered 403."""
        with http.DestinationSession(self._destination, _JSON, fatal=(401,)) as session:
            session.get(
                f"{self._destination.url}/DiagnosticReport", params={"identifier": "urn:ietf:rfc:3986|urn:oid:2.25.0"}
            )

    def check(self) -> str:
        url, version = self._destination.url, ""
        with http.DestinationSession(self._destination, _JSON) as session, suppress(*_MALFORMED):
            version = str(session.get(f"{url}/metadata").json()["fhirVersion"])
        if not version.startswith("4."):
            raise Unreachable(f"{url} does not describe itself as a FHIR R4 server; check the url")
        self.probe()
        return f"{url} is a FHIR R4 server"

    def _send(self, session: http.DestinationSession, parcel: answers.Parcel) -> answers.Answer:
        assert parcel.record
        bundle = transaction(parcel.record, self._destination.patient_system)
        reply = session.post(self._destination.url, json=bundle, headers={"Content-Type": _JSON})
        with suppress(*_MALFORMED):
            stored = [entry["response"]["status"].startswith("2") for entry in reply.json()["entry"]]
            if reply.ok and stored.count(True) == len(bundle["entry"]):
                return answers.ACCEPTED
        return answers.of_http_status(reply.status_code)
