"""What every timing shares."""

import os
import platform
import re
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

REPEATS = 3
HEADER = ("Work", "amdnode", "Against", "Ratio")


@contextmanager
def scratch():
    with TemporaryDirectory() as folder:
        yield Path(folder)


def timed(work, *arguments, **options):
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def row(work, ours, against="", theirs=None, unit="s"):
    """The cells under HEADER. The ratio is how many times as much the other took."""
    other = (f"{against}: {_rounded(theirs)} {unit}", _rounded(theirs / ours)) if theirs else ("", "")
    return work, f"{_rounded(ours)} {unit}", *other


def hardware():
    processor = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return f"On {len(os.sched_getaffinity(0))} cores of {processor[1] if processor else platform.machine()}."


def _rounded(value):
    return f"{float(f'{value:.3g}'):g}"
