"""Delivery to a real DICOM peer that is down, out of order or choosy."""

from contextlib import closing
from pathlib import Path

import pytest
from pydicom import uid
from sqlalchemy import event, select

from amdnode.demo.pacs import Pacs, free_port
from amdnode.node.delivery.outbox import MOST_STRIKES, Outbox
from amdnode.node.ledger.retention import purge
from amdnode.node.ledger.schema.review import Event
from amdnode.node.ledger.schema.studies import Revision, Study
from amdnode.node.overview import deliveries_of, retry, send_again
from testkit.harness import Bench, peer
from testkit.tools import amdnode


class Moody(Pacs):
    """Answers each modality with the status that the test sets."""

    def __init__(self, port, **statuses):
        self.statuses, self.attempts = statuses, []
        super().__init__(port)

    def on_store(self, event):
        self.attempts.append(event.dataset.SOPInstanceUID)
        status = self.statuses.get(event.dataset.Modality)
        if status == "abort":
            event.assoc.abort()
            return 0xC000
        return status or super().on_store(event)


@pytest.fixture
def results(bench):
    """The UIDs of a SEG and an SR that wait in the outbox."""
    return bench.report("SEG", "SR")


@pytest.fixture
def run_for(bench):
    outbox = Outbox(bench.ledger, "AMDNODE", bench.config.destinations[0])

    def run(seconds, step=10):
        for _ in range(seconds // step):
            bench.now += step
            while outbox.deliver_due():
                pass
        (destination,) = bench.status()["destinations"]
        return destination

    return run


def test_after_hours_of_outage_delivery_resumes_within_a_minute(bench, results, run_for):
    down = run_for(8 * 3600, step=1200)
    assert down["pending"] == 2
    assert "does not answer" in down["problem"]
    with closing(Pacs(bench.pacs_port)) as pacs:
        up = run_for(40)
    assert [result.SOPInstanceUID for result in pacs.received] == results
    assert (up["sent"], up["problem"]) == (2, None)


@pytest.mark.parametrize("status", [0xA700, 0xC000, 0x0110])
def test_a_destination_that_fails_everything_is_waited_for_with_the_same_uids(bench, results, run_for, status):
    with closing(Moody(bench.pacs_port, SEG=status, SR=status)) as pacs:
        assert run_for(3 * 3600, step=900)["pending"] == 2
        pacs.statuses = {}
        assert run_for(40)["sent"] == 2
    assert set(pacs.attempts) == set(results)


def test_a_small_study_is_not_held_up_behind_a_long_one_and_each_keeps_its_order(bench, run_for):
    long, small = bench.report(*["SEG"] * 60, "SR", study="1"), bench.report("SEG", "SR", study="2")
    with closing(Pacs(bench.pacs_port)) as pacs:
        run_for(10)
    assert [result.SOPInstanceUID for result in pacs.received] == small + long


def test_sending_an_object_does_not_read_its_studys_whole_summary(bench, results):
    outbox, loaded = Outbox(bench.ledger, "AMDNODE", bench.config.destinations[0]), []
    event.listen(Revision, "load", note := lambda revision, _: loaded.append(revision))
    with closing(Pacs(bench.pacs_port)) as pacs:
        outbox.deliver_due()
    event.remove(Revision, "load", note)
    assert (len(pacs.received), loaded) == (2, [])


class Cramped(Pacs):
    """Fails everything while it has no room."""

    room, status = 0, 0xA700

    def on_store(self, event):
        self.room -= 1
        return super().on_store(event) if self.room >= 0 else self.status


@pytest.mark.parametrize("status", [0xA700, 0xC000, 0x0110])
def test_a_pacs_that_is_full_takes_one_object_and_is_full_again_gets_them_all_in_the_end(bench, run_for, status):
    sent = {one for study in "12" for one in bench.report("SEG", "SR", study=study)}
    with closing(Cramped(bench.pacs_port)) as pacs:
        pacs.status = status
        run_for(60, step=30)
        pacs.room = 1
        assert (run_for(300, step=30)["pending"], len(bench.status()["problems"])) == (3, 1)
        pacs.room = 99
        assert (run_for(60, step=30)["sent"], bench.status()["problems"]) == (4, [])
    assert {one.SOPInstanceUID for one in pacs.received} == sent


def test_an_idle_destination_is_probed_and_its_fault_clears_when_it_is_mended(bench, run_for):
    assert "does not answer" in run_for(10)["problem"]
    with closing(Pacs(bench.pacs_port, [uid.CTImageStorage])):
        assert "accepts none" in run_for(30)["problem"]
    with closing(Pacs(bench.pacs_port)):
        assert (run_for(30)["problem"], bench.status()["problems"]) == (None, [])


def test_a_destination_that_refuses_everything_is_not_up(bench, results, run_for):
    with closing(Moody(bench.pacs_port, SEG=0xA900, SR=0xA900)):
        assert run_for(120)["refused"] == 2
        assert ["A900" in problem for problem in bench.status()["problems"]] == [True]


def test_a_clock_that_steps_back_does_not_stall_a_retry(bench, results, run_for):
    with closing(Moody(bench.pacs_port, SEG=0xA700, SR=0xA700)) as pacs:
        run_for(30)
        bench.now, pacs.statuses = bench.now - 3600, {}
        assert run_for(10)["sent"] == 2


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_a_lost_or_damaged_result_is_built_again(bench, results, run_for, harm):
    for path in bench.files("results"):
        harm(path)
    with closing(Pacs(bench.pacs_port)) as pacs:
        assert (run_for(10)["pending"], bench.status()["waiting"]) == (2, 1)
        rebuilt = bench.report("SEG", "SR")
        assert (run_for(10)["pending"], [one.SOPInstanceUID for one in pacs.received]) == (0, rebuilt)


def test_a_refused_result_holds_no_image_past_keep_days_and_goes_itself_after_a_month(bench, results, run_for):
    with closing(Moody(bench.pacs_port, SEG=0xA900)):
        run_for(10)
    with bench.ledger.reading() as session:
        assert "A900" in session.scalars(select(Event.detail).filter_by(action="refused a result")).one()
    for days, kept in ((2, 1), (30, 0)):
        bench.now += days * 86400
        purge(bench.ledger, 1)
        assert (len(bench.files("spool")), len(bench.files("results"))) == (0, kept)
        assert bench.status()["destinations"][0]["refused"] == kept


def test_a_study_is_sent_again_to_one_destination_alone(tmp_path):
    def states():
        with bench.ledger.reading() as session:
            return [(row.destination, row.state) for row in deliveries_of(session, bench.config, session.get(Study, 1))]

    port = free_port()
    with closing(Bench(tmp_path, destinations=[peer(port, name=name) for name in "ab"])) as bench, closing(Pacs(port)):
        bench.report("SR")
        for destination in bench.config.destinations:
            Outbox(bench.ledger, "AMDNODE", destination).deliver_due()
        assert states() == [("a", "sent"), ("b", "sent")]
        assert send_again(bench.ledger, bench.config, "1.1", "b", "someone") == 1
        assert states() == [("a", "sent"), ("b", "pending")]


def test_retries_back_off(bench, results, run_for):
    with closing(Moody(bench.pacs_port, SEG=0xA700, SR=0xA700)) as pacs:
        run_for(120, step=1)
    assert pacs.attempts.count(results[0]) == 8  # after 1, 2, 4, 8, 16, 30 and 30 seconds


def test_a_destination_that_does_not_take_seg_still_gets_the_sr(bench, results, run_for):
    with closing(Pacs(bench.pacs_port, [uid.Comprehensive3DSRStorage])) as pacs:
        destination = run_for(20)
    assert [result.SOPInstanceUID for result in pacs.received] == results[1:]
    assert (destination["pending"], destination["refused"]) == (0, 1)
    assert "does not accept Segmentation" in amdnode("status", "--config", bench.config_file).stdout


@pytest.mark.parametrize("status", [0xA900, 0x0122, 0xC000, "abort"])
def test_a_seg_that_is_failed_for_ever_is_given_up_and_can_be_retried(bench, results, run_for, status):
    with closing(Moody(bench.pacs_port, SEG=status)) as pacs:
        destination = run_for(900)
        assert (destination["pending"], destination["sent"], destination["refused"]) == (0, 1, 1)
        assert pacs.attempts.count(results[0]) <= MOST_STRIKES + 1
        pacs.statuses = {}
        assert retry(bench.ledger, bench.config, None) == (0, 1)
        assert run_for(10)["sent"] == 2
    assert [result.SOPInstanceUID for result in pacs.received] == results[::-1]


def test_results_for_a_renamed_destination_are_shown_and_can_be_moved(bench, results):
    bench.config_file.write_text(
        bench.config_file.read_text().replace('destinations = [{ae_title = "PACS"', 'destinations = [{ae_title = "NEW"')
    )
    assert "no longer in the config" in amdnode("status", "--config", bench.config_file).stdout
    assert "2 deliveries" in amdnode("retry", "--config", bench.config_file).stdout
    assert {row["name"]: row["pending"] for row in bench.status()["destinations"]} == {"PACS": 0, "NEW": 2}


def test_a_named_study_is_sent_again_with_the_same_uids(bench, results, run_for):
    with closing(Pacs(bench.pacs_port)) as pacs:
        run_for(10)
        assert retry(bench.ledger, bench.config, "1.1") == (1, 2)
        run_for(10)
    assert [result.SOPInstanceUID for result in pacs.received] == results * 2
