"""Where results are sent."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import (
    Field,
    StrictBool,
    field_validator,
)

from amdnode.config.fields import ClientTls, Host, Kinds, Name, Peer, Place, Port, Section, is_loopback
from amdnode.domain.revision import KIND_OF_MODALITY, USUAL_KINDS, ResultKind


class _TakesDicom(Section):
    results: Kinds = USUAL_KINDS

    def takes(self, modality: str, *, signed: bool) -> bool:
        return KIND_OF_MODALITY[modality] in self.results


class Destination(Peer, _TakesDicom):
    name: str = ""
    commitment: StrictBool = False

    @property
    def key(self) -> str:
        """What its queue is kept under, so that a destination can move without losing its results."""
        return self.name or self.ae_title


class HttpDestination(Section):
    name: Name
    url: Annotated[str, Field(examples=['"https://pacs.example.org/dicom-web"'])]
    authorization_file: Place | None = None
    tls: ClientTls = ClientTls()

    @property
    def key(self) -> str:
        return self.name

    @field_validator("url")
    @classmethod
    def _encrypted(cls, url: str) -> str:
        parts = urlsplit(url)
        if not parts.hostname or (
            parts.scheme != "https" and (parts.scheme, is_loopback(parts.hostname)) != ("http", True)
        ):
            raise ValueError("give the service's root, starting with https:// (or http:// on loopback)")
        if parts.username or parts.query:
            raise ValueError("leave out the user and the query; credentials go in authorization_file")
        return url.rstrip("/").removesuffix("/studies")


class WebDestination(HttpDestination, _TakesDicom):
    pass


class RecordSystem(Section):
    name: Name
    signed_only: StrictBool = False
    pdf: StrictBool = True

    @property
    def key(self) -> str:
        return self.name

    @property
    def results(self) -> frozenset[ResultKind]:
        """What its messages are made from."""
        return frozenset({"sr", "pdf"} if self.pdf else {"sr"})

    def takes(self, modality: str, *, signed: bool) -> bool:
        return modality == "SR" and (signed or not self.signed_only)


class Hl7Destination(RecordSystem):
    host: Host
    port: Port
    tls: ClientTls | None = None
    pdf: StrictBool = False
    receiving_application: str = ""
    receiving_facility: str = ""
    assigning_authority: str = ""


class FhirDestination(HttpDestination, RecordSystem):
    patient_system: Annotated[str, Field(pattern=r"^[a-z]+:\S+$")] | None = None


type Recipient = Destination | WebDestination | Hl7Destination | FhirDestination
