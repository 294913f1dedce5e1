"""Ledger format 1."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _required(name: str, kind: type[sa.types.TypeEngine]) -> sa.Column:  # type: ignore[type-arg]
    return sa.Column(name, kind, nullable=False)


def _table(name: str, *parts: sa.schema.SchemaItem) -> None:
    op.create_table(name, sa.Column("id", sa.Integer, primary_key=True), *parts)


def upgrade() -> None:
    _table(
        "studies",
        sa.Column("uid", sa.String, nullable=False, unique=True),
        _required("last_arrival", sa.Double),
        _required("arrivals", sa.Integer),
        sa.Column("waiting", sa.Boolean, nullable=False, index=True),
        sa.Column("on_disk", sa.Boolean, nullable=False, index=True),
        _required("failures", sa.Integer),
        _required("retry_at", sa.Double),
        sa.Column("problem", sa.String),
    )
    _table(
        "instances",
        sa.Column("study_id", sa.Integer, sa.ForeignKey("studies.id"), nullable=False),
        _required("uid", sa.String),
        _required("arrival", sa.Integer),
        sa.Column("file", sa.String),
        sa.Column("digest", sa.String),
        sa.Column("declined", sa.String),
        sa.UniqueConstraint("study_id", "uid"),
    )
    _table(
        "revisions",
        sa.Column("study_id", sa.Integer, sa.ForeignKey("studies.id"), nullable=False),
        _required("number", sa.Integer),
        _required("created", sa.Double),
        _required("summary", sa.JSON),
        sa.UniqueConstraint("study_id", "number"),
    )
    _table(
        "results",
        sa.Column("revision_id", sa.Integer, sa.ForeignKey("revisions.id"), nullable=False, index=True),
        _required("modality", sa.String),
        _required("class_uid", sa.String),
        _required("uid", sa.String),
        _required("series_uid", sa.String),
        sa.Column("file", sa.String),
    )
    _table(
        "deliveries",
        sa.Column("result_id", sa.Integer, sa.ForeignKey("results.id"), nullable=False, index=True),
        _required("destination", sa.String),
        _required("state", sa.String),
        _required("failures", sa.Integer),
        _required("strikes", sa.Integer),
        sa.Column("first_failure", sa.Double),
        _required("retry_at", sa.Double),
        sa.Column("problem", sa.String),
        sa.Index("ix_deliveries_queue", "state", "destination", "retry_at"),
    )
    _table(
        "destinations",
        sa.Column("name", sa.String, nullable=False, unique=True),
        sa.Column("last_accepted", sa.Double),
        sa.Column("problem", sa.String),
    )
