"""Runs the pipeline on Dask workers. Files travel with the task, so no disk is shared."""

import os
import resource
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import structlog
from distributed import Client, KilledWorker, Security, get_worker

from amdnode import __version__
from amdnode.config.settings import AnalysisSettings
from amdnode.domain.revision import Order
from amdnode.grading.protocol import Protocol
from amdnode.ingest.faults import is_unreadable
from amdnode.nets.bundle import read_bundles
from amdnode.support import logs
from amdnode.support.durable import write
from amdnode.support.errors import UserError
from amdnode.workers.local import AnalysisFailed, Job, OutOfService, Product, run

log = structlog.get_logger()
_CONNECT_SECONDS = 10
_ONE_AT_A_TIME = threading.Lock()  # a study keeps every core busy by itself


class ClusterWorker:
    """Stands where a local Worker does: one study at a time, on any Dask worker that has the node's own models."""

    def __init__(self, settings: AnalysisSettings, protocol: Protocol) -> None:
        assert settings.cluster
        self._cluster, self._protocol, self._image_seconds = settings.cluster, protocol, settings.image_seconds
        self._identity = _identity(settings.models_dir)
        self._client: Any = None
        self._vetted: dict[str, bool] = {}
        self._closed = False
        self.on_progress: Callable[[], None] = lambda: None

    def analyse(self, job: Job) -> Product:
        try:
            files = [_read(Path(str(path))) for path in job.files]
            answer = self._run(files, job.order)
            if isinstance(answer, AnalysisFailed):
                raise answer
            product, contents = answer
            objects = [replace(one, path=job.out / f"{one.modality}-{one.uid}.dcm") for one in product.objects]
            for one, content in zip(objects, contents, strict=True):
                write(one.path, content)
            return replace(product, objects=objects)
        except KilledWorker:
            raise AnalysisFailed("the study keeps killing the cluster's workers") from None
        except AnalysisFailed:
            raise
        except Exception as error:  # noqa: BLE001 - Dask has many errors for a scheduler that is gone
            self._disconnect()
            raise OutOfService(f"the cluster at {self._cluster.scheduler} failed: {logs.describe(error)}") from None

    def close(self) -> None:
        self._closed = True
        self._disconnect()

    def _run(self, files: list[bytes], order: Order) -> Any:
        client, fit = self._connect(), self.fit_workers()
        future = client.submit(_analyse, files, order, self._protocol, self._identity, workers=fit, pure=False)
        deadline = time.monotonic() + self._image_seconds * len(files)
        try:
            while True:
                try:
                    return future.result(timeout=2)
                except TimeoutError:
                    self.on_progress()
                busy = [worker for worker, keys in client.processing().items() if future.key in keys]
                if not {*fit} & client.nthreads().keys():
                    raise OutOfService("the cluster's workers have all left")
                if time.monotonic() > deadline:
                    future.cancel()
                    client.restart_workers(busy, raise_for_error=False)
                    raise AnalysisFailed("the analysis took longer than image_seconds for each image", timed_out=True)
        finally:
            future.release()

    def _connect(self) -> Any:
        if self._closed:
            raise OutOfService("the node stopped")
        if not self._client:
            security = None
            if tls := self._cluster.tls:
                own = {"tls_client_cert": str(tls.certificate), "tls_client_key": str(tls.key)}
                security = Security(require_encryption=True, tls_ca_file=str(tls.ca), **own)
            self._client = Client(
                self._cluster.scheduler, security=security, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        return self._client

    def fit_workers(self) -> list[str]:
        present = list(self._connect().nthreads())
        self._vetted = {address: fit for address, fit in self._vetted.items() if address in present}
        if new := [address for address in present if address not in self._vetted]:
            for address, identity in self._client.run(_own_identity, workers=new, on_error="return").items():
                self._vetted[address] = identity == self._identity
                if not self._vetted[address]:
                    log.warning("worker refused", worker=address, problem="its amdnode version or models differ")
        if not (fit := [address for address, same in self._vetted.items() if same]):
            raise OutOfService("no worker in the cluster has this node's amdnode version and models")
        return fit

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close(timeout=_CONNECT_SECONDS)


def _identity(models_dir: Path | None) -> list[str]:
    return [__version__, *(bundle.identity for bundle in read_bundles(models_dir).values())]


@cache
def _models() -> Any:
    from amdnode.nets.engine import Models

    logs.configure()
    return Models(Path(folder) if (folder := os.environ.get("AMDNODE_MODELS")) else None)


def _own_identity() -> list[str]:
    try:
        return [__version__, *(model.bundle.identity for model in _models().values())]
    except UserError:
        return []


def _analyse(files: list[bytes], order: Order, protocol: Protocol, identity: list[str]) -> Any:
    """On a Dask worker. It returns its errors: Dask would log a raised one together with the task's arguments."""
    if _own_identity() != identity:
        return OutOfService("a worker's amdnode version or models differ from the node's")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # a scan may be one file for each B-scan
    contents: dict[Path, bytes] = {}
    try:
        with _ONE_AT_A_TIME, ExitStack() as stack:
            paths = [_nameless_file(stack, content) for content in files]
            job = Job(paths, Path(), order)
            product = run(
                job, _models(), protocol, lambda _: None, lambda path, data: contents.update({path: bytes(data)})
            )
    except OSError as error:
        return OutOfService(f"on a worker: {logs.describe(error)}")
    return (
        product if isinstance(product, AnalysisFailed) else (product, [contents[one.path] for one in product.objects])
    )


def _nameless_file(stack: ExitStack, content: bytes) -> Path:
    """It is in no folder, so the system frees it when this process ends, however that happens."""
    file = stack.enter_context(TemporaryFile(dir=get_worker().local_directory))  # noqa: SIM115
    file.write(content)
    file.flush()
    return Path(f"/proc/self/fd/{file.fileno()}")


def _read(path: Path) -> bytes:
    """Empty if the file is missing or unreadable: the pipeline then declines that image alone."""
    try:
        return path.read_bytes()
    except OSError as error:
        if is_unreadable(error):
            return b""
        raise
