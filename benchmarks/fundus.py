"""The photograph figures that `amdnode evaluate` does not give. Usage: python -m benchmarks.fundus DATA"""

import json
import sys
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

import cv2
import numpy as np

from amdnode.cli.display import track
from amdnode.dataset.tables import read_corpus
from amdnode.domain.arrays import Pixels, resize
from amdnode.domain.images import Laterality, Photograph, Refusal
from amdnode.evaluation.cases import Case, run_cases
from amdnode.evaluation.metrics import estimate, ratio
from amdnode.evaluation.summary import by_dataset, tabulate
from amdnode.fundus.analysis import analyse_photograph
from amdnode.fundus.detection import detect
from amdnode.grading.eyes import grade_eyes
from amdnode.grading.files import MAIN_SCALES, shipped_protocol
from amdnode.nets.engine import Models
from amdnode.support.pictures import read_picture
from amdnode.training.augment import recompress

PER_DATASET = 25
DATASETS = ("odir", "idrid-grades", "deepdrid", "eyepacs")
OTHER_SIDE: dict[Laterality | None, Laterality] = {"R": "L", "L": "R"}


def copies(pixels: Pixels, side: Laterality | None) -> dict[str, Photograph]:
    rows, columns = pixels.shape[:2]
    factor = 0.5 if rows > 1000 else 1.5
    return {
        "resized": Photograph(resize(pixels, round(rows * factor), round(columns * factor)), side),
        "recompressed": Photograph(recompress(pixels, 75), side),
        "padded": Photograph(np.pad(pixels, ((rows // 9, rows // 14), (columns // 5, columns // 7), (0, 0))), side),
        "mirrored": Photograph(cv2.flip(pixels, 1), OTHER_SIDE.get(side)),
    }


def result(photograph: Photograph, models: Models) -> tuple[list[str | None], str] | None:
    """The grades and the referral; None if the photograph is declined."""
    protocol = shipped_protocol()
    try:
        analysis = analyse_photograph(detect(photograph, models), set(), models, protocol.disc_diameter_um)
    except Refusal:
        return None
    (eye,) = grade_eyes([analysis.reading], [], protocol, None)
    grades = [verdict.grade for name, verdict in eye.verdicts.items() if name in MAIN_SCALES]
    return [grade.grade if grade else None for grade in grades], str(eye.referral)


def main(folder: Path) -> None:
    corpus, models, rng = read_corpus(folder).select("test"), Models(), np.random.default_rng(0)
    observed = defaultdict(list)
    for dataset in DATASETS:
        rows = [row for row in corpus.photos if row.dataset == dataset]
        for row in track(dataset, [rows[index] for index in rng.permutation(len(rows))[:PER_DATASET]]):
            pixels = read_picture(row.image, colour=True)
            original = result(Photograph(pixels, row.eye), models) or (None, None)
            for change, copy in copies(pixels, row.eye).items():
                changed = result(copy, models) or (None, None)
                for what, before, after in zip(("grades", "referral"), original, changed, strict=True):
                    observed[f"{change}: same {what}"].append((row.person, (before == after, 1)))
    for scan in track("B-scans", corpus.scans):
        declined = result(Photograph(read_picture(scan.image, colour=True)), models) is None
        observed["B-scans declined as no fundus"].append((scan.person, (declined, 1)))
    figures = {name: estimate(ratio, found) for name, found in observed.items()}

    # Nearly all of ODIR's AMD, and few of its healthy eyes, are in these patients; among them the source is no clue.
    early = [Case([row]) for row in corpus.photos if row.dataset == "odir" and int(row.patient) < 2000]
    found = tabulate(list(run_cases(early, models, shipped_protocol())), by_dataset)
    figures["AMD AUC, ODIR patients below 2000"] = found["odir"]["amd_auc"]
    figures["Abstained, ODIR patients below 2000"] = found["odir"]["abstained"]
    print(json.dumps({name: figure and asdict(figure) for name, figure in figures.items()}, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
