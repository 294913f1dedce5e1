"""The console's settings: its users, and the grader's list."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    StrictBool,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from amdnode.config.fields import Host, Name, Port, Section, ServerTls, is_loopback, lower_case


class Graders(Section):
    quality_percent: Annotated[float, Field(ge=0, le=100)] = 10
    list_days: Annotated[float, Field(gt=0)] = 30


class User(Section):
    name: Annotated[Name, Field(pattern="^[^:]+$")]
    password_hash: Annotated[str, Field(examples=['"what `amdnode password` printed"'])]
    role: Annotated[Literal["staff", "metrics", "sender"], BeforeValidator(lower_case)] = "staff"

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
    def metrics_need_login(self) -> bool:
        """Metrics name no patient, so on loopback they are open until the console has a staff user."""
        return any(user.role == "staff" for user in self.users) or not all(map(is_loopback, (self.host, *self.names)))

    @model_validator(mode="after")
    def _guarded(self) -> Self:
        if self.enabled and not is_loopback(self.host) and not (self.tls and self.users):
            raise ValueError("off loopback the console needs tls and at least one [[console.users]]")
        return self
