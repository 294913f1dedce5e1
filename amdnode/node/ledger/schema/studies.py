"""Studies, their images and their revisions."""

from typing import TYPE_CHECKING, Any

from sqlalchemy import JSON, Dialect, ForeignKey, Index, TypeDecorator, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from amdnode.domain.results import StudyResult
from amdnode.node.ledger.schema.base import OWNED, ZERO, Table

if TYPE_CHECKING:
    from amdnode.node.ledger.schema.deliveries import Result

# The order of the analysis queue: routed studies, then pulled ones, then those that are analysed again.
FRESH, BACKFILL, REVISIT = 0, 1, 2
MOST_QUIET_TIMES = 10  # a study that keeps receiving is analysed after this many at the latest


class _ResultJson(TypeDecorator[StudyResult]):
    impl, cache_ok = JSON, True

    def process_bind_param(self, value: StudyResult | None, dialect: Dialect) -> Any:
        return value and value.model_dump(mode="json")

    def process_result_value(self, value: Any, dialect: Dialect) -> StudyResult | None:
        return value and StudyResult.model_validate(value)


class Study(Table):
    __tablename__ = "studies"
    __table_args__ = (Index("ix_studies_queue", "waiting", "turn", "last_arrival"),)
    uid: Mapped[str] = mapped_column(unique=True)
    last_arrival: Mapped[float]
    arrivals: Mapped[int] = mapped_column(default=0)  # an analysis counts only if this did not change meanwhile
    prepared: Mapped[int] = mapped_column(**ZERO)  # the arrivals up to this one have been analysed ahead of the study
    waiting: Mapped[bool]  # holds something that is not yet analysed
    waiting_since: Mapped[float] = mapped_column(**ZERO)
    turn: Mapped[int] = mapped_column(**ZERO)
    on_disk: Mapped[bool] = mapped_column(index=True)
    failures: Mapped[int] = mapped_column(default=0)
    strikes: Mapped[int] = mapped_column(**ZERO)  # failures that the study itself may have caused
    set_aside: Mapped[bool] = mapped_column(**ZERO)
    retry_at: Mapped[float] = mapped_column(default=0)
    problem: Mapped[str | None]  # why its last analysis failed, in whole or in part
    reanalyse_at: Mapped[float | None] = mapped_column(index=True)
    reanalyses: Mapped[int] = mapped_column(**ZERO)  # made by the node itself, since the first failure
    backfill: Mapped[bool] = mapped_column(**ZERO)  # pulled for its measurements alone
    patient_id: Mapped[str | None] = mapped_column(index=True)
    patient_name: Mapped[str | None]
    accession: Mapped[str | None]
    date: Mapped[str | None]
    search_text: Mapped[str | None] = mapped_column(index=True)  # a search reads this index alone
    visit: Mapped[dict[str, Any] | None]
    compared: Mapped[str | None]  # a digest of the earlier visits that its latest revision was compared with
    wants_priors: Mapped[bool] = mapped_column(index=True, **ZERO)
    listed: Mapped[str | None] = mapped_column(index=True)  # why it is on the grader's list, until acknowledged
    listed_at: Mapped[float | None]
    instances: Mapped[list[StoredInstance]] = relationship(order_by="StoredInstance.arrival", cascade=OWNED)
    revisions: Mapped[list[Revision]] = relationship(order_by="Revision.number", back_populates="study", cascade=OWNED)

    @property
    def results(self) -> list[Result]:
        """Of all its revisions."""
        return [result for revision in self.revisions for result in revision.results]

    def analyse_again(self, now: float) -> None:
        """Queue it though no image is new. A new revision follows only if the outcome differs."""
        if not self.waiting:
            self.waiting, self.waiting_since, self.turn, self.prepared = True, now, REVISIT, 0
        self.retry_at, self.set_aside, self.reanalyse_at = 0, False, None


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
    summary: Mapped[StudyResult] = mapped_column(_ResultJson)
    shadow: Mapped[bool] = mapped_column(**ZERO)  # never queued: made in shadow mode, or for a pulled study
    incomplete: Mapped[bool] = mapped_column(**ZERO)  # a part of its analysis failed, or a result file was lost
    patient_id: Mapped[str | None] = mapped_column(index=True)  # whose name its results bear
    study: Mapped[Study] = relationship(back_populates="revisions")
    results: Mapped[list[Result]] = relationship(order_by="Result.id", back_populates="revision", cascade=OWNED)


class Tally(Table):
    """Images by the device that took them, and by whether they were graded, abstained on or declined."""

    __tablename__ = "tallies"
    __table_args__ = (UniqueConstraint("device", "outcome"),)
    device: Mapped[str]
    outcome: Mapped[str]
    count: Mapped[int]
