"""Ranges of days, in the node's own time zone."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from amdnode.support.errors import UserError


@dataclass(frozen=True)
class Days:
    """Both ends are included. An end that is None is open."""

    first: date | None = None
    last: date | None = None

    def __post_init__(self) -> None:
        if any(day and not 1900 <= day.year <= 2999 for day in (self.first, self.last)):
            raise UserError("Give dates between the years 1900 and 2999.")
        if self.first and self.last and self.first > self.last:
            raise UserError(f"The first day, {self.first}, is after the last, {self.last}.")

    @property
    def start(self) -> float:
        return datetime.combine(self.first, time()).timestamp() if self.first else 0

    @property
    def end(self) -> float:
        return datetime.combine(self.last + timedelta(1), time()).timestamp() if self.last else float("inf")
