"""The ways to a destination, behind one interface."""

from contextlib import AbstractContextManager
from typing import Protocol

from amdnode.config.destinations import Destination, FhirDestination, Hl7Destination, Recipient, WebDestination
from amdnode.node.delivery.answers import Send
from amdnode.node.delivery.dimse import DimseTransport
from amdnode.node.delivery.fhir import FhirTransport
from amdnode.node.delivery.mllp import MllpTransport
from amdnode.node.delivery.stow import StowTransport


class Transport(Protocol):
    """Each method raises Unreachable or UserError if the destination cannot be used."""

    def open(self) -> AbstractContextManager[Send]:
        """A connection for several objects."""

    def probe(self) -> None:
        """A test that is light enough to repeat all day."""

    def check(self) -> str:
        """The thorough test, for `amdnode check`. Gives what it found."""


def transport_to(destination: Recipient, title: str) -> Transport:
    match destination:
        case Destination():
            return DimseTransport(title, destination)
        case WebDestination():
            return StowTransport(destination)
        case Hl7Destination():
            return MllpTransport(title, destination)
        case FhirDestination():
            return FhirTransport(destination)
