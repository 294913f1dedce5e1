"""The whole path of a study, through `serve` and through `analyze`, beside eyesegpy and eager float32 MONAI."""

import subprocess
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.speed.serving import served
from benchmarks.speed.timing import REPEATS, row, scratch, timed
from testkit import factory
from testkit.tools import amdnode

_PEER = Path(__file__).parents[1] / "peer_layers.py"
_PEER_BSCANS = 10


def analyzed(images, repeats=REPEATS):
    """Start-up included."""
    with scratch() as folder:
        command = ["analyze", *factory.save(folder, *images), "--out", folder / "out", "--device", "cpu"]
        return median(timed(amdnode, *command, check=True) for _ in range(repeats))


def beside_eyesegpy(studies, python):
    """The peer traces B-scans one by one, each in the same time, so it is timed on a few."""
    with scratch() as folder:
        np.save(folder / "in.npy", studies.bonn[:: len(studies.bonn) // _PEER_BSCANS][:_PEER_BSCANS])
        subprocess.run([python, _PEER, folder / "in.npy", folder / "out.npz"], check=True, capture_output=True)
        each = np.median(np.load(folder / "out.npz")["seconds"])
    volume, against = studies.volume(49), ("eyesegpy, layers only", 49 * each)
    with served() as node:
        yield row("49 B-scans: serve", node.median(volume), *against)
    yield row("49 B-scans: analyze, with start-up", analyzed(volume, 1), *against)


def beside_monai(studies):
    large, small = studies.photographs("idrid-grades", 4), studies.photographs("odir", 1)
    works = {"128x1024x512 cube": studies.cube(), "Four 12-megapixel photographs": large}
    with served(device="reference") as eager, served() as node:
        for one in (eager, node):
            one.seconds(small + studies.volume(3))
        for name, images in works.items():
            # In turns, so that a busy spell of the machine falls on both.
            turns = [(node.seconds(images), eager.seconds(images)) for _ in range(REPEATS)]
            ours, theirs = map(median, zip(*turns, strict=True))
            yield row(f"{name}: serve", ours, "eager MONAI", theirs)
            yield row(f"{name}: peak memory so far", node.peak_gigabytes(), unit="GB")
        yield row("One 512-pixel photograph: serve", node.median(small))
    yield row("One 512-pixel photograph: analyze, with start-up", analyzed(small))
