"""The ledger's tables. A change here needs a migration in migrations/versions."""

from typing import Any, ClassVar

from sqlalchemy import JSON, Double, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

PENDING, SENT, REFUSED = "pending", "sent", "refused"
# A study's turn: what a clinician is waiting for, then back-filled history, then a new look at a study's history.
FRESH, BACKFILL, REVISIT = 0, 1, 2
_ZERO: dict[str, Any] = {"default": 0, "server_default": "0"}
_OWNED = "all, delete-orphan"


class Table(DeclarativeBase):
    """Times are seconds since the epoch. Files are relative to the data folder, and None once purged."""

    type_annotation_map: ClassVar[dict[Any, Any]] = {dict[str, Any]: JSON(none_as_null=True), float: Double}
    id: Mapped[int] = mapped_column(primary_key=True)


class Study(Table):
    __tablename__ = "studies"
    __table_args__ = (Index("ix_studies_queue", "waiting", "turn", "last_arrival"),)
    uid: Mapped[str] = mapped_column(unique=True)
    last_arrival: Mapped[float]
    arrivals: Mapped[int] = mapped_column(default=0)  # an analysis counts only if this did not change meanwhile
    waiting: Mapped[bool]  # holds something that is not yet analysed
    turn: Mapped[int] = mapped_column(**_ZERO)
    on_disk: Mapped[bool] = mapped_column(index=True)
    failures: Mapped[int] = mapped_column(default=0)
    strikes: Mapped[int] = mapped_column(**_ZERO)  # failures that the study itself may have caused
    set_aside: Mapped[bool] = mapped_column(**_ZERO)
    retry_at: Mapped[float] = mapped_column(default=0)
    problem: Mapped[str | None]
    backfill: Mapped[bool] = mapped_column(**_ZERO)  # pulled for its measurements alone
    patient_id: Mapped[str | None] = mapped_column(index=True)
    patient_name: Mapped[str | None]
    accession: Mapped[str | None]
    date: Mapped[str | None]
    visit: Mapped[dict[str, Any] | None]
    compared: Mapped[str | None]  # a digest of the earlier visits that its latest revision was compared with
    wants_priors: Mapped[bool] = mapped_column(index=True, **_ZERO)
    listed: Mapped[str | None] = mapped_column(index=True)  # why it is on the grader's list, until acknowledged
    listed_at: Mapped[float | None]
    instances: Mapped[list["StoredInstance"]] = relationship(order_by="StoredInstance.arrival", cascade=_OWNED)
    revisions: Mapped[list["Revision"]] = relationship(
        order_by="Revision.number", back_populates="study", cascade=_OWNED
    )


class StoredInstance(Table):
    __tablename__ = "instances"
    __table_args__ = (UniqueConstraint("study_id", "uid"),)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    uid: Mapped[str]
    arrival: Mapped[int]
    file: Mapped[str | None]
    digest: Mapped[str | None]  # of the eye image as it was last analysed
    declined: Mapped[str | None]  # the reason
    patient_id: Mapped[str | None] = mapped_column(index=True)


class Revision(Table):
    __tablename__ = "revisions"
    __table_args__ = (UniqueConstraint("study_id", "number"),)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    number: Mapped[int]
    created: Mapped[float]
    summary: Mapped[dict[str, Any]]
    shadow: Mapped[bool] = mapped_column(**_ZERO)  # made in shadow mode, and so never queued
    patient_id: Mapped[str | None] = mapped_column(index=True)  # whose name its results bear
    study: Mapped[Study] = relationship(back_populates="revisions")
    results: Mapped[list["Result"]] = relationship(order_by="Result.id", back_populates="revision", cascade=_OWNED)


class Result(Table):
    __tablename__ = "results"
    revision_id: Mapped[int] = mapped_column(ForeignKey("revisions.id"), index=True)
    modality: Mapped[str]
    class_uid: Mapped[str]
    uid: Mapped[str]
    series_uid: Mapped[str]
    file: Mapped[str | None]
    revision: Mapped[Revision] = relationship(back_populates="results")
    deliveries: Mapped[list["Delivery"]] = relationship(back_populates="result", cascade=_OWNED)


class Delivery(Table):
    __tablename__ = "deliveries"
    __table_args__ = (Index("ix_deliveries_queue", "state", "destination", "retry_at"),)
    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), index=True)
    destination: Mapped[str]
    state: Mapped[str] = mapped_column(default=PENDING)
    failures: Mapped[int] = mapped_column(default=0)
    strikes: Mapped[int] = mapped_column(default=0)  # failures while the destination was taking other objects
    first_failure: Mapped[float | None]
    retry_at: Mapped[float] = mapped_column(default=0)
    problem: Mapped[str | None]
    uncommitted: Mapped[bool] = mapped_column(index=True, **_ZERO)  # sent, and its storage commitment is awaited
    transaction: Mapped[str | None]  # of that commitment
    result: Mapped[Result] = relationship(back_populates="deliveries")


class Peer(Table):
    __tablename__ = "destinations"
    name: Mapped[str] = mapped_column(unique=True)
    last_accepted: Mapped[float | None]
    problem: Mapped[str | None]


class Event(Table):
    """The audit trail. It names studies and objects by UID alone."""

    __tablename__ = "events"
    time: Mapped[float] = mapped_column(index=True)
    action: Mapped[str]
    who: Mapped[str]
    study_uid: Mapped[str | None] = mapped_column(index=True)
    object_uid: Mapped[str | None]


class Tally(Table):
    """Images by the device that took them, and by whether they were graded, abstained on or declined."""

    __tablename__ = "tallies"
    __table_args__ = (UniqueConstraint("device", "outcome"),)
    device: Mapped[str]
    outcome: Mapped[str]
    count: Mapped[int]
