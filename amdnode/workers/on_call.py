"""A worker for work that is rare and long. It holds no memory between jobs."""

import threading
from collections.abc import Callable
from contextlib import closing

from amdnode.config.settings import AnalysisSettings
from amdnode.grading.protocol import Protocol
from amdnode.workers.local import Job, OutOfService, Product, Worker


class OnCallWorker:
    """Each job gets a process of its own. Only `close` may be called from another thread."""

    def __init__(self, settings: AnalysisSettings, protocol: Protocol) -> None:
        self._settings, self._protocol = settings, protocol
        self._lock, self._closed = threading.Lock(), False
        self._worker: Worker | None = None
        self.on_progress: Callable[[], None] = lambda: None

    def analyse(self, job: Job) -> Product:
        with self._lock:
            if self._closed:
                raise OutOfService("the node stopped")
            try:
                self._worker = worker = Worker(self._settings, self._protocol, serving=True, lazy=True)
            except OSError as error:
                raise OutOfService(f"no process could be started: {error.strerror}") from None
        worker.on_progress = self.on_progress
        with closing(worker):
            return worker.analyse(job)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._worker:
                self._worker.close()
