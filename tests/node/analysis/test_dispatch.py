"""When a study is analysed, when it gets a new revision, and when its files may go."""

import alembic.command
import alembic.config
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text, update

from amdnode.domain.referral import Referral
from amdnode.node.analysis.dispatch import Dispatcher
from amdnode.node.ledger import retention, spool
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.base import Table
from amdnode.node.ledger.schema.deliveries import PENDING, REFUSED, SENT, Delivery
from amdnode.node.overview import retry
from amdnode.node.receiving.transfers import Transfer
from amdnode.support.errors import UserError
from amdnode.workers.local import AnalysisFailed, OutOfService
from testkit.factory import result

DAY = 86400


@pytest.fixture
def transfers():
    return []


@pytest.fixture
def after(bench, transfers):
    """Lets some seconds pass, then gives the dispatcher one turn."""
    dispatcher = Dispatcher(bench.config, bench.ledger, lambda: transfers)

    def turn(seconds, analyse=bench.analyse):
        bench.now += seconds
        return dispatcher.analyse_next(analyse)

    return turn


def deliveries_become(bench, state):
    with bench.ledger.writing() as session:
        session.execute(update(Delivery).values(state=state))


def test_each_image_restarts_the_quiet_time(bench, after):
    bench.receive()
    assert not after(29)
    bench.receive(instance="1.1.2")
    assert [after(29), after(2), after(60)] == [False, True, False]
    assert len(bench.jobs[0].files) == 2


@pytest.mark.parametrize(
    ("study", "starts_after", "seconds", "held"),
    [
        ("1.1", 5, 100, True),
        ("1.1", 5, 301, False),  # ten quiet times
        ("2.2", 5, 31, False),
        (None, 5, 31, True),
        (None, 5, 36, False),  # it has not named its study in a whole quiet time
        (None, 40, 41, False),
    ],
)
def test_a_study_waits_only_for_a_transfer_that_may_belong_to_it(
    bench, after, transfers, study, starts_after, seconds, held
):
    bench.receive()
    transfers.append(Transfer(bench.now + starts_after, study))
    assert after(seconds) != held


def test_after_a_restart_senders_get_their_quiet_time_again(bench):
    bench.receive()
    bench.now += DAY
    assert not Dispatcher(bench.config, bench.ledger, list).analyse_next(bench.analyse)


def test_an_image_that_arrives_during_analysis_is_in_the_first_result(bench, after):
    def interrupted(job):
        assert not after(0), "a second worker must not take the same study"
        bench.receive(instance="1.1.2")
        return bench.analyse(job)

    bench.receive()
    after(31, interrupted)
    assert bench.files(spool.RESULTS) == []
    after(31)
    assert ([row["revision"] for row in bench.status()["results"]], len(bench.jobs[-1].files)) == ([1], 2)


def test_a_failing_study_backs_off_shows_in_status_and_holds_up_no_other(bench, after):
    def failing(_job):
        raise AnalysisFailed("No space left on device")

    bench.receive()
    bench.receive("2.2", "2.2.1")
    after(31, failing)
    assert [after(0), after(0)] == [True, False]
    assert bench.status()["failing"] == [
        {"study": "1.1", "tries": 1, "set_aside": False, "problem": "No space left on device"}
    ]
    assert after(3)
    assert (bench.status()["failing"], len(bench.status()["results"])) == ([], 2)


@pytest.mark.parametrize(("failure", "set_aside"), [(AnalysisFailed, 1), (OutOfService, 0)])
def test_a_study_that_keeps_failing_is_set_aside_for_a_person_unless_the_machine_is_at_fault(
    bench, after, failure, set_aside
):
    def failing(_job):
        raise failure("no")

    bench.receive()
    assert sum(after(100, failing) for _ in range(10)) == (3 if set_aside else 10)
    assert (bench.status()["set_aside"], bench.status()["listed"]["review"]) == (set_aside, set_aside)
    bench.now += 999 * DAY
    retention.purge(bench.ledger, 30)
    assert retry(bench.ledger, bench.config, None) == (1, 0)
    assert after(0)
    assert len(bench.status()["results"]) == 1


