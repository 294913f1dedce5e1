"""The staging model's last steps: its last layer, its calibration, and its thresholds."""

import numpy as np
import pytest
import torch
from scipy.special import expit

from amdnode.dataset.tables import PhotoRow
from amdnode.domain.arrays import to_batch
from amdnode.nets.bundle import read_bundle, shipped_models
from amdnode.nets.eager import load_network
from amdnode.nets.metadata import Calibration
from amdnode.training.export.calibrate import calibrate
from amdnode.training.folds import Answers, camera_folds
from amdnode.training.fundus.referral import with_operating_points
from amdnode.training.fundus.signs import LABELS
from amdnode.training.last_layer import refit, refit_last_layer
from amdnode.training.task import Example, Likelihood


def row(number=0, dataset="site", **labels):
    return PhotoRow(image=f"{number}.png", dataset=dataset, patient=str(number), split="train", **labels)


def test_the_last_layer_learns_a_sign_and_leaves_an_unlabelled_one_alone():
    features = np.random.default_rng(0).normal(3, 2, (400, 8))
    targets = np.column_stack([features[:, 0] > 3, np.full(400, np.nan)])
    layer = torch.nn.Linear(8, 2)
    layer.load_state_dict({"weight": torch.tensor([[0.0] * 8, [0.5] * 8]), "bias": torch.zeros(2)})
    before = layer(inputs := torch.from_numpy(features).float()).detach()
    refit(layer, features, targets, np.ones(400))
    after = layer(inputs).detach()
    assert np.mean((after[:, 0] > 0).numpy() == targets[:, 0]) > 0.9
    assert torch.allclose(after[:, 1], before[:, 1])


def test_a_sign_is_present_from_one_half_and_fine_tuning_keeps_its_lower_edge():
    positive, no_loads = np.arange(400) < 100, np.zeros((400, 0))
    logits = np.random.default_rng(0).normal(4 * positive)
    fresh = calibrate(logits, no_loads, positive, Likelihood(0.1), "")
    assert (fresh.absent_below, fresh.present_from) == pytest.approx((0.1, 0.5))
    tuned = calibrate(logits, no_loads, positive, Likelihood(0.1), "", former_margins=logits - 0.3)
    assert tuned.absent_below == pytest.approx(expit(tuned.log_odds(0.3, {})))


def test_a_camera_that_scores_low_lowers_the_thresholds():
    shipped = read_bundle(shipped_models() / "fundus-stage").metadata
    plain = Calibration(slope=1, offset=0, absent_below=0.1, present_from=0.5)
    metadata = shipped.model_copy(update={"calibration": {"referable": plain}})

    def answers(sick_logit):
        sick = np.arange(600) < 200
        logits = np.random.default_rng(0).normal(np.where(sick, sick_logit, -6))
        rows = [row(number, dr=2 * int(one)) for number, one in enumerate(sick)]
        return Answers(rows, np.repeat(logits[:, None], len(metadata.outputs), axis=1), [{}] * 600)

    own, both = (with_operating_points(metadata, found) for found in ([answers(1)], [answers(1), answers(-2)]))
    assert both.calibration["referable"].absent_below < own.calibration["referable"].absent_below / 2
    edges = [both.operating_points[name].absent_below["referable"] for name in ("sensitive", "balanced", "specific")]
    assert edges[0] < edges[1] == both.calibration["referable"].absent_below < edges[2]
    assert both.operating_points["balanced"].validation["referable_caught"] > 0.95


def test_each_camera_is_left_out_once_with_all_its_datasets():
    rows = [row(dataset=name) for name in ("a", "a-more", "b", "c", "d", "e", "f")]
    assert sorted(name for fold in camera_folds(rows) for name in fold) == list("abcdef")
    assert camera_folds(rows[:4]) == []


@pytest.mark.parametrize(
    ("labels", "output", "taught"),
    [
        ({"dr": 1}, "referable", 0),
        ({"dr": 4}, "proliferative", 1),
        ({"keywords": "diabetic retinopathy"}, "proliferative", None),
        ({"keywords": "macular scar"}, "amd", None),
        ({"amd": "unspecified"}, "neovascular", None),
        ({"amd": "dry"}, "atrophy", None),
        ({"keywords": "papilloedema"}, "disc_oedema", 1),
    ],
)
def test_what_a_label_leaves_open_is_not_taught_as_absent(labels, output, taught):
    assert LABELS[output](row(**labels)) == taught


def test_the_refit_reads_what_the_networks_own_last_layer_reads():
    net = load_network(read_bundle(shipped_models() / "fundus-stage"))
    images = np.random.default_rng(0).integers(0, 256, (4, 64, 64, 3), np.uint8)
    batch = torch.from_numpy(to_batch(list(images)))
    with torch.no_grad():
        before = net(batch)
        assert torch.allclose(net.net._fc(net.features(batch)), before, atol=1e-4)
    refit_last_layer(net, [(Example(image, np.ones(before.shape[1], np.float32)), 1.0) for image in images])
    assert net(batch).mean() > before.mean()
