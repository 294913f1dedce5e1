"""The console's settings: its users, and the grader's list."""

import re
from collections import Counter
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

Days = Annotated[float, Field(gt=0)]
Role = Literal["staff", "grader", "operator", "photographer", "metrics", "sender"]


class DueDays(Section):
    """How long a listed case may wait before it is overdue."""

    urgent: Days = 1
    review: Days = 7
    routine: Days = 21


class Graders(Section):
    quality_percent: Annotated[float, Field(ge=0, le=100)] = 10
    list_days: Days = 30
    due_days: DueDays = DueDays()
    second_grading: StrictBool = False


class User(Section):
    name: Annotated[Name, Field(pattern="^[^:]+$")]
    password_hash: Annotated[str, Field(examples=['"what `amdnode password` printed"'])]
    role: Annotated[Role, BeforeValidator(lower_case)] = "staff"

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
    idle_minutes: Annotated[float, Field(gt=0, le=720)] = 15

    @property
    def metrics_need_login(self) -> bool:
        """Metrics name no patient, so on loopback they are open until a person has a login."""
        people = [user for user in self.users if user.role not in ("metrics", "sender")]
        return bool(people) or not all(map(is_loopback, (self.host, *self.names)))

    @property
    def graders(self) -> list[str]:
        return [user.name for user in self.users if user.role in ("staff", "grader")]

    @field_validator("users")
    @classmethod
    def _distinct(cls, users: tuple[User, ...]) -> tuple[User, ...]:
        for name, count in Counter(user.name for user in users).items():
            if count > 1:
                raise ValueError(f'two users are called "{name}"; give each a name of their own')
        return users

    @model_validator(mode="after")
    def _guarded(self) -> Self:
        if self.enabled and not is_loopback(self.host) and not (self.tls and self.users):
            raise ValueError("off loopback the console needs tls and at least one [[console.users]]")
        return self
