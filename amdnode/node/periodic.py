"""Work that is done again and again, and whether it still moves. Setting the system clock affects none of it."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import structlog

from amdnode.support.logs import describe

log = structlog.get_logger()
_PAUSE_AFTER_ERROR_SECONDS = 5


class PeriodicTask:
    """`work` returns True while there is more to do. It is stuck if it shows no progress for `patience` seconds.

    A task that `waits_for_peer` can be held up by another machine, which restarting the node would not mend.
    """

    def __init__(
        self, name: str, work: Callable[[], bool | None], every: float, patience: float, *, waits_for_peer: bool = False
    ) -> None:
        self.name, self.waits_for_peer = name, waits_for_peer
        self._work, self._every, self._patience = work, every, patience
        self._woken = threading.Event()
        self.problem: str | None = None
        self.busy = False
        self.beat()

    def beat(self) -> None:
        self._last = time.monotonic()

    def wake(self) -> None:
        """Run now, rather than when the interval is over."""
        self._woken.set()

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() > self._last + self._every + self._patience

    def repeat(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self.run(stop)
            if not self.problem:  # after an error, `run` has already paused
                self._woken.wait(self._every)
            self._woken.clear()

    def run(self, stop: threading.Event) -> None:
        self.busy = True
        try:
            while not stop.is_set() and self._work():
                self.beat()
                self.problem = None
            self.problem = None
        except Exception as error:  # a full disk, say: the ledger still holds the work
            if describe(error) != self.problem:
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
    for task in tasks:
        threading.Thread(target=task.repeat, args=(stop,), name=task.name, daemon=True).start()
    try:
        yield
    finally:
        stop.set()
        for task in tasks:
            task.wake()
        wait_until(lambda: not any(task.busy for task in tasks), patience())


def wait_until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
