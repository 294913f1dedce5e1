"""How often a changed copy of a photograph keeps its grades and its referral."""

from pathlib import Path
from tempfile import NamedTemporaryFile

import cv2
import numpy as np
from PIL import Image

from amdnode.domain.arrays import resize
from amdnode.evaluation.cases import EyeCase, LabelledStudy
from amdnode.evaluation.running import analyse
from amdnode.grading.files import MAIN_SCALES
from amdnode.support.pictures import read_picture

JPEG, OTHER_CHANGES = "jpeg", "other-changes"
PER_DATASET = {JPEG: 30, OTHER_CHANGES: 8}
AS_JPEG = "Saved again as JPEG, quality 75"
_OTHER_SIDE = {"R": "L", "L": "R"}


def _resized(pixels):
    factor = 0.5 if len(pixels) > 1000 else 1.5
    return resize(pixels, *(round(side * factor) for side in pixels.shape[:2]))


def _padded(pixels):
    rows, columns = pixels.shape[:2]
    return np.pad(pixels, ((rows // 9, rows // 14), (columns // 5, columns // 7), (0, 0)))


def _mirrored(pixels):
    return cv2.flip(pixels, 1)


_CHANGES = {  # each with the ending of its copies' names
    JPEG: {AS_JPEG: (np.asarray, "75.jpg")},
    OTHER_CHANGES: {
        "Halved, or if under 1,000 rows enlarged by half": (_resized, "resized.png"),
        "Padded unevenly with black": (_padded, "padded.png"),
        "Mirrored, with its side swapped": (_mirrored, "mirrored.png"),
    },
}


def compare(part, folder, models, protocol, detector, row):
    """For each change: its name, the patient, and whether the grades and the referral stayed. Each is a study alone."""

    def result(photograph):
        (analysed,) = analyse(LabelledStudy([EyeCase([photograph])]), models, [protocol], detector)
        if analysed.failures:
            print(f"FAILED: {photograph.image}: {analysed.failures[0]}")
        (prediction,) = analysed.predictions
        return [prediction.grades.get(scale) for scale in MAIN_SCALES], prediction.referral

    grades, referral = result(row)
    found = []
    for name, (change, ending) in _CHANGES[part].items():
        if not (copy := folder / f"{row.dataset}-{row.image.stem}-{ending}").exists():
            with NamedTemporaryFile(dir=folder, suffix=copy.suffix, delete=False) as stream:
                Image.fromarray(change(read_picture(row.image, colour=True))).save(stream, quality=75, compress_level=1)
            Path(stream.name).replace(copy)
        side = _OTHER_SIDE.get(row.eye) if change is _mirrored else row.eye
        new_grades, new_referral = result(row.model_copy(update={"image": copy, "eye": side, "mask": None}))
        found.append((name, row.person, new_grades == grades, new_referral == referral))
    return found
