"""Runs amdnode with a time of day that is off by the seconds in the file that CLOCK_STEP names."""

import os
import time
from pathlib import Path

if __name__ == "__main__":
    true_time, step = time.time, Path(os.environ["CLOCK_STEP"])
    time.time = lambda: true_time() + float(step.read_text())

    from amdnode.cli import main

    main()
