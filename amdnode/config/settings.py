"""The whole config, and the sections for receiving and analysis."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    StrictBool,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from amdnode.config.console import Console, Graders
from amdnode.config.destinations import Destination, FhirDestination, Hl7Destination, Recipient, WebDestination
from amdnode.config.fields import AeTitle, Host, Peer, Place, Port, Section, Sender, Tls, is_loopback, lower_case
from amdnode.nets.device import Device


class Listener(Section):
    ae_title: AeTitle = "AMDNODE"
    host: Host = "127.0.0.1"
    port: Port = 11112
    quiet_seconds: Annotated[float, Field(gt=0, le=86400)] = 30
    tls: Tls | None = None


class Archive(Peer):
    retrieve: Annotated[Literal["move", "get"], BeforeValidator(lower_case)] = "move"
    fetch_priors: StrictBool = False
    catch_up: StrictBool = False
    most_priors: Annotated[int, Field(ge=1, le=1000)] = 10


class Cluster(Section):
    scheduler: Annotated[str, Field(examples=['"tls://scheduler.example.org:8786"'])]
    tls: Tls | None = None

    @model_validator(mode="after")
    def _encrypted(self) -> Self:
        parts = urlsplit(self.scheduler)
        plain = parts.scheme == "tcp" and is_loopback(parts.hostname or "") and not self.tls
        if not parts.port or not (plain or (parts.scheme == "tls" and self.tls)):
            raise ValueError("give scheduler as tls://HOST:PORT together with tls, or as tcp://127.0.0.1:PORT")
        return self


class AnalysisSettings(Section):
    workers: Annotated[int, Field(ge=1, le=64)] = 1
    image_seconds: Annotated[float, Field(gt=0, le=86400)] = 600
    device: Annotated[Device, BeforeValidator(lower_case)] = "auto"
    models_dir: Place | None = None
    protocols_dir: Place | None = None
    cluster: Cluster | None = None


class Config(Section):
    data_dir: Annotated[Place, Field(examples=['"/var/lib/amdnode"'])]
    keep_days: Annotated[float, Field(ge=0)] = 30
    min_free_gb: Annotated[float, Field(ge=0)] = 2
    shadow: StrictBool = False
    listener: Listener = Listener()
    analysis: AnalysisSettings = AnalysisSettings()
    graders: Graders = Graders()
    console: Console = Console()
    archive: Archive | None = None
    senders: Annotated[list[Sender], Field(min_length=1)]
    web_destinations: list[WebDestination] = []
    hl7_destinations: list[Hl7Destination] = []
    fhir_destinations: list[FhirDestination] = []
    destinations: Annotated[list[Destination], Field(validate_default=True)] = []

    @property
    def recipients(self) -> list[Recipient]:
        return [*self.destinations, *self.web_destinations, *self.hl7_destinations, *self.fhir_destinations]

    def recipients_of(self, modality: str, *, signed: bool = False) -> list[str]:
        return [one.key for one in self.recipients if one.takes(modality, signed=signed)]

    @field_validator("destinations")
    @classmethod
    def _distinct(cls, destinations: list[Destination], info: ValidationInfo) -> list[Destination]:
        others = [info.data.get(f"{kind}_destinations") for kind in ("web", "hl7", "fhir")]  # None if it is invalid
        keys = [one.key for listed in (destinations, *others) for one in listed or ()]
        if not keys and not info.data.get("shadow") and None not in others:
            raise PydanticCustomError("too_short", "")
        if len(set(keys)) < len(keys):
            raise ValueError('two destinations share an AE title or name; give each a different name = "..."')
        return destinations
