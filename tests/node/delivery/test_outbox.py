"""Delivery to a real DICOM peer that is down, out of order or choosy."""

from contextlib import closing

import pytest
from pydicom import uid

from amdnode.demo.pacs import Pacs
from amdnode.node.analysis.dispatch import Dispatcher
from amdnode.node.delivery.outbox import MOST_STRIKES, Outbox
from amdnode.node.overview import retry
from amdnode.report.common import new_uid
from amdnode.workers.local import Product, Written
from testkit import factory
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
    written = []
    for modality, class_uid in (("SEG", uid.SegmentationStorage), ("SR", uid.Comprehensive3DSRStorage)):
        result = factory.scan(factory.numbered_frames(1, 8, 8), SOPClassUID=class_uid, Modality=modality)
        (path,) = factory.save(bench.config.data_dir / "results", result)
        written.append(Written(path, modality, class_uid, result.SOPInstanceUID, new_uid()))
    dispatcher = Dispatcher(bench.config, bench.ledger, list)
    bench.receive()
    bench.now += 31
    dispatcher.analyse_next(lambda _: Product(factory.result(), written, {"1": "x"}))
    return [entry.uid for entry in written]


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


def test_retries_back_off(bench, results, run_for):
    with closing(Moody(bench.pacs_port, SEG=0xA700, SR=0xA700)) as pacs:
        run_for(120, step=1)
    assert pacs.attempts.count(results[0]) == 8  # after 1, 2, 4, 8, 16, 30 and 30 seconds


def test_a_destination_that_does_not_take_seg_still_gets_the_sr(bench, results, run_for):
    with closing(Pacs(bench.pacs_port, [uid.Comprehensive3DSRStorage])) as pacs:
        destination = run_for(20)
    assert [result.SOPInstanceUID for result in pacs.received] == results[1:]
    assert (destination["pending"], destination["refused"]) == (0, 1)
    assert "does not accept SEG" in amdnode("status", "--config", bench.config_file).stdout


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
