"""Writes the model-labelled wet scans as a labelled folder. Usage: python -m benchmarks.wet_outlines DATA OUT

They are 100 of the test split, and those of the validation patients. Only subretinal pools count.
"""

import csv
import sys
from pathlib import Path

import cv2
import numpy as np

from amdnode.dataset import references
from amdnode.dataset.tables import read_corpus
from amdnode.domain.lesions import SUBRETINAL_FLUID
from amdnode.support.pictures import read_picture

VALUE = SUBRETINAL_FLUID.scan_value


def main(data: Path, out: Path) -> None:
    (out / "masks").mkdir(parents=True, exist_ok=True)
    with (out / "bscans.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "dataset", "patient", "split", "diagnosis", "scanner", "mask", "mask_values"])
        for row in filter(references.was_checked, read_corpus(data.resolve()).scans):
            if row.part == "fit" or (row.part == "validation" and row.diagnosis != "wet"):
                continue
            _, pools, _ = references.checked_pools(row, read_picture(row.image, colour=False).shape)
            mask = f"masks/{row.dataset}-{row.image.stem}.png"
            cv2.imwrite(str(out / mask), pools * np.uint8(VALUE))
            dataset = f"{row.collection}-model-labelled"  # of the same collection, so that a patient stays held out
            table.writerow([row.image, dataset, row.patient, row.split, "wet", row.scanner, mask, VALUE])


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
