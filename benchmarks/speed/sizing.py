"""Studies an hour, from a queue: by kind of study, and by kind and number of workers."""

import subprocess
import sys
from contextlib import contextmanager

from distributed import Client

from amdnode.demo.pacs import free_port
from benchmarks.speed.serving import running, served
from benchmarks.speed.timing import row, scratch

_UNIT = "an hour"


def by_study_and_worker(studies):
    small, volumes = studies.photographs("odir", 4), studies.volume(49) + studies.volume(49)
    with served() as node:
        one_worker = _hourly(node, small, 4, warm_up=1)
        yield row("Two volumes of 49 B-scans", _hourly(node, volumes, 2), unit=_UNIT)
        yield row("Four 12-megapixel photographs", _hourly(node, studies.photographs("idrid-grades", 4), 2), unit=_UNIT)
    yield row("Four 512-pixel photographs", one_worker, unit=_UNIT)
    with served(workers=2) as node:
        yield row("The same, with two workers", _hourly(node, small, 4, warm_up=2), unit=_UNIT)
    with _cluster() as address, served(cluster={"scheduler": address}) as node:
        yield row("The same, on one Dask worker", _hourly(node, small, 4, warm_up=1), unit=_UNIT)


def _hourly(node, images, count, warm_up=0):
    if warm_up:
        node.seconds(*[images[:1]] * warm_up)
    return 3600 * count / node.seconds(*[images] * count)


@contextmanager
def _cluster():
    """A scheduler and a worker on this machine."""
    dask, address = [sys.executable, "-m", "dask"], f"tcp://127.0.0.1:{(port := free_port())}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with scratch() as folder:
        options = {"cwd": folder, "stderr": subprocess.DEVNULL}
        with (
            running([*dask, "scheduler", "--port", port, *local], **options),
            running([*dask, "worker", address, "--no-nanny", "--nthreads", 1, *local], **options),
        ):
            with Client(address, timeout=120) as client:
                client.wait_for_workers(1, 120)
            yield address
