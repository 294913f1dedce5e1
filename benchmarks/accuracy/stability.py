"""How often a changed copy of a photograph keeps its grades and its referral."""

from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from PIL import Image

from amdnode.domain.arrays import resize
from amdnode.evaluation.cases import Case, LabelledStudy
from amdnode.evaluation.running import analyse
from amdnode.grading.files import MAIN_SCALES
from amdnode.support.pictures import read_picture

JPEG = "Saved again as JPEG, quality 75"
PER_DATASET = 40  # saved as JPEG; a fifth of them get the other changes too
_OTHER_SIDE = {"R": "L", "L": "R"}


def _resized(pixels):
    factor = 0.5 if len(pixels) > 1000 else 1.5
    return resize(pixels, *(round(side * factor) for side in pixels.shape[:2]))


def _padded(pixels):
    rows, columns = pixels.shape[:2]
    return np.pad(pixels, ((rows // 9, rows // 14), (columns // 5, columns // 7), (0, 0)))


def _copies(row, folder, every_change):
    pixels = read_picture(row.image, colour=True)
    Image.fromarray(pixels).save(folder / "copy.jpg", quality=75)
    yield JPEG, {"image": folder / "copy.jpg"}
    if every_change:
        for change, copy, side in (
            ("Halved, or if under 1,000 rows enlarged by half", _resized(pixels), row.eye),
            ("Padded unevenly with black", _padded(pixels), row.eye),
            ("Mirrored, with its side swapped", cv2.flip(pixels, 1), _OTHER_SIDE.get(row.eye)),
        ):
            Image.fromarray(copy).save(folder / "copy.tif")
            yield change, {"image": folder / "copy.tif", "eye": side}


def kept(models, protocol, numbered_row):
    """For each change: its name, the patient, and whether the grades and the referral stayed. Each is a study alone."""

    def result(photograph):
        (answer,) = analyse(LabelledStudy([Case([photograph])]), models, protocol).answers
        return [answer.grades.get(scale) for scale in MAIN_SCALES], answer.referral

    number, row = numbered_row
    row = row.model_copy(update={"mask": None})
    grades, referral = result(row)
    found = []
    with TemporaryDirectory() as folder:
        for change, cells in _copies(row, Path(folder), every_change=number % 5 == 0):
            new_grades, new_referral = result(row.model_copy(update=cells))
            found.append((change, row.person, new_grades == grades, new_referral == referral))
    return found
