"""What the sections of the config file are made of."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
)

from amdnode.domain.revision import ResultKind


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _ae_title(title: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title):
        raise ValueError("use 1 to 16 ASCII characters, and no backslash")
    return title


def _host(host: str) -> str:
    if not re.fullmatch(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*", host, re.ASCII):
        raise ValueError("give one IP address or host name, with no port, range or http://")
    return host


def _anchored(path: object, info: ValidationInfo) -> object:
    """A relative path is taken from the config file's own folder."""
    if not isinstance(path, str):
        return path
    if not path.strip():
        raise ValueError("name a file or folder")
    return (Path(info.context or ".") / Path(path.strip()).expanduser()).absolute()


def lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


AeTitle = Annotated[str, AfterValidator(_ae_title), Field(examples=['"PACS"'])]
Host = Annotated[str, AfterValidator(_host), Field(examples=['"127.0.0.1"'])]
Port = Annotated[int, Field(ge=1, le=65535, examples=["4242"])]
Place = Annotated[Path, BeforeValidator(_anchored)]
Pem = Annotated[Place, Field(examples=['"file.pem"'])]
Name = Annotated[str, Field(min_length=1, examples=['"a-name"'])]
Kinds = Annotated[frozenset[Annotated[ResultKind, BeforeValidator(lower_case)]], Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _no_switches(cls, value: object, info: ValidationInfo) -> object:
        """`keep_days = false` would otherwise mean 0, and purge at once."""
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError("give a value, not true or false")
        return value


class Tls(Section):
    """Our own certificate and key, and the authority that signed the other side's."""

    certificate: Pem
    key: Pem
    ca: Pem


class ClientTls(Section):
    ca: Pem | None = None  # the system's authorities
    certificate: Pem | None = None
    key: Pem | None = None


class ServerTls(Section):
    certificate: Pem
    key: Pem


class Sender(Section):
    ae_title: AeTitle
    host: Host


class Peer(Sender):
    port: Port
    tls: ClientTls | None = None
