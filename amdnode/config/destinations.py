"""Where results are sent."""

from typing import Annotated, TypeAlias
from urllib.parse import urlsplit

from pydantic import (
    Field,
    StrictBool,
    field_validator,
)

from amdnode.config.fields import ClientTls, Kinds, Name, Peer, Place, Section, is_loopback
from amdnode.domain.revision import USUAL_KINDS


class Destination(Peer):
    name: str = ""
    results: Kinds = USUAL_KINDS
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


class WebDestination(HttpDestination):
    results: Kinds = USUAL_KINDS


Recipient: TypeAlias = Destination | WebDestination
