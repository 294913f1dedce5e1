"""Runs the pipeline in a child process that keeps the models loaded, and outlives an image that kills it."""

import atexit
import ctypes
import gc
import multiprocessing
import os
import signal
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TYPE_CHECKING, Any

import structlog

from amdnode.config.settings import AnalysisSettings
from amdnode.domain.cameras import Exposure
from amdnode.domain.results import StudyResult
from amdnode.domain.revision import Order
from amdnode.domain.visits import Visit
from amdnode.support import logs
from amdnode.support.durable import write

if TYPE_CHECKING:
    from amdnode.grading.protocol import Protocol
    from amdnode.ingest.header import Source
    from amdnode.nets.engine import Models

log = structlog.get_logger()
_TRIES = 3  # a worker can die through no fault of the image in hand
_NICENESS = 5  # a sender waits for the listener, so the listener comes first
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_KEPT_BYTES = 128 << 20


@dataclass(frozen=True)
class Job:
    files: Sequence[Source]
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
    failures: tuple[str, ...] = ()  # what failed through no proven fault of the images, and may succeed later
    refused: dict[Path, str] = field(default_factory=dict)  # files that kept crashing or hanging the worker
    timed_out: bool = False
    exposures: tuple[Exposure, ...] = ()


class AnalysisFailed(Exception):
    """The study as a whole could not be analysed. The message holds no patient data."""

    def __init__(self, message: str, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class OutOfMemory(AnalysisFailed):
    """It may be too large for this machine, so it is set aside for a person like any other failure."""


class OutOfService(AnalysisFailed):
    """The machine is at fault, not the study: a full disk, say. It is tried again for as long as it takes."""


class Worker:
    """One child process, for one thread at a time. Only `close` may be called from another."""

    def __init__(
        self,
        settings: AnalysisSettings,
        protocol: Protocol | None = None,
        *,
        serving: bool = False,
        lazy: bool = False,
        fork: bool = False,
    ) -> None:
        """One that is `serving` gives way to the listener, and loads every model at once unless it is `lazy`.

        A caller that has started no thread may `fork`, which spares the first process its imports.
        """
        self._arguments = (settings, protocol, serving, lazy)
        self._image_seconds = settings.image_seconds
        self._lock = threading.Lock()
        self._closed = False
        self.on_progress: Callable[[], None] = lambda: None
        self._process, self._pipe = self._spawn("fork" if fork else "spawn")
        # At exit Python would send its children a SIGTERM, which this one ignores, and wait for ever.
        atexit.register(self.close)

    def analyse(self, job: Job) -> Product:
        """What fails is tried once more in a new process, one image at a time, which needs the least memory."""
        try:
            product = self._analyse(job)
            if not product.failures or product.refused:  # a refused file has had its tries
                return product
        except OutOfMemory:
            pass
        else:
            for written in product.objects:
                written.path.unlink(missing_ok=True)
        self._restart()
        return self._analyse(replace(job, singly=True))

    def prepare(self, job: Job) -> None:
        """Analyse some of a study's files, and keep what was found in `job.order.kept`."""
        self.call(_prepare, job, self._arguments[1])

    def call[Answer](self, function: Callable[..., Answer], *arguments: Any) -> Answer:
        """`function(models, *arguments)` in the child process. All of them must be picklable."""
        try:
            self._pipe.send((function, arguments))
            answer: Any = self._receive()
        except EOFError, OSError:
            self._restart()
            raise AnalysisFailed("the analysis crashed or took too long") from None
        if isinstance(answer, AnalysisFailed):
            raise answer
        return answer

    def _analyse(self, job: Job) -> Product:
        crashes: Counter[Path] = Counter()
        unexplained, timed_out = 0, False
        while True:
            in_hand: list[Path] = []
            try:
                self._pipe.send(job)
                while isinstance(message := self._receive(), list):
                    in_hand = message
            except TimeoutError:
                reason, timed_out = f"the analysis took longer than the limit of {self._image_seconds:g} seconds", True
            except EOFError, OSError:
                reason = "the analysis crashed on this image, perhaps for lack of memory; it needs a person's reading"
            else:
                if not isinstance(message, Product):
                    raise message
                failures = (*message.failures, *job.refused.values())
                return replace(message, failures=failures, refused=job.refused, timed_out=timed_out and bool(failures))
            self._restart()
            # A file that is already refused is no longer decoded, so it cannot be the cause.
            suspects = [path for path in in_hand if path not in job.refused]
            crashes.update(suspects)
            if not suspects:
                unexplained += 1
            if unexplained == _TRIES:
                raise AnalysisFailed("the analysis process keeps dying; check the machine's memory", timed_out)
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

    def _spawn(self, method: str = "spawn") -> tuple[BaseProcess, Connection]:
        context: Any = multiprocessing.get_context(method)
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, *self._arguments), daemon=True)
        process.start()
        theirs.close()
        return process, ours


