"""Ledgers that earlier releases wrote. Each dump is of a node that was killed after three synthetic studies: one
delivered, one that waits for the PACS, and one not yet analysed."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text

from amdnode.config.file import load_config
from amdnode.domain.visits import Visit
from amdnode.node.ledger.database import FILE_NAME, Ledger
from amdnode.node.ledger.schema.base import Table
from amdnode.node.ledger.schema.studies import Study
from amdnode.node.overview import overview
from amdnode.report.wording import describe
from amdnode.support.errors import UserError
from testkit import factory
from testkit.harness import write_config


def rows(folder):
    with closing(sqlite3.connect(folder / FILE_NAME)) as connection:
        connection.row_factory = sqlite3.Row
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'alembic%'")
        return {name: [*map(dict, connection.execute(f"SELECT * FROM {name}"))] for (name,) in tables.fetchall()}


@pytest.mark.parametrize("number", [1, 2])
def test_an_earlier_ledger_opens_whole(tmp_path, number):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as connection:
        connection.executescript(Path(__file__).with_name(f"format{number}.sql").read_text())
    before = rows(tmp_path)
    with pytest.raises(UserError, match="another amdnode version"):
        Ledger.existing(tmp_path)
    Ledger(tmp_path).migrate()

    after = rows(tmp_path)
    for table, old_rows in before.items():
        for old, new in zip(old_rows, after[table], strict=True):
            assert {pair for pair in old.items() if pair[1] is not None and pair[0] != "listed_at"} <= new.items()
    ledger = Ledger.existing(tmp_path)
    with ledger.reading() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), Table.metadata) == []
        first, second, _ = session.scalars(select(Study).order_by(Study.id))
        assert [eye.laterality for eye in first.revisions[0].summary.eyes] == ["R", "L"]
        assert describe(second.revisions[0].summary).title == "Routine referral, one eye only"
        assert number == 1 or Visit.model_validate(second.visit).records
    status = overview(ledger, load_config(write_config(tmp_path, 4242)))
    assert (status["studies"], status["waiting"], status["listed"]["routine"]) == (3, 1, 2)
    assert status["destinations"][0]["pending"] == status["destinations"][0]["sent"] > 0


def test_a_study_that_format_1_had_not_yet_analysed_gets_its_patients_name(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as connection:
        connection.executescript(Path(__file__).with_name("format1.sql").read_text())
    (tmp_path / "spool").mkdir()
    (image,) = factory.save(tmp_path, factory.line(PatientName="Waiting^Still"))
    image.rename(tmp_path / rows(tmp_path)["instances"][-1]["file"])
    with closing(Ledger(tmp_path)) as ledger:
        ledger.migrate()
    assert [row["patient_name"] for row in rows(tmp_path)["studies"] if row["waiting"]] == ["Waiting^Still"]


def test_the_ledger_is_durable(bench):
    with bench.ledger.reading() as session:
        assert [session.scalar(text(f"PRAGMA {name}")) for name in ("journal_mode", "synchronous")] == ["wal", 2]


def test_a_ledger_from_a_newer_version_is_refused(bench):
    with bench.ledger.writing() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(UserError, match="newer amdnode"):
        bench.ledger.migrate()
