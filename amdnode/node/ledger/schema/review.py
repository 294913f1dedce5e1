"""What people did, and the indexes that the console's pages need."""

from typing import Any

from sqlalchemy import JSON, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from amdnode.node.ledger.schema.base import Table
from amdnode.node.ledger.schema.deliveries import Result
from amdnode.node.ledger.schema.studies import StoredInstance, Study

FIRST, SECOND, ARBITRATION, AMENDMENT = "first", "second", "arbitration", "amendment"


def _of_study() -> ForeignKey:
    """The row goes when its study is forgotten."""
    return ForeignKey("studies.id", ondelete="CASCADE")


class Event(Table):
    """The audit trail. It names studies and objects by UID alone."""

    __tablename__ = "events"
    __table_args__ = (Index("ix_events_action", "action"), Index("ix_events_who", "who"))
    time: Mapped[float] = mapped_column(index=True)
    action: Mapped[str]
    who: Mapped[str]
    study_uid: Mapped[str | None] = mapped_column(index=True)
    object_uid: Mapped[str | None]
    detail: Mapped[str | None]


class Case(Table):
    """A study's outcome in brief, so that lists and figures need not read whole results."""

    __tablename__ = "cases"
    study_id: Mapped[int] = mapped_column(_of_study(), unique=True)
    created: Mapped[float] = mapped_column(index=True)  # at its first result, or when it was set aside
    seconds: Mapped[float | None]  # from its last image to its first result
    referral: Mapped[str]  # of its latest revision
    devices: Mapped[dict[str, Any]]  # for each device, whether any of its images went without a grade
    sampled: Mapped[bool] = mapped_column(default=False)  # drawn for quality assurance
    acknowledged: Mapped[str | None]  # the priority that it was taken off the list with


class GivenGrade(Table):
    """One version of a person's grade. None is ever changed or removed; a later version takes its place."""

    __tablename__ = "grades"
    __table_args__ = (UniqueConstraint("study_id", "version"),)
    study_id: Mapped[int] = mapped_column(_of_study())
    version: Mapped[int]
    stage: Mapped[str]
    grader: Mapped[str]
    time: Mapped[float]
    revision: Mapped[int]  # that the grader had open; 0 if the node has no result
    node_referral: Mapped[str]  # in that revision
    images: Mapped[str]  # a digest of the images that were graded
    blind: Mapped[bool]  # the grader had seen no result for this study
    eyes: Mapped[list[dict[str, Any]]] = mapped_column(JSON)
    referral: Mapped[str]
    comment: Mapped[str]
    final: Mapped[bool]
    awaits: Mapped[str | None] = mapped_column(index=True)  # the next stage, until it is done
    outdated: Mapped[bool] = mapped_column(default=False)  # the study has changed since, and needs grading again
    unsent: Mapped[bool] = mapped_column(index=True, default=False)  # its verified report is yet to be built


class ClinicalEntry(Table):
    """What a clinician entered for one eye at one study. The latest entry holds."""

    __tablename__ = "clinical_entries"
    study_id: Mapped[int] = mapped_column(_of_study(), index=True)
    laterality: Mapped[str]
    time: Mapped[float]
    who: Mapped[str]
    patient: Mapped[dict[str, Any]]  # the study's at that time: a corrected study does not take the entry along
    acuity: Mapped[str]  # as it was typed
    under_treatment: Mapped[bool]
    injections: Mapped[list[str]] = mapped_column(JSON)


Index("ix_studies_list", Study.listed, Study.listed_at)
Index("ix_instances_uid", StoredInstance.uid)
Index("ix_results_uid", Result.uid)
