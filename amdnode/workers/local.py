"""Runs the pipeline in a child process that keeps the models loaded, and outlives an image that kills it."""

import atexit
import gc
import multiprocessing
import os
import signal
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TYPE_CHECKING, Any

import structlog

from amdnode.config.settings import AnalysisSettings
from amdnode.domain.results import StudyResult
from amdnode.domain.revision import Order
from amdnode.domain.visits import Visit
from amdnode.support import logs
from amdnode.support.durable import write

if TYPE_CHECKING:
    from amdnode.grading.protocol import Protocol
    from amdnode.nets.engine import Models

log = structlog.get_logger()
_TRIES = 3  # a worker can die through no fault of the image in hand
_NICENESS = 5  # a sender waits for the listener, so the listener comes first


@dataclass(frozen=True)
class Job:
    files: list[Path]
    out: Path
    order: Order = field(default_factory=Order)
    refused: dict[Path, str] = field(default_factory=dict)
    singly: bool = False  # one image at a time, so that a crash has one suspect


@dataclass(frozen=True)
class Written:
    path: Path
    modality: str
    class_uid: str
    uid: str
    series_uid: str


@dataclass(frozen=True)
class Product:
    summary: StudyResult
    objects: list[Written]  # safely on disk
    digests: dict[str, str]
    visit: Visit | None = None


class AnalysisFailed(Exception):
    """The study as a whole could not be analysed. The message holds no patient data."""


class OutOfService(AnalysisFailed):
    """The machine is at fault, not the study: a full disk, say. It is tried again for as long as it takes."""


class Worker:
    """One child process, for one thread at a time. Only `close` may be called from another."""

    def __init__(
        self, settings: AnalysisSettings, protocol: "Protocol | None" = None, *, serving: bool = False
    ) -> None:
        self._arguments = (settings, protocol, serving)
        self._image_seconds = settings.image_seconds
        self._lock = threading.Lock()
        self._closed = False
        self.on_progress: Callable[[], None] = lambda: None
        self._process, self._pipe = self._spawn()
        # At exit Python would send its children a SIGTERM, which this one ignores, and wait for ever.
        atexit.register(self.close)

    def analyse(self, job: Job) -> Product:
        crashes: Counter[Path] = Counter()
        unexplained = 0
        while True:
            in_hand: list[Path] = []
            try:
                self._pipe.send(job)
                while isinstance(message := self._receive(), list):
                    in_hand = message
            except TimeoutError:
                reason = f"the analysis took longer than the limit of {self._image_seconds:g} seconds"
            except (EOFError, OSError):
                reason = "the analysis crashed on this image, which may be damaged; it needs a person's reading"
            else:
                if isinstance(message, Product):
                    return message
                raise message
            self._restart()
            # A file that is already refused is no longer decoded, so it cannot be the cause.
            suspects = [path for path in in_hand if path not in job.refused]
            crashes.update(suspects)
            unexplained += not suspects
            if unexplained == _TRIES:
                raise AnalysisFailed("the analysis process keeps dying; check the machine's memory")
            refused = job.refused | {path: reason for path in suspects if crashes[path] == _TRIES}
            job = replace(job, refused=refused, singly=True)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            atexit.unregister(self.close)
            self._process.kill()
            self._process.join()

    def _receive(self) -> Product | AnalysisFailed | list[Path]:
        if not self._pipe.poll(self._image_seconds):
            raise TimeoutError
        self.on_progress()
        return self._pipe.recv()

    def _restart(self) -> None:
        with self._lock:
            if self._closed:
                raise OutOfService("the node stopped")
            self._process.kill()
            self._process.join()
            self._pipe.close()
            log.warning("worker restarted", exit_code=self._process.exitcode)
            self._process, self._pipe = self._spawn()

    def _spawn(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, *self._arguments), daemon=True)
        process.start()
        theirs.close()
        return process, ours


def _serve(pipe: Connection, settings: AnalysisSettings, protocol: "Protocol | None", serving: bool) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # the parent decides when work ends
        signal.signal(number, signal.SIG_IGN)
    os.nice(_NICENESS if serving else 0)
    threading.Thread(target=_follow_parent, daemon=True).start()
    logs.configure()
    gc.disable()  # what is imported stays, and need not be searched for garbage, now or later
    # Imported here, so that the inference runtime never loads in the listener's process.
    import amdnode.pipeline  # noqa: F401 - before the first study waits for it
    from amdnode.nets.engine import Models

    models = Models(settings.models_dir, settings.device, max(1, len(os.sched_getaffinity(0)) // settings.workers))
    if serving:
        models.load()
        log.info("models loaded", device=models.device)
    gc.freeze()
    gc.enable()
    while True:
        try:
            job = pipe.recv()
        except EOFError:
            return
        pipe.send(run(job, models, protocol, pipe.send))


def run(
    job: Job, models: "Models", protocol: "Protocol | None", on_files: Callable[[list[Path]], None]
) -> Product | AnalysisFailed:
    """The pipeline in this process. The caller decides what becomes of a study that fails."""
    from amdnode.pipeline import analyze
    from amdnode.report.encoding import encode

    written: list[Written] = []
    try:
        results = analyze(
            job.files, models.singly() if job.singly else models, job.order, job.refused, on_files, protocol
        )
        written = [_described(item, job.out) for item in results.objects]
        list(models.each(lambda pair: write(pair[0].path, encode(pair[1])), zip(written, results.objects, strict=True)))
        return Product(results.summary, written, results.digests, results.visit)
    except Exception as error:
        log.exception("analysis failed")
        for one in written:
            with suppress(OSError):
                one.path.unlink()
        return (OutOfService if isinstance(error, OSError) else AnalysisFailed)(logs.describe(error))


def _follow_parent() -> None:
    if parent := multiprocessing.parent_process():
        wait([parent.sentinel])
        os._exit(0)


def _described(result: Any, out: Path) -> Written:
    path = out / f"{result.Modality}-{result.SOPInstanceUID}.dcm"
    return Written(path, result.Modality, result.SOPClassUID, result.SOPInstanceUID, result.SeriesInstanceUID)
