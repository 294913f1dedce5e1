"""Ledger format 3: bounded waits, analysis in steps, checked result files, rejections, and dirt on cameras."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    for table, name, kind in (
        ("studies", "reanalyse_at", sa.Double()),
        ("results", "checksum", sa.String()),
        ("results", "signed", sa.Integer()),
    ):
        op.add_column(table, sa.Column(name, kind))
    for table, name, required_kind in (
        ("studies", "waiting_since", sa.Double()),
        ("studies", "prepared", sa.Integer()),
        ("studies", "reanalyses", sa.Integer()),
        ("revisions", "incomplete", sa.Boolean()),
        ("deliveries", "queued", sa.Double()),
        ("deliveries", "commitment_failures", sa.Integer()),
    ):
        op.add_column(table, sa.Column(name, required_kind, nullable=False, server_default="0"))
    op.create_index("ix_studies_reanalyse_at", "studies", ["reanalyse_at"])
    op.execute("UPDATE studies SET waiting_since = last_arrival WHERE waiting")
    op.execute(
        "UPDATE deliveries SET queued = "
        "(SELECT created FROM revisions JOIN results ON revisions.id = revision_id WHERE results.id = result_id)"
    )
    op.create_table(
        "rejections",
        sa.Column("id", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.String, nullable=False) for name in ("kind", "ae_title", "host", "reason", "remedy")),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("first_time", "time")),
        sa.Column("count", sa.Integer, nullable=False),
        sa.UniqueConstraint("kind", "ae_title", "host", "reason"),
    )
    op.create_table(
        "node_state",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.String, nullable=False, unique=True),
        sa.Column("time", sa.Double, nullable=False),
    )
    op.create_table(
        "cameras",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("device", sa.String, nullable=False, unique=True),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("exposures", sa.JSON, nullable=False),
        sa.Column("spots", sa.Integer, nullable=False),
    )
