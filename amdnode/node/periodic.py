"""Work that is done again and again, and whether it still moves."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial

import structlog
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.job import Job
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler

from amdnode.support.logs import describe

log = structlog.get_logger()
_PAUSE_AFTER_ERROR_SECONDS = 5


class PeriodicTask:
    """`work` returns True while there is more to do. It is stuck if it shows no progress for `patience` seconds."""

    def __init__(self, name: str, work: Callable[[], bool | None], every: float, patience: float) -> None:
        self.name, self.every, self._work, self._patience = name, every, work, patience
        self.problem: str | None = None
        self.busy = False
        self.wake: Callable[[], object] = lambda: None  # for a turn now, rather than at the next tick
        self.beat()

    def beat(self) -> None:
        self._last = time.monotonic()

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() > self._last + self.every + self._patience

    def run(self, stop: threading.Event) -> None:
        self.busy = True
        try:
            while not stop.is_set() and self._work():
                self.beat()
                self.problem = None
            self.problem = None
        except Exception as error:  # a full disk, say: the ledger still holds the work
            log.exception("will try again", work=self.name)
            self.problem = describe(error)
            stop.wait(_PAUSE_AFTER_ERROR_SECONDS)
        finally:
            self.busy = False
            self.beat()


@contextmanager
def repeating(tasks: Sequence[PeriodicTask], patience: Callable[[], float]) -> Iterator[None]:
    """On leaving, no new work starts, and what is in hand gets `patience()` seconds to finish."""
    stop = threading.Event()
    scheduler = BackgroundScheduler(timezone=UTC, executors={"default": ThreadPoolExecutor(len(tasks) or 1)})
    for task in tasks:
        timing = {"seconds": task.every, "next_run_time": datetime.now(UTC), "misfire_grace_time": None}
        job = scheduler.add_job(task.run, "interval", (stop,), coalesce=True, **timing)
        task.wake = partial(_wake, job)
    scheduler.start()
    try:
        yield
    finally:
        stop.set()
        scheduler.shutdown(wait=False)
        wait_until(lambda: not any(task.busy for task in tasks), patience())


def _wake(job: Job) -> None:
    with suppress(JobLookupError):  # its scheduler has stopped
        job.modify(next_run_time=datetime.now(UTC))


def wait_until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
