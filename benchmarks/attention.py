"""Trains the OCT UNet briefly with each kind of attention. Usage: python -m benchmarks.attention DATA WORK

All four runs see the same examples. They are scored in int8, as they would be served, on validation patients: against
experts' marks, and against lesions of known outline added to healthy scans.
"""

import json
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import get_args

import numpy as np

from amdnode.dataset.tables import read_corpus
from amdnode.domain.arrays import between
from amdnode.evaluation.metrics import ratio, value_of
from amdnode.evaluation.observations import counted, dice_parts
from amdnode.nets.attention import Attention
from amdnode.nets.bundle import read_bundle
from amdnode.nets.engine import Model
from amdnode.nets.metadata import UNET, NetworkDef
from amdnode.oct import elevations
from amdnode.oct.layers import trace
from amdnode.training.export.bundle import export
from amdnode.training.fit import Schedule, fit
from amdnode.training.oct.labels import PRESENT, UNLABELLED
from amdnode.training.oct.lesions import add_drusen, add_subretinal_fluid
from amdnode.training.oct.segment import OctSegment

STEPS = 1400  # after 400, a network may not have begun to outline cysts


def score(model: Model, task: OctSegment) -> dict[str, float]:
    maps, started = model.maps, time.process_time()
    for _ in range(20):
        maps(np.zeros((256, 384), np.uint8))
    milliseconds = round(50 * (time.process_time() - started))
    parts, rng = defaultdict(list), np.random.default_rng(0)
    for sample in (task.labelled(row) for row in task.corpus.scans if row.layers_by == "expert"):
        found = trace(sample.scan, maps)
        errors = np.abs(found.lines - sample.lines[:3])
        for name, error in (("ilm_error_px", errors[0]), ("bm_error_px", errors[2])):
            parts[name].append((np.nansum(error), np.isfinite(error).sum()))
        drawn = (found.fluid > 0) & (sample.fluid[0] != UNLABELLED)
        parts["fluid_dice"].append(dice_parts(*counted(drawn, (sample.fluid == PRESENT).any(axis=0))))
    for healthy in map(task.labelled, task.canvases):
        sample = add_drusen(healthy, rng, smallest_px=5)
        found, rows = trace(sample.scan, maps), len(sample.scan)
        resting = elevations.resting_gap(found.gap)
        floor, height = (
            found.lines[2] - resting,
            elevations.heights(found.gap[None], resting, elevations.ALONG_BSCANS)[0],
        )
        true = between(sample.lines[1], healthy.lines[1], rows)
        parts["added_drusen_dice"].append(dice_parts(*counted(between(floor - height, floor, rows), true)))
        sample = add_subretinal_fluid(healthy, rng)
        counts = counted(trace(sample.scan, maps).fluid == 2, sample.fluid[1] == PRESENT)
        parts["added_fluid_dice"].append(dice_parts(*counts))
    return {name: round(value_of(ratio, rows), 3) for name, rows in parts.items()} | {"core_ms": milliseconds}


def main(data: Path, work: Path) -> None:
    corpus = read_corpus(data)
    for attention in get_args(Attention.__value__):
        task = type(
            "Variant", (OctSegment,), {"network": NetworkDef.of(UNET, blocks=[1, 1, 1, 1], attention=attention)}
        )
        schedule = Schedule.of(fitting := task(corpus.select("fit"), work / "cache"), STEPS)
        net = fit(fitting, schedule, work / f"attention-{attention}.pt", lambda _: None)
        validation, folder = task(corpus.select("validation"), work / "cache"), work / f"attention-{attention}"
        export(net, validation, schedule, list(validation.held_out()), folder, iter)
        print(json.dumps({"attention": attention, **score(Model(read_bundle(folder)), validation)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
