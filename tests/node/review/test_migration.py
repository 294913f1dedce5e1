"""What the grader's list holds after an older ledger is upgraded."""

import json
from contextlib import closing

import pytest
from alembic import command, config

from amdnode.config.console import Graders
from amdnode.node.ledger.database import Ledger
from amdnode.node.review import search, worklist
from testkit import factory


@pytest.fixture
def ledger(tmp_path):
    with closing(Ledger(tmp_path)) as ledger:
        yield ledger


def make_format(ledger, number):
    settings = config.Config()
    settings.set_main_option("script_location", "amdnode.node.ledger:migrations")
    with ledger.writing() as session:
        settings.attributes["connection"] = session.connection()
        command.upgrade(settings, str(number))


def insert(ledger, table, **values):
    with ledger.writing() as session:
        statement = f"INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})"
        return session.connection().exec_driver_sql(statement, tuple(values.values())).lastrowid


def add_study(ledger, uid, *referrals, **columns):
    state = {"last_arrival": 1, "arrivals": 1, "waiting": 0, "on_disk": 1, "failures": 0, "retry_at": 0}
    study_id = insert(ledger, "studies", uid=uid, **state, **columns)
    for number, referral in enumerate(referrals, 1):
        summary = factory.result(referral, revision=number).model_dump_json()
        insert(ledger, "revisions", study_id=study_id, number=number, created=10 * number, summary=summary)
    return study_id


def listed_after_upgrade(ledger):
    ledger.migrate()
    return {row["study"]: row["priority"] for row in worklist.entries(ledger, Graders())}


@pytest.mark.parametrize("number", [1, 2])
def test_every_unread_referral_is_listed(ledger, number):
    make_format(ledger, number)
    for referrals in ("urgent", "review", "routine", "none", "urgent none", "review none", "none routine"):
        add_study(ledger, referrals, *referrals.split())
    assert listed_after_upgrade(ledger) == {
        "urgent": "urgent",
        "urgent none": "urgent",
        "review": "review",
        "routine": "routine",
        "none routine": "routine",
    }


def test_what_was_acknowledged_stays_off_unless_a_later_revision_refers(ledger):
    make_format(ledger, 2)
    for uid, referrals in {"seen": ["urgent"], "revised": ["urgent", "routine"]}.items():
        add_study(ledger, uid, *referrals)
        insert(ledger, "events", time=15, action="acknowledged", who="someone", study_uid=uid)
    add_study(ledger, "expired", "review", listed="review", listed_at=10)
    assert listed_after_upgrade(ledger) == {"revised": "routine", "expired": "review"}


def test_a_pulled_study_is_listed_if_it_is_the_latest_of_an_urgent_eye(ledger):
    make_format(ledger, 2)
    for day, side, grade in [("2020", "R", "late"), ("2021", "R", "late"), ("2022", "L", "none")]:
        visit = factory.visit(f"{day}-01-01", factory.record({"amd": grade}, laterality=side))
        add_study(ledger, day, backfill=1, patient_id="1", visit=json.dumps(visit.model_dump(mode="json")))
    assert listed_after_upgrade(ledger) == {"2021": "urgent"}


def test_a_format_1_study_gets_its_patient_from_the_spool(ledger):
    make_format(ledger, 1)
    (path,) = factory.save(ledger.data_dir, factory.photograph(StudyDate="20240229"))
    for uid, file in {"here": path.name, "lost": "missing.dcm"}.items():
        insert(
            ledger, "instances", study_id=add_study(ledger, uid, "urgent"), uid="1", arrival=1, file=file, digest="d"
        )
    ledger.migrate()
    rows = {row["study"]: (row["patient_name"], row["study_date"]) for row in worklist.entries(ledger, Graders())}
    assert rows == {"here": ("Zyxwv^Qponm", "2024-02-29"), "lost": (None, None)}
    with ledger.reading() as session:
        assert [row.study.uid for row in search.find(session, "qponm")] == ["here"]
