"""The TOML file as typed, validated settings."""

import difflib
import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from amdnode.errors import UserError
from amdnode.nets.device import Device
from amdnode.revision import KIND_OF_MODALITY, USUAL_KINDS, ResultKind
from amdnode.toml_file import key_path, read_toml, wrong_value

_LISTS = ("senders", "destinations", "web_destinations", "users")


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


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


AeTitle = Annotated[str, AfterValidator(_ae_title), Field(examples=['"PACS"'])]
Host = Annotated[str, AfterValidator(_host), Field(examples=['"127.0.0.1"'])]
Port = Annotated[int, Field(ge=1, le=65535, examples=["4242"])]
Place = Annotated[Path, BeforeValidator(_anchored)]
Pem = Annotated[Place, Field(examples=['"file.pem"'])]
Name = Annotated[str, Field(min_length=1, examples=['"a-name"'])]
Kinds = Annotated[frozenset[Annotated[ResultKind, BeforeValidator(_lower)]], Field(min_length=1)]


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


class Listener(Section):
    ae_title: AeTitle = "AMDNODE"
    host: Host = "127.0.0.1"
    port: Port = 11112
    quiet_seconds: Annotated[float, Field(gt=0, le=86400)] = 30
    tls: Tls | None = None


class Sender(Section):
    ae_title: AeTitle
    host: Host


class Peer(Sender):
    port: Port
    tls: ClientTls | None = None


class Destination(Peer):
    name: str = ""
    results: Kinds = USUAL_KINDS
    commitment: StrictBool = False

    @property
    def key(self) -> str:
        """What its queue is kept under, so that a destination can move without losing its results."""
        return self.name or self.ae_title


class WebDestination(Section):
    name: Name
    url: Annotated[str, Field(examples=['"https://pacs.example.org/dicom-web"'])]
    results: Kinds = USUAL_KINDS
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
            raise ValueError("give the DICOMweb root, starting with https:// (or http:// on loopback)")
        if parts.username or parts.query:
            raise ValueError("leave out the user and the query; credentials go in authorization_file")
        return url.rstrip("/").removesuffix("/studies")


class Archive(Peer):
    retrieve: Annotated[Literal["move", "get"], BeforeValidator(_lower)] = "move"
    fetch_priors: StrictBool = False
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


class Analysis(Section):
    workers: Annotated[int, Field(ge=1, le=64)] = 1
    image_seconds: Annotated[float, Field(gt=0, le=86400)] = 600
    device: Annotated[Device, BeforeValidator(_lower)] = "auto"
    models_dir: Place | None = None
    protocols_dir: Place | None = None
    cluster: Cluster | None = None


class Graders(Section):
    quality_percent: Annotated[float, Field(ge=0, le=100)] = 10
    list_days: Annotated[float, Field(gt=0)] = 30


class User(Section):
    name: Annotated[Name, Field(pattern="^[^:]+$")]
    password_hash: Annotated[str, Field(examples=['"what `amdnode password` printed"'])]
    role: Annotated[Literal["staff", "metrics", "sender"], BeforeValidator(_lower)] = "staff"

    @field_validator("password_hash")
    @classmethod
    def _hashed(cls, value: str) -> str:
        if not re.fullmatch(r"scrypt:[0-9a-f]{32}:[0-9a-f]{64}", value):
            raise PydanticCustomError("secret", "it must be what `amdnode password` prints, not the password itself")
        return value


class Console(Section):
    enabled: StrictBool = True
    host: Host = "127.0.0.1"
    port: Port = 11180
    names: tuple[Host, ...] = ()
    tls: ServerTls | None = None
    users: tuple[User, ...] = ()

    @property
    def needs_login(self) -> bool:
        return any(user.role == "staff" for user in self.users) or not all(map(is_loopback, (self.host, *self.names)))

    @model_validator(mode="after")
    def _guarded(self) -> Self:
        if self.enabled and not is_loopback(self.host) and not (self.tls and self.users):
            raise ValueError("off loopback the console needs tls and at least one [[console.users]]")
        return self


class Config(Section):
    data_dir: Annotated[Place, Field(examples=['"/var/lib/amdnode"'])]
    keep_days: Annotated[float, Field(ge=0)] = 30
    min_free_gb: Annotated[float, Field(ge=0)] = 2
    shadow: StrictBool = False
    listener: Listener = Listener()
    analysis: Analysis = Analysis()
    graders: Graders = Graders()
    console: Console = Console()
    archive: Archive | None = None
    senders: Annotated[list[Sender], Field(min_length=1)]
    web_destinations: list[WebDestination] = []
    destinations: Annotated[list[Destination], Field(validate_default=True)] = []

    @property
    def recipients(self) -> list[Destination | WebDestination]:
        return [*self.destinations, *self.web_destinations]

    def recipients_of(self, modality: str) -> list[str]:
        return [one.key for one in self.recipients if KIND_OF_MODALITY[modality] in one.results]

    @field_validator("destinations")
    @classmethod
    def _distinct(cls, destinations: list[Destination], info: ValidationInfo) -> list[Destination]:
        keys = [one.key for one in (*destinations, *info.data.get("web_destinations", ()))]
        if not keys and not info.data.get("shadow") and "web_destinations" in info.data:
            raise PydanticCustomError("too_short", "")
        if len(set(keys)) < len(keys):
            raise ValueError('two destinations share an AE title or name; give each a different name = "..."')
        return destinations


def load_config(path: Path) -> Config:
    try:
        content = read_toml(path, "Name the config file with --config.")
        return Config.model_validate(content, context=path.resolve().parent)
    except ValidationError as error:
        raise UserError("\n".join(f"{path}: {_explain(problem)}" for problem in error.errors())) from None


def _explain(problem: Any) -> str:
    key = key_path(problem["loc"])
    *sections, name = [part for part in problem["loc"] if isinstance(part, str)]
    model: Any = Config
    for section in sections:
        annotation = model.model_fields[section].annotation
        model = (get_args(annotation) or (annotation,))[0]
    match problem["type"]:
        case "extra_forbidden" if sections and name in Config.model_fields:
            return f"{key} is in the wrong place. Move it to the top of the file, above the first [section]."
        case "extra_forbidden":
            close = difflib.get_close_matches(name.lower(), model.model_fields, 1)
            fix = f"Did you mean {close[0]}?" if close else f"The keys here are {', '.join(model.model_fields)}."
            return f"{key} is not a setting. {fix}"
        case "missing" | "too_short" | "list_type" | "tuple_type" if name in _LISTS:
            return f"{key} needs at least one section headed [[{key}]], with double brackets."
        case "missing":
            return f"{key} is missing. Add a line such as {name} = {model.model_fields[name].examples[0]}."
        case "model_type":
            return f"{key} must be a section of keys. The keys go under a heading such as [listener] or [[senders]]."
        case "frozen_set_type" | "tuple_type":
            return f'{key} must be a list in square brackets, such as {name} = ["first", "second"].'
    return wrong_value(problem | {"input": {}} if problem["type"] == "secret" or name == "url" else problem)
