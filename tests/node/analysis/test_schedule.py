"""Images are analysed as they arrive, in short steps, and the study that matters most goes first."""

from dataclasses import replace
from datetime import date

import pytest

from amdnode.domain.cameras import Exposure
from amdnode.node.analysis.dispatch import Dispatcher
from amdnode.node.analysis.schedule import LONG_REPORT_IMAGES, MOST_OVERTAKINGS, STEP_FILES
from amdnode.node.ledger import findings, forget, retention
from amdnode.workers.local import AnalysisFailed
from testkit import factory

OLD, TODAY = {"StudyDate": "20200101"}, {"StudyDate": f"{date.today():%Y%m%d}"}


@pytest.fixture
def steps(bench):
    """Lets some seconds pass, and gives what the worker then does: each step's kind, study and count of files."""

    def note(kind, job):
        done.append((kind, job.order.uids[0].split(".")[0], len(job.files)))
        job.order.kept.mkdir(exist_ok=True)
        (job.order.kept / "entry").write_text("found")

    def run(seconds, most=999):
        bench.now, done[:] = bench.now + seconds, []
        while len(done) < most and bench.dispatcher.analyse_next(
            lambda job: note("report", job) or bench.analyse(job), lambda job: note("images", job)
        ):
            pass
        return list(done)

    done = []
    return run


def arrive(bench, study, count=1, first=0, **attributes):
    for number in range(first, first + count):
        bench.receive(study, f"{study}.{number}", **attributes)
    bench.now += 0.01


def test_the_result_is_ready_before_the_study_goes_quiet_but_is_filed_only_then(bench, steps):
    arrive(bench, "1", 2)
    assert [steps(0), steps(0.5), steps(1), steps(20)] == [[], [("images", "1", 2)], [("report", "1", 2)], []]
    assert bench.status()["results"] == []
    assert (steps(10), bench.status()["destinations"][0]["pending"], len(bench.files("results"))) == ([], 1, 1)


def test_a_result_built_early_is_dropped_when_an_image_follows(bench, steps):
    arrive(bench, "1")
    steps(2)
    (early,) = bench.files("results")
    arrive(bench, "1", first=1)
    assert steps(31) == [("report", "1", 2)]
    assert (early.exists(), len(bench.files("results"))) == (False, 1)


def test_a_result_built_early_is_dropped_when_the_patients_history_changes(bench, steps):
    bench.visits = {f"{year}.0": factory.visit(f"{year}-01-01", uid=str(year)) for year in (2024, 2026)}
    arrive(bench, "2024", PatientID="1")
    steps(20)
    arrive(bench, "2026", PatientID="1")
    assert steps(2)[-1] == ("report", "2026", 1)
    assert steps(30) == [("report", "2026", 1)]
    assert bench.jobs[-1].order.visits == (bench.visits["2024.0"],)


def test_what_fails_early_is_tried_again_when_the_study_is_quiet_and_a_restart_loses_nothing(bench, steps):
    def failing(_job):
        raise AnalysisFailed("no")

    arrive(bench, "1")
    bench.now += 2
    assert [bench.dispatcher.analyse_next(failing, failing) for _ in range(3)] == [True, True, False]
    assert bench.status()["problems"] == []
    bench.dispatcher = Dispatcher(bench.config, bench.ledger, list)
    assert (steps(31), len(bench.status()["results"])) == ([("report", "1", 1)], 1)


def test_todays_study_goes_ahead_of_a_backlog_which_still_moves(bench, steps):
    for study in range(3):
        arrive(bench, f"{study}", **OLD)
    for study in range(10, 11 + MOST_OVERTAKINGS):
        arrive(bench, f"{study}", **TODAY)
    assert [study for _, study, _ in steps(31)] == [*map(str, range(10, 10 + MOST_OVERTAKINGS)), "0", "18", "1", "2"]


def test_a_small_study_waits_for_one_step_of_a_large_one(bench, steps):
    arrive(bench, "1", 6 * STEP_FILES)
    assert steps(400, most=1) == [("images", "1", STEP_FILES)]
    arrive(bench, "2", 2)
    assert steps(31) == [("report", "2", 2), *[("images", "1", STEP_FILES)] * 4, ("report", "1", 6 * STEP_FILES)]


@pytest.mark.parametrize(("images", "apart"), [(LONG_REPORT_IMAGES + 1, True), (1, False)], ids=["photos", "volume"])
def test_a_small_study_is_reported_while_the_results_of_many_images_are_built(bench, steps, images, apart):
    def slowly(job):
        arrive(bench, "2")
        meanwhile.extend(steps(31))
        return bench.analyse(job)

    meanwhile, files = [], LONG_REPORT_IMAGES + 1
    arrive(bench, "1", files)
    assert not bench.dispatcher.report_next(slowly)
    steps(0.5)
    for number in range(1, images):
        (findings.folder_of(bench.config.data_dir, "1") / str(number)).touch()
    assert steps(31) == ([] if apart else [("report", "1", files)])
    assert bench.dispatcher.report_next(slowly) == apart
    assert meanwhile == ([("report", "2", 1)] if apart else [])
    assert (bench.status()["waiting"], len(bench.status()["results"])) == (0, 1 + apart)


def test_findings_are_kept_within_a_limit_and_go_with_the_study(bench, steps):
    for study in "1234":
        arrive(bench, study, backfill=True)
        steps(31 if study != "4" else 1)
    findings.sweep(bench.ledger, 2 * len("found"))
    assert len(bench.files("findings")) == 3  # the study that waits does not count
    forget.erase(bench.ledger, {"4"}, "someone")
    assert len(bench.files("findings")) == 2
    retention.purge(bench.ledger, 0)
    assert bench.files("findings") == []


def test_a_cameras_photographs_are_remembered_for_its_later_studies_and_its_dirt_is_shown(bench):
    def photograph(serial, number, learnt_dirt=0):
        def analyse(job):
            told.append(job.order.exposures)
            own = Exposure(
                device=serial, shape=(9, 9), study=number, patient=number, specks=(), learnt_dirt=learnt_dirt
            )
            summary = factory.result()
            return replace(bench.analyse(replace(job, files=[marker])), summary=summary, exposures=(own,))

        bench.take(factory.photograph(pixels=factory.fundus()[:8, :8].copy(), DeviceSerialNumber=serial))
        bench.work(analyse)
        return [one.study for one in told[-1]], bench.status()["dirty_cameras"]

    told, marker = [], bench.config_file.with_name("marker")
    marker.write_text("1 pixels")
    assert photograph("A", 1) == ([], {})
    assert photograph("B", 2) == ([], {})
    assert photograph("A", 3, learnt_dirt=2) == ([1], {"A": 2})
    assert [photograph("A", number)[1] for number in range(4, 16)][-2:] == [{"A": 2}, {}]
