"""Ledger format 2: each eye's history, the grader's list, storage commitment, the audit trail and device tallies."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"
_OPTIONAL = {
    "studies": dict.fromkeys(("patient_id", "patient_name", "accession", "date", "compared", "listed"), sa.String)
    | {"visit": sa.JSON, "listed_at": sa.Double},
    "instances": {"patient_id": sa.String},
    "revisions": {"patient_id": sa.String},
    "deliveries": {"transaction": sa.String},
}
_ZERO = {
    "studies": dict.fromkeys(("set_aside", "backfill", "wants_priors"), sa.Boolean)
    | {"turn": sa.Integer, "strikes": sa.Integer},
    "revisions": {"shadow": sa.Boolean},
    "deliveries": {"uncommitted": sa.Boolean},
}
_INDEXED = (
    *(("studies", "patient_id"), ("studies", "wants_priors"), ("studies", "listed")),
    *(("instances", "patient_id"), ("revisions", "patient_id"), ("deliveries", "uncommitted")),
)


def upgrade() -> None:
    for table, columns in _OPTIONAL.items():
        for name, kind in columns.items():  # type: ignore[attr-defined]
            op.add_column(table, sa.Column(name, kind))
    for table, columns in _ZERO.items():
        for name, kind in columns.items():  # type: ignore[attr-defined]
            op.add_column(table, sa.Column(name, kind, nullable=False, server_default="0"))
    for table, name in _INDEXED:
        op.create_index(f"ix_{table}_{name}", table, [name])
    op.drop_index("ix_studies_waiting")
    op.create_index("ix_studies_queue", "studies", ["waiting", "turn", "last_arrival"])
    op.create_table(
        "events",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("time", sa.Double, nullable=False, index=True),
        sa.Column("action", sa.String, nullable=False),
        sa.Column("who", sa.String, nullable=False),
        sa.Column("study_uid", sa.String, index=True),
        sa.Column("object_uid", sa.String),
    )
    op.create_table(
        "tallies",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("device", sa.String, nullable=False),
        sa.Column("outcome", sa.String, nullable=False),
        sa.Column("count", sa.Integer, nullable=False),
        sa.UniqueConstraint("device", "outcome"),
    )
