"""The OCT figures that `amdnode evaluate` does not give. Usage: python -m benchmarks.oct [DATA [PEER.npz]]

Without DATA it measures the phantoms alone. PEER.npz is what peer_layers.py wrote for the bonn volume.
"""

import json
import sys
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from amdnode import pipeline
from amdnode.cli.display import track
from amdnode.dataset import references
from amdnode.dataset.tables import read_corpus
from amdnode.demo import phantom
from amdnode.domain.arrays import resize
from amdnode.domain.images import OctScan, Raster
from amdnode.domain.revision import Order
from amdnode.evaluation.metrics import estimate, ratio, value_of
from amdnode.evaluation.observations import counted, dice_parts
from amdnode.nets.engine import Models
from amdnode.oct.analysis import analyse_scan
from amdnode.oct.standardise import standardise
from amdnode.support.pictures import read_picture
from amdnode.training.oct.faults import FAULTS, spoil
from benchmarks.tables import write_table
from testkit import factory

PER_DATASET = 20
DATASETS = ("kermany", "duke-amd", "duke-dme", "tvhl", "rasp")
SHAPES = ((1024, 512), (885, 512), (496, 1024))
BONN_MM = (0.0894, 0.003872, 0.011182)
PHANTOMS = {
    "small drusen, 43 to 78 µm high": (phantom.DRUSEN, ()),
    "large drusen, 117 to 156 µm high": (((-1, 0.3, 0.6, 40), (0.9, -0.6, 0.5, 30)), ()),
    "detachment and fluid": (((0.9, 0, 0.9, 60),), ((-1.2, 0, 1, 40),)),
}


def graded(frames, spacing, models):
    """Through DICOM: the stage, the referral, and whether the scan was abstained on or declined."""
    with TemporaryDirectory() as folder:
        files = factory.save(Path(folder), factory.scan(frames, spacing))
        (eye,) = pipeline.analyze(files, models, Order(frozenset())).summary.eyes
    return eye.amd.grade, eye.referral, eye.quality == "unusable"


def forms(frames, spacing):
    rows, columns = frames.shape[1:]
    for shape in SHAPES:
        scaled = spacing and (spacing[0], spacing[1] * rows / shape[0], spacing[2] * columns / shape[1])
        yield "{}x{}".format(*shape), np.stack([resize(frame, *shape) for frame in frames]), scaled
    yield "16-bit", frames.astype(np.uint16) * 257, spacing
    if len(frames) > 1:
        yield "reversed", frames[::-1], spacing


def lines(scans, models):
    observed, rng = defaultdict(list), np.random.default_rng(0)
    rows = [row for name in DATASETS for row in rng.permutation([r for r in scans if r.dataset == name])[:PER_DATASET]]
    for row in track("Changing and spoiling", rows):
        frame = read_picture(row.image, colour=False)
        original = graded(frame[None], None, models)
        for name, frames, spacing in forms(frame[None], None):
            observed[f"kept, {name}"].append((row.person, (graded(frames, spacing, models) == original, 1)))
        for fault in FAULTS:
            caught = graded(spoil(standardise(frame), fault, rng)[None], None, models)[2]
            for name in (f"caught, {fault}", "caught, all"):
                observed[name].append((row.person, (caught, 1)))
    return {name: asdict(estimate(ratio, found)) for name, found in observed.items()}


def phantoms(models):
    found, radii = {}, {"centre": (0, 0.5), "inner_nasal": (0.5, 1.5), "outer_superior": (1.5, 3)}
    raster = Raster(tuple(0.125 * np.arange(49)), ((1, 0), (0, 1)))
    for name, (drusen, pools) in ({"healthy": ((), ())} | PHANTOMS).items():
        frames = list(phantom.synthetic_volume(49, drusen, pools, 0.125))
        reading = analyse_scan(OctScan(frames, "R", phantom.SPACING_MM[1:], raster), models, 1800).reading
        for kind, domes in (("RPE elevation", drusen), ("fluid", pools)):
            if domes:
                volume = sum(f.volume_mm3 for f in reading.findings if ("fluid" in f.lesion.name) == (kind == "fluid"))
                found[f"{name}: volume of {kind}"] = volume / phantom.dome_volume_mm3(domes) - 1
        for sector, (inner, outer) in () if drusen else radii.items():
            true = phantom.thickness_um(np.sqrt(np.linspace(inner**2, outer**2, 999))).mean()
            found[f"thickness, {sector}"] = reading.macula.sectors[sector].thickness_um / true - 1
    return {name: round(float(error), 4) for name, error in found.items()}


def peer(bonn, file):
    theirs = dict(np.load(file))
    expert = {name: np.array([references.layer(row, name) for row in bonn]) for name in ("rpe", "bm")}
    drawn, true = (references.drusen_from_layers(one["rpe"], one["bm"], 496) for one in (theirs, expert))
    errors = {f"{name}_error_px": float(np.nanmean(np.abs(theirs[name] - line))) for name, line in expert.items()}
    dice = value_of(ratio, [dice_parts(*counted(drawn, true))])
    return errors | {"drusen_dice": dice, "volume": drawn.sum() / true.sum() - 1}


def phantom_table(models):
    rows = [(name[0].upper() + name[1:], f"{error:+.1%}") for name, error in phantoms(models).items()]
    write_table("models.md", "oct-phantoms", ("Phantom, 49 B-scans", "Error"), rows)


def on_test_split(data, peer_file, models):
    scans = read_corpus(data).select("test").scans
    bonn = sorted((row for row in scans if row.volume == "bonn"), key=lambda row: row.frame)
    volume = np.stack([read_picture(row.image, colour=False) for row in bonn[::3]])
    if peer_file:
        print(json.dumps({"eyesegpy": peer(bonn, peer_file)}), flush=True)
    changed = [("as it is", volume, BONN_MM), *forms(volume, BONN_MM)]
    print(json.dumps({"bonn": {name: graded(*form, models) for name, *form in changed}}), flush=True)
    print(json.dumps(lines(scans, models)))


if __name__ == "__main__":
    phantom_table(models := Models())
    if sys.argv[1:]:
        on_test_split(Path(sys.argv[1]), sys.argv[2] if sys.argv[2:] else None, models)
