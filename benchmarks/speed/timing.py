"""What every timing shares."""

import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

REPEATS = 3


@contextmanager
def scratch():
    with TemporaryDirectory() as folder:
        yield Path(folder)


def timed(work, *arguments, **options):
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def row(work, ours, against="", theirs=None, unit="s"):
    """A line of a Markdown table. The ratio is how many times as much the other took."""
    other = f"{against}: {_rounded(theirs)} {unit} | {_rounded(theirs / ours)}" if theirs else " | "
    return f"| {work} | {_rounded(ours)} {unit} | {other} |"


def _rounded(value):
    return f"{float(f'{value:.3g}'):g}"
