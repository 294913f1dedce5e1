"""What a destination's answer means for the object that it was sent."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

from pynetdicom.status import code_to_category

from amdnode.node.ledger.schema.deliveries import Result

if TYPE_CHECKING:
    from amdnode.report.record import Record


class Disposition(Enum):
    ACCEPTED = auto()
    REFUSED = auto()  # this very object, and no later try can go better
    UNAVAILABLE = auto()  # the destination is full, busy or misconfigured; the object is not at fault
    FAILED = auto()  # either of those two: the answer does not say which


@dataclass(frozen=True)
class Answer:
    disposition: Disposition
    problem: str | None = None


@dataclass(frozen=True)
class Parcel:
    path: Path
    result: Result
    record: Record | None = None  # for a record system


ACCEPTED = Answer(Disposition.ACCEPTED)
type Send = Callable[[Parcel], Answer | None]  # None if the connection had already closed
_ALREADY_THERE = 0x0111
_FAILURES = (
    (range(0xA700, 0xA800), Disposition.UNAVAILABLE, "out of resources"),
    ((0x0213,), Disposition.UNAVAILABLE, "resource limitation"),
    ((0x0124,), Disposition.UNAVAILABLE, "not authorised"),
    ((0x0122,), Disposition.REFUSED, "SOP class not supported"),
    (range(0xA900, 0xAA00), Disposition.REFUSED, "data set does not match SOP class"),
    (range(0xC000, 0xD000), Disposition.FAILED, "cannot understand"),
    ((0x0110,), Disposition.FAILED, "processing failure"),
)


def of_status(status: int) -> Answer:
    """A C-STORE response's."""
    if status == _ALREADY_THERE or code_to_category(status) in ("Success", "Warning"):
        return ACCEPTED
    return of_failure(status)


def of_failure(status: int) -> Answer:
    """The status of an object that was not stored, whatever range the number is in."""
    for statuses, disposition, meaning in _FAILURES:
        if status in statuses:
            return Answer(disposition, f"the destination answered with status {status:04X}, {meaning}")
    return Answer(Disposition.FAILED, f"the destination answered with failure status {status:04X}")


def of_http_status(status: int) -> Answer:
    """For a reply that does not confirm the object."""
    about_object = status in (202, 400, 409, 412, 413, 422, 500)
    problem = f"the destination answered HTTP {status} without confirming the object"
    return Answer(Disposition.FAILED if about_object else Disposition.UNAVAILABLE, problem)