def _serve(pipe: Connection, settings: AnalysisSettings, protocol: Protocol | None, serving: bool, lazy: bool) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # the parent decides when work ends
        signal.signal(number, signal.SIG_IGN)
    _keep_freed_memory()
    os.nice(_NICENESS if serving else 0)
    threading.Thread(target=_follow_parent, daemon=True).start()
    logs.configure()
    gc.disable()  # the imports make no garbage, and freezing them keeps later collections short
    # Imported here, so that the inference runtime never loads in the listener's process.
    import cv2

    import amdnode.pipeline
    from amdnode.nets.engine import Models

    cv2.setNumThreads(1)  # its threads would only compete with the networks'
    models = Models(settings.models_dir, settings.device, max(1, len(os.sched_getaffinity(0)) // settings.workers))
    if serving and not lazy:
        import amdnode.oct.analysis  # noqa: F401

        models.load()
        log.info("models loaded", device=models.device)
    gc.freeze()
    gc.enable()
    while True:
        try:
            job = pipe.recv()
        except EOFError:
            return
        pipe.send(run(job, models, protocol, pipe.send) if isinstance(job, Job) else _call(models, *job))


def _keep_freed_memory() -> None:
    """By default each large array is mapped afresh, and its page faults take a tenth of a photograph's time.

    The threads share one heap, or each would come to keep its own.
    """
    for option, value in ((_M_TRIM_THRESHOLD, _KEPT_BYTES), (_M_MMAP_THRESHOLD, _KEPT_BYTES), (_M_ARENA_MAX, 1)):
        ctypes.CDLL(None).mallopt(option, value)


def _call(models: Models, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return function(models, *arguments)
    except Exception as error:  # noqa: BLE001 - the parent raises it
        return _failure(error)


def _prepare(models: Models, job: Job, protocol: Protocol | None) -> None:
    from amdnode.pipeline import prepare

    prepare(job.files, models, job.order, protocol=protocol)


def run(
    job: Job,
    models: Models,
    protocol: Protocol | None,
    on_files: Callable[[list[Path]], None],
    save: Callable[[Path, Any], None] = write,
) -> Product | AnalysisFailed:
    """The pipeline in this process. The caller decides what becomes of a study that fails."""
    from amdnode.pipeline import analyze
    from amdnode.report.encoding import encode

    def store(result: Any) -> Written | str:
        """Gives the problem instead, if an object other than the SR cannot be encoded."""
        try:
            content = encode(result)
        except Exception as error:
            if result.Modality == "SR":
                raise
            log.exception("object not encoded", modality=result.Modality)
            return f"the {result.Modality} could not be encoded: {logs.describe(error)}"
        described = _described(result, job.out)
        paths.append(described.path)
        save(described.path, content)
        return described

    paths: list[Path] = []
    try:
        results = analyze(
            job.files, models.singly() if job.singly else models, job.order, job.refused, on_files, protocol
        )
        stored = list(models.each(store, results.objects))
        written = [one for one in stored if isinstance(one, Written)]
        failures = (*results.failures, *(one for one in stored if isinstance(one, str)))
        return Product(results.summary, written, results.digests, results.visit, failures, exposures=results.exposures)
    except Exception as error:  # noqa: BLE001 - the caller is told
        for path in paths:
            with suppress(OSError):
                path.unlink()
        return _failure(error)


def _failure(error: Exception) -> AnalysisFailed:
    """Call it while the error is being handled."""
    from amdnode.ingest.faults import is_machine_fault
    from amdnode.ingest.header import Unidentifiable

    log.exception("analysis failed")
    if isinstance(error, OSError):
        return OutOfService(logs.describe(error))
    if is_machine_fault(error) and not isinstance(error, ImportError):
        return OutOfMemory("the analysis ran out of memory; check the machine's memory, or lower analysis.workers")
    if isinstance(error, Unidentifiable):
        return AnalysisFailed("none of the study's files can be read; send the study again")
    return AnalysisFailed(logs.describe(error))


def _follow_parent() -> None:
    if parent := multiprocessing.parent_process():
        wait([parent.sentinel])
        os._exit(0)


def _described(result: Any, out: Path) -> Written:
    path = out / f"{result.Modality}-{result.SOPInstanceUID}.dcm"
    return Written(path, result.Modality, result.SOPClassUID, result.SOPInstanceUID, result.SeriesInstanceUID)
