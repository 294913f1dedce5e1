"""The whole path of a study, through `serve` and through `analyze`, beside eyesegpy and eager float32 MONAI."""

import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from amdnode.demo.pacs import free_port
from amdnode.report.common import new_uid
from benchmarks.speed.receiving import store
from benchmarks.speed.timing import REPEATS, row, scratch, timed
from testkit import factory
from testkit.harness import Node
from testkit.tools import amdnode, program

QUIET_SECONDS = 0.3
_PEER = Path(__file__).parents[1] / "peer_layers.py"


class Served:
    """A node whose models are loaded. DCMTK's storescp stands for the PACS, and the page is a study's last result."""

    def __init__(self, folder, node):
        self._folder, self.node = folder, node

    def _pages(self):
        return len(list((self._folder / "pacs").glob("PDF*")))

    def files(self, images):
        """As a new patient's study."""
        study = new_uid()
        for image in images:
            image.StudyInstanceUID, image.PatientID, image.SOPInstanceUID = study, study[-12:], new_uid()
        return factory.save(self._folder, *images)

    def seconds(self, *studies):
        """From the first byte sent to the last result in the PACS, less the quiet time."""
        files, before = [file for images in studies for file in self.files(images)], self._pages()
        started = time.perf_counter()
        store(self.node.port, files)
        while self._pages() < before + len(studies):
            time.sleep(0.01)
        seconds = time.perf_counter() - started - QUIET_SECONDS
        self.node.settle()
        return seconds

    def median(self, images, repeats=REPEATS):
        self.seconds(images)  # the first image of each size waits for its kernels
        return median(self.seconds(images) for _ in range(repeats))

    def peak_gigabytes(self):
        """The sum of every process's own peak, which counts shared libraries more than once."""
        main = psutil.Process(self.node.process.pid)
        lines = "".join(
            Path(f"/proc/{one.pid}/status").read_text() for one in (main, *main.children(True))
        ).splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e9


@contextmanager
def served(**analysis):
    port, settings = free_port(), {"quiet_seconds": QUIET_SECONDS, "analysis": {"device": "cpu"} | analysis}
    with scratch() as folder, closing(Node(folder, port, **settings)) as node:
        (folder / "pacs").mkdir()
        with subprocess.Popen([program("storescp"), "--max-pdu", "131072", str(port)], cwd=folder / "pacs") as pacs:
            try:
                node.wait_for_models()
                yield Served(folder, node)
            finally:
                pacs.kill()


def analyzed(images, device, repeats=REPEATS):
    """Start-up included."""
    with scratch() as folder:
        command = ["analyze", *factory.save(folder, *images), "--out", folder / "out", "--device", device]
        return median(timed(amdnode, *command, check=True) for _ in range(repeats))


def beside_eyesegpy(studies, python):
    """The peer traces B-scans one by one, so its time for 145 takes in that for 49."""
    with scratch() as folder:
        every_third = np.arange(len(studies.bonn)) % 3 == 0
        np.save(folder / "in.npy", np.concatenate([studies.bonn[every_third], studies.bonn[~every_third]]))
        subprocess.run([python, _PEER, folder / "in.npy", folder / "out.npz"], check=True, capture_output=True)
        theirs = np.load(folder / "out.npz")["seconds"].cumsum()
    with served() as node:
        for count in (49, 145):
            volume, against = studies.volume(count), ("eyesegpy, layers only", theirs[count - 1])
            yield row(f"bonn, {count} B-scans: serve", node.median(volume), *against)
            yield row(f"bonn, {count} B-scans: analyze, with start-up", analyzed(volume, "cpu"), *against)


def beside_monai(studies):
    works = {
        "128x1024x512 cube": studies.cube(),
        "Four 12-megapixel photographs": studies.photographs("idrid-grades", 4),
    }
    with served() as ours, served(device="reference") as theirs:
        for name, images in works.items():
            yield row(f"{name}: serve", ours.median(images), "eager MONAI", theirs.median(images))
            yield row(f"{name}: peak memory so far", ours.peak_gigabytes(), unit="GB")
    for name, images in works.items():
        reference = analyzed(images, "reference", 1)
        yield row(f"{name}: analyze, with start-up", analyzed(images, "cpu"), "eager MONAI", reference)


def small_study(studies):
    images = studies.photographs("odir", 1)
    with served() as node:
        yield row("One 512-pixel photograph: serve", node.median(images))
    yield row("One 512-pixel photograph: analyze, with start-up", analyzed(images, "cpu"))


def sizing(studies):
    """A queue of studies, one behind the other."""
    small, large = studies.photographs("odir", 4), studies.photographs("idrid-grades", 4)
    works = {
        "Four 512-pixel photographs": (small, 6),
        "Four 12-megapixel photographs": (large, 4),
        "Two volumes of 49 B-scans": (studies.volume(49) + studies.volume(49), 4),
        "Four 12-megapixel photographs and two cubes": (large + studies.cube() + studies.cube(), 2),
    }
    with served() as node:
        node.seconds(small + large + studies.volume(49))
        for name, (images, count) in works.items():
            yield row(name, 3600 * count / node.seconds(*[images] * count), unit="an hour")
