"""Result objects, and where each has been sent."""

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column, relationship

from amdnode.node.ledger.schema.base import OWNED, ZERO, Table
from amdnode.node.ledger.schema.studies import Revision

PENDING, SENT, REFUSED = "pending", "sent", "refused"


class Result(Table):
    __tablename__ = "results"
    revision_id: Mapped[int] = mapped_column(ForeignKey("revisions.id"), index=True)
    modality: Mapped[str]
    class_uid: Mapped[str]
    uid: Mapped[str]
    series_uid: Mapped[str]
    file: Mapped[str | None]
    checksum: Mapped[str | None]  # SHA-256 of the file
    signed: Mapped[int | None]  # the version of the signed grade that it reports
    revision: Mapped[Revision] = relationship(back_populates="results")
    deliveries: Mapped[list[Delivery]] = relationship(back_populates="result", cascade=OWNED)


class Delivery(Table):
    __tablename__ = "deliveries"
    __table_args__ = (Index("ix_deliveries_queue", "state", "destination", "retry_at"),)
    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), index=True)
    destination: Mapped[str]
    state: Mapped[str] = mapped_column(default=PENDING)
    queued: Mapped[float] = mapped_column(**ZERO)
    failures: Mapped[int] = mapped_column(default=0)
    strikes: Mapped[int] = mapped_column(default=0)  # failures that seem to be this object's own; see Outbox
    first_failure: Mapped[float | None]
    retry_at: Mapped[float] = mapped_column(default=0)
    problem: Mapped[str | None]
    uncommitted: Mapped[bool] = mapped_column(index=True, **ZERO)  # sent, and its storage commitment is awaited
    transaction: Mapped[str | None]  # of that commitment
    commitment_failures: Mapped[int] = mapped_column(**ZERO)
    result: Mapped[Result] = relationship(back_populates="deliveries")


class DestinationState(Table):
    __tablename__ = "destinations"
    name: Mapped[str] = mapped_column(unique=True)
    last_accepted: Mapped[float | None]
    problem: Mapped[str | None]
