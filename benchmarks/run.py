"""Times the node beside its peers, and prints a table. It needs Orthanc, DCMTK and the `dev` extra."""

import argparse
import os
from functools import partial
from pathlib import Path

from benchmarks.speed import analysing, receiving, scaling
from benchmarks.speed.studies import Studies


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the labelled folder of public images, unpacked in full")
    parser.add_argument("--eyesegpy", type=Path, help="the Python of an environment that has eyesegpy 1.0.2")
    parser.add_argument("--only", nargs="+", metavar="PART", help="some of the parts, by name")
    arguments = parser.parse_args()
    parts = {
        "orthanc": receiving.beside_orthanc,
        "replies": receiving.replies_under_load,
        "eyesegpy": partial(analysing.beside_eyesegpy, python=arguments.eyesegpy),
        "monai": analysing.beside_monai,
        "small": analysing.small_study,
        "sizing": analysing.sizing,
        "scaling": scaling.frames_and_queue,
        "history": scaling.history,
    }
    chosen = arguments.only or list(parts)
    if {*chosen} - {*parts} or ("eyesegpy" in chosen and not arguments.eyesegpy):
        parser.error(f"give --eyesegpy, or --only some other parts of: {', '.join(parts)}")
    os.environ["TCP_NODELAY"] = "1"  # DCMTK reads it, in storescu and in Orthanc
    studies = Studies(arguments.data)
    print("| Work | amdnode | Against | Ratio |\n|---|---|---|---|")
    for name in chosen:
        for line in parts[name](studies):
            print(line, flush=True)


if __name__ == "__main__":
    main()
