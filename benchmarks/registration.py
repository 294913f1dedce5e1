"""Registers stand-in angiograms, made from real photographs. Usage: python -m benchmarks.registration DATA"""

import json
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from amdnode.dataset.registration import fit_vessels
from amdnode.errors import UserError
from amdnode.pictures import read_picture
from amdnode.training.tables import read_corpus
from tests import factory

PER_DATASET = 10

if __name__ == "__main__":
    photos, rng = read_corpus(Path(sys.argv[1])).select("test").photos, np.random.default_rng(0)
    datasets = ([row for row in photos if row.dataset == name] for name in ("odir", "deepdrid", "idrid-grades"))
    rows = [own[index] for own in datasets for index in rng.permutation(len(own))[:PER_DATASET]]
    errors, strangers, previous = [], 0, None
    for row in rows:
        photograph = read_picture(row.image, colour=True)
        angiogram, truth = factory.angiogram(photograph, rng)
        with suppress(UserError):
            errors.append(factory.misfit(fit_vessels(photograph, angiogram).matrix, truth, photograph))
        with suppress(UserError):
            strangers += previous is not None and bool(fit_vessels(photograph, previous))
        previous = angiogram
    found = {"pairs": len(rows), "fitted": len(errors), "median": np.median(errors), "worst": max(errors)}
    print(json.dumps(found | {"other eyes fitted": strangers}))
