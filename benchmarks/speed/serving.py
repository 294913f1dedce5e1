"""A real node between DCMTK's storescu and storescp, and how long its results take."""

import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import median

import psutil

from amdnode.demo.pacs import free_port
from amdnode.report.common import new_uid
from benchmarks.speed.receiving import store
from benchmarks.speed.timing import REPEATS, scratch
from testkit import factory
from testkit.harness import Node, workers
from testkit.tools import program

# No longer than the lull after which the node starts on an image, so that no analysis hides in the quiet time.
QUIET_SECONDS = 0.2
REPORT, PAGE = "SR", "PDF"  # how storescp's file names start. The page is a study's last result


class Served:
    def __init__(self, folder, node):
        self._folder, self.node = folder, node

    def save(self, images):
        """As a new patient's study on a new device, so that a repeated lesion is not learnt as dirt."""
        study = new_uid()
        for image in images:
            image.StudyInstanceUID, image.SOPInstanceUID = study, new_uid()
            image.PatientID = image.DeviceSerialNumber = study[-12:]
        return study, factory.save(self._folder, *images)

    def send(self, *studies):
        """Gives their UIDs, and the times of the first byte and of the last."""
        saved = [self.save(images) for images in studies]
        started = time.perf_counter()
        store(self.node.port, [file for _, files in saved for file in files])
        return [study for study, _ in saved], started, time.perf_counter()

    def has(self, study, kind=PAGE):
        return any((self._folder / "pacs").glob(f"study_{study}/{kind}*"))

    def seconds_since(self, start, studies, kind=PAGE):
        """Until the PACS has that result of each study, less the quiet time."""
        for study in studies:
            while not self.has(study, kind):
                assert time.perf_counter() < start + 3600, self.node.log.read_text()
                time.sleep(0.01)
        return time.perf_counter() - start - self.node.config.listener.quiet_seconds

    def seconds(self, *studies):
        """From the first byte sent to the last result in the PACS, less the quiet time."""
        uids, started, _ = self.send(*studies)
        return self.seconds_since(started, uids)

    def median(self, images):
        return median(self.seconds(images) for _ in range(REPEATS))

    def peak_gigabytes(self):
        """The sum of every process's own peak, which counts shared libraries more than once."""
        main = psutil.Process(self.node.process.pid)
        return sum(_peak_gigabytes(one.pid) for one in (main, *main.children(recursive=True)))

    def worker_peak_gigabytes(self):
        return _peak_gigabytes(*workers(self.node.process.pid))

    @contextmanager
    def further_peaks(self):
        """Gives a list that fills with the peak gigabytes of the processes that start meanwhile."""
        before, peaks, stop = set(workers(self.node.process.pid)), [], threading.Event()

        def watch():
            while not stop.wait(0.2):
                for pid in set(workers(self.node.process.pid)) - before:
                    with suppress(OSError):
                        peaks.append(_peak_gigabytes(pid))

        threading.Thread(target=watch, daemon=True).start()
        yield peaks
        stop.set()


def _peak_gigabytes(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e9


@contextmanager
def running(command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def served(quiet_seconds=QUIET_SECONDS, **analysis):
    port, settings = free_port(), {"quiet_seconds": quiet_seconds, "analysis": {"device": "cpu"} | analysis}
    storescp = [program("storescp"), "--max-pdu", 131072, "--sort-on-study-uid", "study", port]
    with scratch() as folder:
        (folder / "pacs").mkdir()
        with running(storescp, cwd=folder / "pacs"), closing(Node(folder, port, **settings)) as node:
            if "cluster" not in analysis:
                node.wait_for_models()
            yield Served(folder, node)
