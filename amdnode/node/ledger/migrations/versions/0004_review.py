"""Ledger format 4: signed grades and clinical facts, indexes for the console, and a list that lacks no referral."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import op
from pydicom import dcmread

from amdnode.node.ledger.search_text import search_text

revision = "4"
down_revision = "3"

# Format 1 had no list, and format 2 left routine referrals off it. An urgent revision counts even if a later one is
# milder. What a person has acknowledged since stays off.
_LIST_REFERRALS = """
UPDATE studies SET listed = :referral, listed_at = unread.created
FROM (
    SELECT study_id, MIN(created) AS created FROM revisions AS one JOIN studies ON studies.id = study_id
    WHERE json_extract(summary, '$.referral') = :referral
    AND (:referral = 'urgent' OR number = (SELECT MAX(number) FROM revisions WHERE study_id = one.study_id))
    AND NOT EXISTS (SELECT 1 FROM events WHERE study_uid = studies.uid AND action = 'acknowledged' AND time >= created)
    GROUP BY study_id
) AS unread
WHERE studies.id = unread.study_id AND (listed IS NULL OR (:referral = 'urgent' AND listed != 'urgent'))
"""
_ENTER_CASES = """
INSERT INTO cases (study_id, created, seconds, referral, sampled, devices)
SELECT studies.id, earliest.created, IIF(earliest.created >= last_arrival, earliest.created - last_arrival, NULL),
    json_extract(latest.summary, '$.referral'), listed IS 'quality assurance',
    (
        SELECT json_group_object(device, json(IIF(ungraded, 'true', 'false'))) FROM (
            SELECT IFNULL(json_extract(image.value, '$.device'), '') AS device,
                MAX(EXISTS (SELECT 1 FROM json_each(image.value, '$.grades') WHERE type = 'null')) AS ungraded
            FROM json_each(latest.summary, '$.eyes') AS eye, json_each(eye.value, '$.images') AS image GROUP BY device
        )
    )
FROM studies
JOIN revisions AS earliest ON earliest.id = (SELECT MIN(id) FROM revisions WHERE study_id = studies.id)
JOIN revisions AS latest ON latest.id = (SELECT MAX(id) FROM revisions WHERE study_id = studies.id)
"""
_INDEXED = (
    *(("instances", "uid"), ("results", "uid"), ("clinical_entries", "study_id")),
    *(("events", "action"), ("events", "who"), ("cases", "created"), ("grades", "awaits"), ("grades", "unsent")),
)
_URGENT_GRADES = {("amd", "late"), ("retinopathy", "R3")}


def upgrade() -> None:
    connection = op.get_bind()
    for referral in ("urgent", "review", "routine"):
        connection.execute(sa.text(_LIST_REFERRALS), {"referral": referral})
    _list_pulled_studies(connection)
    _name_patients(connection)
    _create_tables()
    connection.exec_driver_sql(_ENTER_CASES)
    for table, column in _INDEXED:
        op.create_index(f"ix_{table}_{column}", table, [column])
    _index_for_search(connection)
    op.create_index("ix_studies_list", "studies", ["listed", "listed_at"])


def _index_for_search(connection: sa.Connection) -> None:
    op.add_column("studies", sa.Column("search_text", sa.String))
    rows = connection.exec_driver_sql("SELECT id, patient_id, patient_name, accession FROM studies")
    if texts := [(search_text(*labels), study_id) for study_id, *labels in rows]:
        connection.exec_driver_sql("UPDATE studies SET search_text = ? WHERE id = ?", texts)
    op.create_index("ix_studies_search_text", "studies", ["search_text"])


def _create_tables() -> None:
    def create(name: str, required: dict[str, Any], optional: dict[str, Any], *constraints: sa.Constraint) -> None:
        op.create_table(
            name,
            sa.Column("id", sa.Integer, primary_key=True),
            sa.Column("study_id", sa.Integer, sa.ForeignKey("studies.id", ondelete="CASCADE"), nullable=False),
            *(sa.Column(column, kind, nullable=column in optional) for column, kind in (required | optional).items()),
            *constraints,
        )

    op.add_column("events", sa.Column("detail", sa.String))
    create(
        "cases",
        {"created": sa.Double, "referral": sa.String, "devices": sa.JSON, "sampled": sa.Boolean},
        {"seconds": sa.Double, "acknowledged": sa.String},
        sa.UniqueConstraint("study_id"),
    )
    create(
        "grades",
        {"version": sa.Integer, "revision": sa.Integer, "time": sa.Double, "eyes": sa.JSON}
        | dict.fromkeys(("stage", "grader", "node_referral", "images", "referral", "comment"), sa.String)
        | dict.fromkeys(("blind", "final", "outdated", "unsent"), sa.Boolean),
        {"awaits": sa.String},
        sa.UniqueConstraint("study_id", "version"),
    )
    create(
        "clinical_entries",
        {"time": sa.Double, "patient": sa.JSON, "under_treatment": sa.Boolean, "injections": sa.JSON}
        | dict.fromkeys(("laterality", "who", "acuity"), sa.String),
        {},
    )


def _list_pulled_studies(connection: sa.Connection) -> None:
    """Format 2 kept only the grades of a pulled study. It is listed if it is the last to show an urgent eye."""
    rows = connection.exec_driver_sql(
        "SELECT id, backfill, visit FROM studies WHERE visit IS NOT NULL "
        "AND patient_id IN (SELECT patient_id FROM studies WHERE backfill) ORDER BY json_extract(visit, '$.taken')"
    )
    urgent: dict[tuple[Any, ...], int | None] = {}  # for each eye, its latest study if that is pulled and urgent
    for study_id, pulled, text in rows.all():
        visit = json.loads(text)
        patient = tuple(visit["patient"].values()) if visit["patient"]["id"] else (study_id,)
        for side in {record["laterality"] for record in visit["records"] if record["grades"]}:
            grades = {pair for one in visit["records"] if one["laterality"] == side for pair in one["grades"].items()}
            urgent[*patient, side] = study_id if pulled and grades & _URGENT_GRADES else None
    for study_id in filter(None, set(urgent.values())):
        connection.exec_driver_sql(
            "UPDATE studies SET listed = 'urgent', listed_at = last_arrival WHERE id = ?", (study_id,)
        )


def _name_patients(connection: sa.Connection) -> None:
    """Format 1 kept no names. They are read from a file still in the spool: an analysed one, if there is any."""
    data_dir = Path(connection.engine.url.database or "").parent
    rows = connection.exec_driver_sql(
        "SELECT studies.id, file, MAX(digest IS NOT NULL) FROM studies JOIN instances ON study_id = studies.id "
        "WHERE patient_name IS NULL AND file IS NOT NULL GROUP BY studies.id"
    )
    for study_id, file, _ in rows.all():
        with suppress(Exception):  # a missing or damaged file must not stop the upgrade
            header = dcmread(data_dir / file, stop_before_pixels=True)
            labels = [str(header.get(key) or "") for key in ("PatientID", "PatientName", "AccessionNumber")]
            day = str(header.get("StudyDate") or "")
            connection.exec_driver_sql(
                "UPDATE studies SET patient_id = ?, patient_name = ?, accession = ?, date = ? WHERE id = ?",
                (*labels, f"{day[:4]}-{day[4:6]}-{day[6:]}" if len(day) == 8 else None, study_id),
            )
