"""What goes on the grader's list, and what takes it off."""

import csv
import json
from contextlib import closing

from amdnode.node.review import worklist
from testkit.harness import Bench
from testkit.tools import amdnode

DAY = 86400


def listed(bench):
    return [(row["priority"], row["study"]) for row in worklist.entries(bench.ledger, bench.config.graders)]


def test_every_referral_is_listed_in_order_and_only_the_quality_sample_expires(tmp_path):
    with closing(Bench(tmp_path, graders={"quality_percent": 100})) as bench:
        for study, bench.referral in enumerate(["none", "review", "routine", "urgent"]):
            bench.receive(str(study), f"{study}.1")
            bench.work()
        referrals = [("urgent", "3"), ("review", "1"), ("routine", "2")]
        assert listed(bench) == [*referrals, ("quality assurance", "0")]
        bench.now += 999 * DAY
        assert listed(bench) == referrals


def test_about_a_tenth_of_the_negatives_are_drawn_by_default(bench):
    bench.referral = "none"
    for study in range(250):
        bench.receive(str(study), f"{study}.1")
    bench.now += 31
    while bench.dispatcher.analyse_next(bench.analyse):
        pass
    assert 4 < len(listed(bench)) < 56  # by chance it falls outside less than once in a million runs


def test_an_urgent_case_stays_until_it_is_acknowledged_and_returns_if_it_is_urgent_again(bench):
    for pixels, bench.referral in enumerate(["urgent", "routine"]):
        bench.receive(pixels=pixels)
        bench.work()
    assert listed(bench) == [("urgent", "1.1")]
    assert "--revision" in amdnode("acknowledge", "1.1", "--config", bench.config_file).stderr
    assert not amdnode("acknowledge", "1.1", "--revision", 2, "--by", "grader", "--config", bench.config_file).stderr
    assert listed(bench) == []
    assert "acknowledged,grader,1.1" in amdnode("audit", "--config", bench.config_file).stdout
    bench.referral = "urgent"
    bench.receive(pixels="again")
    bench.work()
    assert listed(bench) == [("urgent", "1.1")]


def test_the_export_names_patients_as_text_and_status_names_them_only_if_asked(bench, tmp_path):
    bench.receive(PatientID="=1+1", PatientName='Müller, "Zoë"', AccessionNumber="@A1")
    bench.work()

    def status(*options):
        return amdnode("status", "--config", bench.config_file, *options).stdout

    status("--csv", tmp_path / "list.csv")
    (row,) = csv.DictReader((tmp_path / "list.csv").read_text("utf-8-sig").splitlines())
    assert (row["patient_id"], row["patient_name"], row["accession"]) == ("'=1+1", 'Müller, "Zoë"', "'@A1")
    assert (tmp_path / "list.csv").stat().st_mode & 0o077 == 0
    assert ["Zo" in status(*options) for options in ([], ["--json"], ["--patients"])] == [False, False, True]
    assert json.loads(status("--json"))["list"][0]["priority"] == "urgent"
