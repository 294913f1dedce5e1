"""When a study is analysed, when it gets a new revision, and when its files may go."""

from dataclasses import replace

import pytest
from sqlalchemy import update

from amdnode.domain.referral import Referral
from amdnode.node.analysis.dispatch import Dispatcher
from amdnode.node.analysis.failures import reanalyse_due
from amdnode.node.ledger import retention, spool
from amdnode.node.ledger.schema.deliveries import PENDING, REFUSED, SENT, Delivery
from amdnode.node.ledger.schema.studies import Revision
from amdnode.node.overview import retry
from amdnode.node.receiving.transfers import Transfer
from amdnode.workers.local import AnalysisFailed, OutOfService, run
from testkit import factory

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


def test_a_study_that_keeps_receiving_is_analysed_after_ten_quiet_times(bench, after):
    def interrupted(job):
        bench.receive(instance="1.1.0", pixels="again")
        return bench.analyse(job)

    turns = []
    for number in range(11):
        bench.receive(instance=f"1.1.{number}")
        turns.append(after(29, interrupted))
    assert (turns, len(bench.status()["results"])) == ([*[False] * 10, True], 1)
    assert (after(31), len(bench.status()["results"])) == (True, 2)


def test_a_clock_that_steps_back_stalls_nothing(bench, after):
    bench.receive()
    assert after(-3600)
    bench.receive("2.2", "2.2.1")
    assert [after(29), after(2)] == [False, True]


@pytest.mark.parametrize("again", ["resend", "retry", "by itself"])
def test_an_analysis_that_failed_in_part_is_unhealthy_and_its_better_outcome_is_reported(bench, after, again):
    bench.referral = "review"
    bench.receive()
    after(31, lambda job: replace(bench.analyse(job), failures=("out of memory",)))
    assert bench.status()["problems"] == ["the latest analysis failed in part: out of memory"]
    bench.referral, bench.now = "urgent", bench.now + 31
    if again == "resend":
        bench.receive()
    elif again == "retry":
        assert retry(bench.ledger, bench.config, None)[0] == 1
    else:
        reanalyse_due(bench.ledger)
    bench.work()
    status = bench.status()
    assert ([row["referral"] for row in status["results"]], status["problems"]) == (["urgent", "review"], [])


def test_the_same_images_with_another_outcome_are_a_new_revision(bench):
    for bench.referral in ("review", "urgent", "urgent"):
        bench.receive()
        bench.work()
    assert [row["referral"] for row in bench.status()["results"]] == ["urgent", "review"]


def test_health_fails_while_analyses_fail_or_a_study_is_stuck(bench, after):
    def failing(_job):
        raise OutOfService("no worker")

    bench.receive()
    assert bench.status()["problems"] == []
    bench.now += 3600
    assert bench.status()["problems"] == ["a study has waited 60 minutes for analysis"]
    after(0, failing)
    assert bench.status()["problems"][0] == "the analysis of 1 study fails: no worker"
    after(60)
    assert bench.status()["problems"] == []


def test_a_missing_spool_file_costs_only_its_own_image(bench, models):
    study = factory.study()
    bench.take(lost := factory.line(**study))
    bench.files(spool.SPOOL)[0].unlink()
    bench.take(factory.line(**study | {"ImageLaterality": "L"}))
    bench.work(lambda job: run(job, models, None, lambda _: None))
    with bench.ledger.reading() as session:
        summary = session.get_one(Revision, 1).summary
    assert next(eye for eye in summary.eyes if eye.laterality == "L").amd.grade
    assert (summary.referral, [one.sop_instance_uid for one in summary.declined]) == ("review", [lost.SOPInstanceUID])
