"""Times the node beside its peers, and writes the tables of docs/performance.md. It needs Orthanc and DCMTK."""

import argparse
import os
from functools import partial
from pathlib import Path

from benchmarks.speed import analysing, receiving, scaling, sizing, waiting
from benchmarks.speed.studies import Studies
from benchmarks.speed.timing import HEADER, hardware
from benchmarks.tables import write_table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the labelled folder of public images, unpacked in full")
    parser.add_argument("--eyesegpy", type=Path, help="the Python of an environment that has eyesegpy 1.0.2")
    parser.add_argument("--only", nargs="+", metavar="TABLE", help="some of the tables, by name")
    arguments = parser.parse_args()
    tables = {
        "eyesegpy": [partial(analysing.beside_eyesegpy, python=arguments.eyesegpy)],
        "monai": [analysing.beside_monai],
        "waiting": [waiting.after_the_quiet_time, waiting.behind_others],
        "receiving": [receiving.beside_orthanc, receiving.replies_under_load],
        "sizing": [sizing.by_study_and_worker],
        "scaling": [scaling.frames_and_queue, scaling.history],
    }
    chosen = arguments.only or list(tables)
    if {*chosen} - {*tables} or ("eyesegpy" in chosen and not arguments.eyesegpy):
        parser.error(f"give --eyesegpy, or --only some other tables of: {', '.join(tables)}")
    os.environ["TCP_NODELAY"] = "1"  # DCMTK reads it, in storescu and in Orthanc
    studies = Studies(arguments.data)
    for name in chosen:
        rows = [row for measure in tables[name] for row in measure(studies)]
        write_table("performance.md", name, HEADER, rows, hardware())


if __name__ == "__main__":
    main()
