"""What the node notes about its own running. None of it names a patient."""

from typing import Any

from sqlalchemy import JSON, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from amdnode.node.ledger.schema.base import Table

ASSOCIATION, OBJECT, DROPPED = "association", "object", "dropped"


class Rejection(Table):
    """A sender turned away, an object refused, or an object that is no eye image, dropped. Repeats are counted."""

    __tablename__ = "rejections"
    __table_args__ = (UniqueConstraint("kind", "ae_title", "host", "reason"),)
    kind: Mapped[str]
    ae_title: Mapped[str]  # for STOW-RS, the user
    host: Mapped[str]
    reason: Mapped[str]
    remedy: Mapped[str]
    first_time: Mapped[float]
    time: Mapped[float]
    count: Mapped[int]


class NodeState(Table):
    """Named times, which outlast a restart and which the daemon and the commands share."""

    __tablename__ = "node_state"
    name: Mapped[str] = mapped_column(unique=True)
    time: Mapped[float]


class Camera(Table):
    __tablename__ = "cameras"
    device: Mapped[str] = mapped_column(unique=True)
    time: Mapped[float]
    exposures: Mapped[list[Any]] = mapped_column(JSON)  # its latest, oldest first
    spots: Mapped[int]  # of dirt; 0 once it is clean
