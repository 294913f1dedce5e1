"""A worker that dies or hangs costs at most the image that did it."""

import os
import signal
from contextlib import closing

import pytest

from amdnode.config.settings import AnalysisSettings
from amdnode.workers.local import AnalysisFailed, Job, Worker
from testkit import factory


class Unlucky(Worker):
    """Its process is sent a signal the first few times that it takes up one file."""

    poison, times, number, latest = None, 0, signal.SIGKILL, None

    def _receive(self):
        if self.latest == [self.poison] and self.times:
            self.times, self.latest = self.times - 1, None
            os.kill(self._process.pid, self.number)
            raise EOFError if self.number == signal.SIGKILL else TimeoutError
        self.latest = super()._receive()
        return self.latest


@pytest.mark.parametrize(
    ("times", "number", "reason"),
    [(1, signal.SIGKILL, None), (3, signal.SIGKILL, "crashed"), (3, signal.SIGSTOP, "longer than the limit")],
)
def test_only_an_image_that_keeps_stopping_the_worker_is_declined(tmp_path, times, number, reason):
    study = factory.study()
    files = factory.save(tmp_path, factory.photograph("R", **study), factory.photograph("L", **study))
    with closing(Unlucky(AnalysisSettings())) as worker:
        worker.poison, worker.times, worker.number = files[0], times, number
        summary = worker.analyse(Job(files, tmp_path / "out")).summary
    assert [eye.retinopathy.grade for eye in summary.eyes] == [None if reason else "R0", "R0"]
    assert [reason in entry.reason for entry in summary.declined] == ([True] if reason else [])


def test_a_failed_study_leaves_the_worker_fit_for_the_next(tmp_path):
    files = factory.save(tmp_path, factory.photograph())
    with closing(Worker(AnalysisSettings())) as worker:
        with pytest.raises(AnalysisFailed, match="Not a directory"):
            worker.analyse(Job(files, files[0] / "out"))
        assert worker.analyse(Job(files, tmp_path / "out")).objects[0].path.exists()


def test_a_worker_that_never_answers_fails_the_study_rather_than_hanging(tmp_path):
    with (
        closing(Worker(AnalysisSettings(image_seconds=0.001))) as worker,
        pytest.raises(AnalysisFailed, match="keeps dying"),
    ):
        worker.analyse(Job(factory.save(tmp_path, factory.photograph()), tmp_path))
