"""The fault runs at full length. Usage: python -m benchmarks.faults [chaos] [mutations] [soak]

chaos mounts a small disk to fill, and so needs root.
"""

import subprocess
import sys
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from testkit import faults


@contextmanager
def filled(node):
    with suppress(OSError), (node.data_dir / "filler").open("wb", buffering=0) as filler:
        while filler.write(bytes(1 << 20)):
            pass
    yield
    (node.data_dir / "filler").unlink()


def chaos(folder):
    (folder / "data").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=500m", "none", folder / "data"], check=True)
    try:
        return faults.chaos(folder, studies=500, kills=50, seed=2, full_disk=filled)
    finally:
        subprocess.run(["umount", "--lazy", folder / "data"], check=True)


RUNS = {
    "chaos": chaos,
    "mutations": lambda folder: faults.mutations(folder, 2000, seed=2),
    "soak": lambda folder: faults.soak(folder, 2000, 10),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or RUNS:
        with TemporaryDirectory() as scratch:
            print(name, *RUNS[name](Path(scratch)), flush=True)
