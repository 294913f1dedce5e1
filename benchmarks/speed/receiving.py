"""Receiving from DCMTK's storescu on loopback, beside Orthanc; and how soon the node answers while it analyses."""

import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from statistics import median

import psutil

from amdnode.demo.pacs import free_port
from amdnode.report.common import new_uid
from benchmarks.speed.timing import REPEATS, row, scratch, timed
from testkit import factory
from testkit.harness import Node, workers
from testkit.peers import Orthanc
from testkit.tools import program, run

# It flushes each file, and is spared all work that the node does not do.
_ORTHANC = {
    "SyncStorageArea": True,
    "StorageCompression": False,
    "StoreMD5ForAttachments": False,
    "MaximumPduLength": 131072,
    "DicomThreadsCount": 4,
    "SaveJobs": False,
}


def storescu(port):
    peer = ["-aet", "PACS", "-aec", "AMDNODE", "127.0.0.1", str(port)]
    return [program("storescu"), "-R", "-xy", "--max-send-pdu", "131072", *peer]


def store(port, *batches):
    """A sender and an association for each batch, all at once."""
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda files: run(*storescu(port), *files, check=True), batches))


def copies(folder, image, count, per_study=4):
    """Each is a new object, so that no receiver can skip it."""
    files = []
    for number in range(count):
        if number % per_study == 0:
            image.StudyInstanceUID, image.SeriesInstanceUID = new_uid(), new_uid()
        image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = new_uid()
        files += factory.save(folder, image)
    return files


@contextmanager
def _node():
    with scratch() as folder, closing(Node(folder, free_port(), quiet_seconds=3600)) as node:
        node.wait_for_models()
        yield node


@contextmanager
def _paused(node):
    """Its worker would analyse one run's images during the next, and during Orthanc's."""
    worker = psutil.Process(*workers(node.process.pid))
    worker.suspend()
    try:
        yield worker
    finally:
        worker.resume()


@contextmanager
def _orthanc():
    with scratch() as folder, closing(Orthanc(folder, port := free_port(), **_ORTHANC)):
        yield port


def beside_orthanc(studies):
    (cube,), (small,) = studies.cube(), studies.photographs("odir", 1)
    works = {"500 small photographs, four senders": (small, 500, 4), "four 64 MiB volumes": (cube, 4, 1)}
    # Nothing is deleted before the end: that slows a file system for a while.
    with _node() as node, _paused(node), _orthanc() as theirs, scratch() as folder:
        ours = node.port
        for name, (image, count, senders) in works.items():
            seconds = {ours: [], theirs: []}
            for files in [copies(folder, image, count) for _ in range(REPEATS + 2)]:
                for port, times in seconds.items():
                    os.sync()
                    times.append(timed(store, port, *(files[start::senders] for start in range(senders))))
            yield row(f"Receive {name}", median(seconds[ours]), "Orthanc", median(seconds[theirs]))


def replies_under_load(studies):
    (small,) = studies.photographs("odir", 1)
    with _node() as node, scratch() as folder:
        photographs = copies(folder, small, 400)
        with _paused(node) as worker:
            idle = _reply_seconds(node.port, photographs[:200])
        time.sleep(2)  # the node then analyses those, whatever else arrives
        worker.cpu_percent()
        busy = _reply_seconds(node.port, photographs[200:])
        assert worker.cpu_percent() > 25, "the worker was idle"
    yield row("C-STORE reply while the worker analyses", busy, "the idle node", idle)


def _reply_seconds(port, files):
    """The median time from storescu's line for a request to its line for the response."""
    with subprocess.Popen([*storescu(port), "-v", *files], stderr=subprocess.STDOUT, stdout=subprocess.PIPE) as sender:
        times = [
            time.perf_counter() for line in sender.stdout if re.search(b"Sending Store Req|Received Store Res", line)
        ]
    assert len(times) == 2 * len(files)
    return median(answered - asked for asked, answered in zip(times[::2], times[1::2], strict=True))
