"""How far two measurements of one unchanged eye differ.

Usage: python -m benchmarks.repeatability DATA [photographs] [scans]

Each real image of the train split is changed twice, as a second capture might be, and both copies are measured. The
limit has two parts: `floor` covers 95% of the differences in the smaller half of the eyes that have the lesion, and
`share` 95% of the relative differences in the larger half.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from amdnode.cli.display import track
from amdnode.dataset.tables import read_corpus
from amdnode.domain.arrays import resize
from amdnode.domain.evidence import Call
from amdnode.domain.images import OctScan, Photograph, Raster, Refusal
from amdnode.domain.lesions import DETACHMENT, DRUSEN, FLUIDS
from amdnode.fundus.analysis import analyse_photograph
from amdnode.fundus.detection import detect
from amdnode.grading.eyes import judge_image
from amdnode.grading.files import shipped_protocol
from amdnode.grading.records import measured
from amdnode.nets.engine import Models
from amdnode.oct.analysis import analyse_scan
from amdnode.oct.standardise import padding
from amdnode.support.pictures import read_picture
from amdnode.training import augment

EYES = 40
DUKE_MM = (0.123, 0.00387, 0.0113)  # about; the volume's own spacing is not at hand
# With one real volume at hand, lesion volumes come from single B-scans, each standing for a slab this wide.
SLAB_MM = 1
SLABS = {"drusen_volume_mm3": (DRUSEN,), "detachment_volume_mm3": (DETACHMENT,), "fluid_volume_mm3": FLUIDS}


def exposed(image, rng, noise):
    levels = 255 * (image / np.float32(255)) ** np.float32(rng.uniform(0.9, 1.1)) * rng.uniform(0.9, 1.05)
    return augment.to_pixels(levels + rng.standard_normal(image.shape, np.float32) * noise * (image > 8))


def photograph_again(pixels, rng):
    rows, columns = pixels.shape[:2]
    centre = np.array([columns, rows]) * rng.uniform(0.49, 0.51, 2)
    moved = augment.warp(
        pixels, augment.placement(centre, pixels.shape, (0.97, 0.97), rng.uniform(-5, 5)), pixels.shape
    )
    return augment.recompress(exposed(augment.soften(moved, rng.uniform(0.8, 1)), rng, 1.5), 92)


def scan_again(frames, rng):
    shape = frames[0].shape
    frames = [frame * ~padding(frame) for frame in frames]  # an export's white wedges are no part of the capture
    centre = np.array(shape[::-1]) * (0.5 + rng.uniform(-1, 1, 2) * (0.02, 0.04))
    matrix = augment.placement(centre, shape, slope=rng.uniform(-0.04, 0.04))
    return [exposed(augment.warp(frame, matrix, shape), rng, 7) for frame in frames]


def photographs(corpus, models, rng):
    protocol = shipped_protocol()
    amd = [row for row in corpus.photos if row.amd == "dry"]
    diabetic = [row for row in corpus.photos if row.dr and row.dataset in ("idrid-grades", "deepdrid")]
    for row in track("Photographs", [*rng.permutation(amd)[:EYES], *rng.permutation(diabetic)[:EYES]]):
        pixels, pair = read_picture(row.image, colour=True), []
        pixels = resize(pixels, *(side // (1 + len(pixels) // 2000) for side in pixels.shape[:2]))
        for _ in range(2):
            detection = detect(Photograph(photograph_again(pixels, rng)), models)
            reading = analyse_photograph(detection, set(), models, protocol.disc_diameter_um).reading
            pair.append(measured(reading, judge_image(reading, protocol, None)))
        yield pair


def scans(corpus, models, rng):
    def line(frame):
        spacing = (2 / len(frame), 6 / frame.shape[1])
        try:
            reading = analyse_scan(OctScan(scan_again([frame], rng), None, spacing), models, 1800).reading
        except Refusal:
            return {}
        if reading.quality_problem:
            return {}
        areas = {name: sum(f.area_mm2 for f in reading.findings if f.lesion in kinds) for name, kinds in SLABS.items()}
        if reading.scores["neovascular"].call is not Call.ABSENT:
            del areas["drusen_volume_mm3"]  # as in an eye's record
        return measured(reading, {}) | {name: SLAB_MM * area for name, area in areas.items()}

    for diagnosis in ("normal", "drusen", "wet", "dme"):
        rows = [row for row in corpus.scans if row.diagnosis == diagnosis and not row.volume]
        for row in track(diagnosis, list(rng.permutation(rows)[: 2 * EYES])):
            yield [line(read_picture(row.image, colour=False)) for _ in range(2)]

    rows = sorted((row for row in corpus.scans if row.dataset == "duke-dme-volume"), key=lambda row: row.frame)
    frames = [read_picture(row.image, colour=False) for row in rows]
    copies = []
    for number in track("A volume", range(8)):
        sampled = scan_again(frames[number % 2 :: 2], rng)
        raster = Raster(tuple(2 * DUKE_MM[0] * np.arange(len(sampled))))
        found = measured(analyse_scan(OctScan(sampled, None, DUKE_MM[1:], raster), models, 1800).reading, {})
        copies.append(
            {"central_thickness_um": found["central_thickness_um"], "whole volume's fluid": found["fluid_volume_mm3"]}
        )
    yield from ((first, second) for index, first in enumerate(copies) for second in copies[:index])


def limits(pairs):
    pairs = np.array([pair for pair in pairs if any(pair)])
    pairs = pairs[pairs.mean(axis=1).argsort()]
    difference, half = np.ptp(pairs, axis=1), len(pairs) // 2
    share = np.percentile(difference[half:] / pairs[half:].mean(axis=1), 95)
    return {
        "floor": float(f"{np.percentile(difference[:half], 95):.2g}"),
        "share": float(f"{share:.2g}"),
        "pairs": len(pairs),
    }


if __name__ == "__main__":
    corpus, models, observed = read_corpus(Path(sys.argv[1])).select("train"), Models(), defaultdict(list)
    for kind in (photographs, scans):
        if sys.argv[2:] and kind.__name__ not in sys.argv[2:]:
            continue
        for first, second in kind(corpus, models, np.random.default_rng(0)):
            for name in first.keys() & second.keys():
                observed[name].append((first[name], second[name]))
    print(json.dumps({name: limits(pairs) for name, pairs in sorted(observed.items())}))
