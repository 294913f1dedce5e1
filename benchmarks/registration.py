"""Registers stand-in angiograms, made from test photographs by known transforms.

Usage: python -m benchmarks.registration DATA
"""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np

from amdnode.dataset.registration import fit_vessels
from amdnode.dataset.tables import read_corpus
from amdnode.support.errors import UserError
from amdnode.support.pictures import read_picture
from testkit.factory import angiogram, misfit

_EACH = {"odir": 40, "deepdrid": 30, "idrid-grades": 30}


def error(photograph, source, rng):
    """As a share of the photograph's height; None if the fit is refused."""
    moved, truth = angiogram(source, rng)
    try:
        return misfit(fit_vessels(photograph, moved).matrix, truth, photograph)
    except UserError:
        return None


def main(data):
    rng, photos, own, other = np.random.default_rng(0), read_corpus(data).select("test").photos, [], []
    for dataset, count in _EACH.items():
        rows = list({row.patient: row for row in photos if row.dataset == dataset}.values())[: count + 1]
        for pair in pairwise(rows):
            photograph, stranger = (read_picture(row.image, colour=True) for row in pair)
            own.append(error(photograph, photograph, rng))
            other.append(error(photograph, stranger, rng))
    errors = [one for one in own if one is not None]
    print(f"The same eye: {len(errors)} of {len(own)} fitted; median {np.median(errors):.2%}, worst {max(errors):.2%}")
    print(f"Another patient's eye: {other.count(None)} of {len(other)} refused")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
