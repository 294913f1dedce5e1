"""Ledger format 4: signed grades and clinical facts, indexes for the console, and a list that lacks no referral."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import op
from pydicom import dcmread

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
_URGENT_GRADES = {("amd", "late"), ("retinopathy", "R3")}


def upgrade() -> None:
    connection = op.get_bind()
    for referral in ("urgent", "review", "routine"):
        connection.execute(sa.text(_LIST_REFERRALS), {"referral": referral})
    _list_pulled_studies(connection)
    _name_patients(connection)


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
    """Format 1 kept no names. They are read from an image, where one is still in the spool."""
    data_dir = Path(connection.engine.url.database or "").parent
    rows = connection.exec_driver_sql(
        "SELECT studies.id, file FROM studies JOIN instances ON study_id = studies.id "
        "WHERE patient_name IS NULL AND file IS NOT NULL AND digest IS NOT NULL GROUP BY studies.id"
    )
    for study_id, file in rows.all():
        with suppress(Exception):  # a missing or damaged file must not stop the upgrade
            header = dcmread(data_dir / file, stop_before_pixels=True)
            labels = [str(header.get(key) or "") for key in ("PatientID", "PatientName", "AccessionNumber")]
            day = str(header.get("StudyDate") or "")
            connection.exec_driver_sql(
                "UPDATE studies SET patient_id = ?, patient_name = ?, accession = ?, date = ? WHERE id = ?",
                (*labels, f"{day[:4]}-{day[4:6]}-{day[6:]}" if len(day) == 8 else None, study_id),
            )
