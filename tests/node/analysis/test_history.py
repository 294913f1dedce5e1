"""The ledger's memory of each eye, the grader's list, and forgetting a patient."""

from contextlib import closing

import pytest
from sqlalchemy import update

from amdnode.demo.pacs import Pacs, free_port
from amdnode.node.ledger import retention, spool
from amdnode.node.ledger.schema.deliveries import SENT, Delivery
from amdnode.node.review import worklist
from testkit import factory
from testkit.harness import Node
from testkit.tools import amdnode

DAY = 86400


def arrive(bench, year, **options):
    bench.visits[f"{year}.1"] = factory.visit(f"{year}-01-01", uid=str(year))
    bench.receive(str(year), f"{year}.1", PatientID="1", **options)


def revisions(bench):
    return sorted((row["study"], row["revision"]) for row in bench.status()["results"])


def listed(bench):
    return [(row["priority"], row["study"]) for row in worklist.entries(bench.ledger, bench.config.graders)]


def test_measurements_outlive_the_images(bench):
    arrive(bench, 2024)
    bench.work()
    with bench.ledger.writing() as session:
        session.execute(update(Delivery).values(state=SENT))
    retention.purge(bench.ledger, 0)
    assert bench.files(spool.SPOOL) == []
    arrive(bench, 2025)
    bench.work()
    assert bench.jobs[-1].order.visits == (bench.visits["2024.1"],)
    assert revisions(bench) == [("2024", 1), ("2025", 1)]


def test_earlier_studies_that_arrive_late_revise_the_later_one_once(bench):
    arrive(bench, 2026)
    bench.work()
    for year in (2023, 2025, 2024):
        arrive(bench, year, backfill=True)
    bench.work()
    assert revisions(bench) == [("2026", 1), ("2026", 2)]
    assert len(bench.visits["2026.1"].earlier_among(bench.jobs[-1].order.visits)) == 3
    assert listed(bench) == [("urgent", "2026")]


def test_a_prior_filed_during_an_analysis_is_not_missed(bench):
    def overtaken(job):
        arrive(bench, 2024, backfill=True)
        bench.now += 31
        assert bench.dispatcher.analyse_next(bench.analyse)
        return bench.analyse(job)

    bench.referral = "routine"
    arrive(bench, 2026)
    bench.now += 31
    bench.dispatcher.analyse_next(overtaken)
    bench.work()
    assert revisions(bench) == [("2026", 1), ("2026", 2)]


def test_routed_studies_go_before_back_filled_ones_and_are_owed_a_result_even_if_pulled_too(bench):
    arrive(bench, 2020, backfill=True)
    arrive(bench, 2021, backfill=True)
    bench.now += 1
    arrive(bench, 2026)
    arrive(bench, 2026, backfill=True)
    bench.work()
    assert bench.jobs[0].order.kinds
    arrive(bench, 2020)
    bench.work()
    assert {study for study, _ in revisions(bench)} == {"2020", "2026"}


@pytest.mark.parametrize(("later", "expected"), [([], [("urgent", "2024")]), ([2025], [("urgent", "2025")])])
def test_a_pulled_study_is_listed_if_it_is_urgent_and_the_patients_latest_but_nothing_is_sent(bench, later, expected):
    for year in (*later, 2024):
        arrive(bench, year, backfill=True)
        bench.work()
    assert (listed(bench), bench.status()["destinations"][0]["pending"]) == (expected, 0)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_forget_leaves_no_trace_of_one_patient_and_all_of_another(tmp_path):
    def traces(*words):
        return [
            path
            for path in node.data_dir.rglob("*")
            if path.is_file() and any(w.encode() in path.read_bytes() for w in words)
        ]

    own = [factory.line(StudyDate=day) for day in ("20240101", "20250101")]
    namesake = factory.line(
        IssuerOfPatientID="Elsewhere", PatientName="Other", PatientBirthDate="19600101", AccessionNumber="2"
    )
    with closing(Pacs(free_port())) as pacs, closing(Node(tmp_path, pacs.port)) as node:
        node.send(*own, namesake)
        node.settle()
        factory.save(node.data_dir / "spool", factory.line())  # as a crash can leave one
        assert "--issuer" in node.command("forget", own[0].PatientID, "--yes").stderr
        assert (
            amdnode("forget", own[0].PatientID, "--issuer", "", "--config", node.config_file, input="n\n").returncode
            == 1
        )
        assert traces("Zyxwv")
        result = node.command("forget", own[0].PatientID, "--issuer", "", "--yes")
        assert "Erased 3 studies" in result.stdout, result.stderr
        assert traces("Zyxwv", "ACC-554", "1947-06-23", *(image.StudyInstanceUID for image in own)) == []
        assert [row["study"] for row in node.status()["results"]] == [namesake.StudyInstanceUID]
