"""The labels that the OCT recipes make for themselves."""

from pathlib import Path

import numpy as np
import pytest
import torch

from amdnode.dataset import references
from amdnode.dataset.tables import Corpus, ScanRow
from amdnode.oct.layers import Trace, find_lines
from amdnode.training.oct import lesions
from amdnode.training.oct.labels import PRESENT
from amdnode.training.oct.pools import propose_pools, rpe_under
from amdnode.training.oct.segment import OctSegment, _packed
from amdnode.training.oct.taught import fovea_target


def row(name="scan", **cells):
    return ScanRow(**{"image": Path(f"{name}.png"), "dataset": "kermany", "patient": "1", "split": "train"} | cells)


def retina(seed):
    rng = np.random.default_rng(seed)
    return lesions.drawn_retina((256, 256), rng), rng


@pytest.mark.parametrize("seed", range(3))
def test_packed_targets_unpack_to_the_lines_fluid_and_atrophy_that_were_drawn(seed, tmp_path):
    sample, rng = retina(seed)
    sample = lesions.add_atrophy(sample, rng) if seed else lesions.add_subretinal_fluid(sample, rng)
    maps = OctSegment(Corpus([], []), tmp_path).unpacked(torch.from_numpy(_packed(sample)[None]))[0].numpy()
    assert find_lines(np.log(maps[:3] + 1e-9) + 9)[0] == pytest.approx(sample.lines[:3], abs=0.3)
    assert np.array_equal(maps[4:6] == 1, sample.fluid == PRESENT)
    assert maps[6].max(axis=0) == pytest.approx(sample.by_column[0], abs=1e-6)
    assert (maps[4:7] == 1).any()
    assert np.isnan(maps[7]).all()


@pytest.mark.parametrize(("lifted", "found"), [("retina", True), ("rpe", False)])
def test_a_pool_on_the_rpe_is_proposed_and_one_under_it_is_not(lifted, found):
    sample, rng = retina(0)
    lift = lesions.dome(256, 50, 30, rng, 128)
    if lifted == "rpe":
        sample = lesions.lift_rpe(sample, lift, 0.03, 0.8, rng)
    else:
        sample = lesions._lift(sample, sample.lines[1] - 4, lift, 6, 0.8, rng)
    pools = propose_pools(sample.scan, Trace(sample.lines[:3], np.ones((3, 256), bool), sample.fluid[0]))
    assert pools.sum() == pytest.approx(lift.sum() * found, rel=0.2)
    assert not found or rpe_under(sample.scan, pools)[128] == pytest.approx(sample.lines[1, 128], abs=2.5)


@pytest.mark.parametrize(("diagnosis", "expected"), [("normal", 150), ("dme", 191)])
def test_in_oedema_a_pit_off_the_middle_is_not_taught_as_the_fovea(diagnosis, expected):
    assert fovea_target(row(diagnosis=diagnosis), 150, 384, 6 / 384).argmax() == expected


def test_checked_pools_follow_the_size_of_the_scan():
    dataset, name = next(name for name, pools in references._checked_outlines().items() if pools).split("/")
    small, large = (references.checked_pools(row(name, dataset=dataset), size) for size in ((512, 384), (1024, 1536)))
    assert large.mean() == pytest.approx(small.mean(), rel=0.25)
    assert small.any()
    assert not references.checked_pools(row(name, dataset="site"), (512, 384)).any()
