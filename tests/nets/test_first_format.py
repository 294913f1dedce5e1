"""Bundles that the first release wrote load and answer as they did, and can be fine-tuned."""

import numpy as np
import pytest

from amdnode.dataset.tables import Corpus
from amdnode.nets.bundle import NAMES, read_bundle, read_bundles, write_metadata
from amdnode.nets.engine import Model
from amdnode.training.recipes import TASKS
from testkit.tools import ROOT, run

RELEASE = "eceed7c"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    if run("git", "-C", ROOT, "archive", "--output", folder / "models.tar", RELEASE, "models").returncode:
        pytest.skip("the release is not in this checkout's history")
    run("tar", "-xf", "models.tar", cwd=folder, check=True)
    return folder / "models"


@pytest.mark.parametrize("name", NAMES)
def test_its_weights_fit_the_network_that_its_name_implies(released, name):
    bundle = read_bundles(released)[name]
    colours, *size = bundle.metadata.input_shape
    size = size if bundle.metadata.calibration else (64, 64)
    image = np.random.default_rng(0).integers(100, 156, (*size, colours), np.uint8)
    served, reference = (Model(bundle, device).maps(image) for device in ("cpu", "reference"))
    assert np.median(np.abs(np.subtract([*served.values()], [*reference.values()]))) < 0.5


def test_fine_tuning_keeps_its_network_size_and_outputs(released, tmp_path):
    task = TASKS["fundus-stage"](Corpus([], []), tmp_path, start=read_bundle(released / "fundus-stage"))
    assert (task.input_shape, len(task.outputs), task.background_kept) == ((3, 448, 448), 8, 0)


def test_new_thresholds_can_be_written_into_it(released):
    before = read_bundle(released / "fundus-quality")
    write_metadata(before.folder, before.metadata)
    after = read_bundle(before.folder)
    assert (after.network, after.metadata.calibration) == (before.network, before.metadata.calibration)