def test_in_shadow_mode_nothing_is_queued_and_a_resend_afterwards_is_reported(bench):
    live = bench.config
    bench.dispatcher.config = live.model_copy(update={"shadow": True})
    bench.receive()
    bench.work()
    assert (len(bench.files(spool.RESULTS)), bench.status()["destinations"][0]["pending"]) == (1, 0)
    bench.dispatcher.config = live
    bench.receive()
    bench.work()
    assert bench.status()["destinations"][0]["pending"] == 1


@pytest.mark.parametrize(("state", "days", "left"), [(SENT, 31, 0), (SENT, 29, 1), (PENDING, 999, 1), (REFUSED, 31, 0)])
def test_only_old_and_delivered_studies_are_purged(bench, after, state, days, left):
    bench.receive()
    after(31)
    deliveries_become(bench, state)
    bench.now += days * DAY
    retention.purge(bench.ledger, 30)
    assert (len(bench.files(spool.SPOOL)), len(bench.files(spool.RESULTS))) == (left, left)


def test_an_unanalysed_image_is_never_purged_but_a_stray_file_is(bench):
    bench.receive()
    kept = bench.files(spool.SPOOL)
    (bench.config.data_dir / spool.SPOOL / "stray.dcm").touch()
    bench.now += 999 * DAY
    retention.purge(bench.ledger, 30)
    assert bench.files(spool.SPOOL) == kept


def test_after_a_purge_a_resend_is_nothing_new_and_a_late_image_knows_what_is_gone(bench, after):
    for _ in range(2):
        bench.receive()
        after(31)
        deliveries_become(bench, SENT)
        retention.purge(bench.ledger, 0)
    assert len(bench.status()["results"]) == 1
    bench.receive(instance="1.1.2")
    after(31)
    earlier = bench.jobs[-1].order.predecessor
    assert (earlier.revision, earlier.purged_images, earlier.referral) == (1, 1, Referral.URGENT)
    assert len(bench.status()["results"]) == 2


def test_the_migrations_build_the_schema_and_the_ledger_is_durable(bench):
    with bench.ledger.reading() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), Table.metadata) == []
        assert [session.scalar(text(f"PRAGMA {name}")) for name in ("journal_mode", "synchronous")] == ["wal", 2]


def test_a_ledger_of_format_1_opens_whole(tmp_path):
    ledger, settings = Ledger(tmp_path), alembic.config.Config()
    settings.set_main_option("script_location", "amdnode.node.ledger:migrations")
    rows = {
        "studies": "1, '1.1', 5.0, 1, 0, 1, 0, 0.0, NULL",
        "instances": "1, 1, '1.1.1', 1, 'spool/a.dcm', 'digest', NULL",
        "revisions": f"1, 1, 1, 6.0, '{result('urgent').model_dump_json()}'",
        "results": "1, 1, 'SR', '1.2', '1.3', '1.4', 'results/b.dcm'",
        "deliveries": "1, 1, 'PACS', 'pending', 2, 0, 6.0, 9.0, 'down'",
    }
    with ledger.writing() as session:
        settings.attributes["connection"] = session.connection()
        alembic.command.upgrade(settings, "1")
        for table, values in rows.items():
            session.connection().exec_driver_sql(f"INSERT INTO {table} VALUES ({values})")
        before = {table: session.execute(text(f"SELECT * FROM {table}")).one()._asdict() for table in rows}
    with pytest.raises(UserError, match="another amdnode version"):
        Ledger.existing(tmp_path)
    ledger.migrate()
    with Ledger.existing(tmp_path).reading() as session:
        for table, old in before.items():
            assert old.items() <= session.execute(text(f"SELECT * FROM {table}")).one()._asdict().items()
        assert session.get_one(Delivery, 1).result.revision.study.set_aside is False


def test_a_ledger_from_a_newer_version_is_refused(bench):
    with bench.ledger.writing() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(UserError, match="newer amdnode"):
        bench.ledger.migrate()
