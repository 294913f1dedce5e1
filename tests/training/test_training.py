import json
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score

from amdnode.errors import UserError
from amdnode.nets.architectures import ResNetUnet
from amdnode.nets.attention import AdaptiveThreshold, KeyPoints
from amdnode.nets.bundle import WEIGHTS, read_bundle, shipped_models
from amdnode.training.calibrate import calibrate
from amdnode.training.figures import auc, estimate, precision_recall_area, ratio, weighted_specificity
from amdnode.training.fit import fit, line_loss, masked_loss
from amdnode.training.oct_segment import OctSegment
from amdnode.training.recipes import TASKS
from amdnode.training.tables import read_corpus
from amdnode.training.task import Aim
from tests import factory
from tests.tools import amdnode


@pytest.fixture
def folder(tmp_path):
    """A small labelled folder. Its test split names files that do not exist, so training must not touch it."""
    Image.fromarray(factory.drusen_volume()[2]).save(tmp_path / "scan.png")
    Image.fromarray(factory.fundus()).save(tmp_path / "photo.png")
    np.savez(tmp_path / "layers.npz", rpe=np.full(512, 284.0), bm=np.full(512, 289.0))
    scans = [f"scan.png,site,{patient},train,normal,layers.npz,expert" for patient in range(12)]
    scans += ["gone.png,site,99,test,normal,", "gone.png,site,98,test,normal,layers.npz"]
    (tmp_path / "bscans.csv").write_text("\n".join(["image,dataset,patient,split,diagnosis,layers,layers_by", *scans]))
    photos = [
        "image,dataset,patient,split,eye,dr,keywords,fovea_x,fovea_y,disc_x,disc_y",
        "photo.png,site,1,train,L,0,normal fundus,350,350,112,320",
    ]
    (tmp_path / "photos.csv").write_text("\n".join(photos))
    return tmp_path


def test_train_writes_a_bundle_that_loads(folder):
    arguments = ["--model", "oct-segment", "--steps", 2, "--out", folder / "out", "--work", folder / "work"]
    result = amdnode("train", folder, *arguments)
    assert result.returncode == 0, result.stderr
    assert read_bundle(folder / "out/oct-segment").metadata.recipe["steps"] == 2


def test_an_interrupted_run_ends_with_the_same_weights(folder, monkeypatch):
    def interrupt(step):
        if step == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr("amdnode.training.fit._CHECKPOINT_STEPS", 2)
    task, resumed_steps = OctSegment(read_corpus(folder).select("fit"), folder / "cache"), []
    unbroken = fit(task, 3, folder / "a.pt", lambda _: None).state_dict()
    with pytest.raises(KeyboardInterrupt):
        fit(task, 3, folder / "b.pt", interrupt)
    resumed = fit(task, 3, folder / "b.pt", resumed_steps.append).state_dict()
    assert resumed_steps == [3]
    assert all(torch.allclose(unbroken[name], resumed[name]) for name in unbroken)


@pytest.mark.parametrize("name", TASKS)
def test_every_task_draws_labelled_examples(folder, name):
    task, rng = TASKS[name](read_corpus(folder).select("train"), folder / "cache"), np.random.default_rng(0)
    for example in (task.draw(rng) for _ in range(40)):
        assert (example.image.dtype, np.atleast_3d(example.image).shape[2]) == (np.uint8, task.input_shape[0])
        assert example.target.shape == (len(task.outputs), *(() if task.aims else example.image.shape[:2]))
        assert 0 <= np.nanmin(example.target) <= np.nanmax(example.target) <= 1


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 4, 4)])
def test_an_unlabelled_value_teaches_nothing(shape):
    logits, targets = torch.zeros(shape, requires_grad=True), torch.ones(shape)
    targets[0] = torch.nan
    masked_loss(logits, targets, torch.ones(3)).backward()
    assert not logits.grad[0].any()
    assert (logits.grad[1] < 0).all()


def test_a_line_is_drawn_to_its_row_and_away_where_there_is_none():
    logits, targets = torch.zeros((1, 1, 4, 3), requires_grad=True), torch.zeros(1, 1, 4, 3)
    targets[0, 0, 2, 0], targets[..., 2] = 1, torch.nan
    line_loss(logits, targets).backward()
    assert logits.grad[0, 0].sign().T.tolist() == [[1, 1, -1, 1], [1] * 4, [0] * 4]


@pytest.mark.parametrize("attention", ["none", "gates", "threshold", "keypoints"])
def test_each_kind_of_attention_learns(attention):
    net = ResNetUnet(1, 2, (1, 1, 1), attention)
    net(torch.rand(2, 1, 32, 32, generator=torch.Generator().manual_seed(0))).sum().backward()
    learnt = [name for name, value in net.named_parameters() if re.search("gain|gate", name) and value.grad.any()]
    assert bool(learnt) == (attention != "none")


@pytest.mark.parametrize("block", [AdaptiveThreshold(), KeyPoints(2)])
def test_the_attention_blocks_favour_a_bright_blob_over_an_even_ground(block):
    features = torch.ones(1, 4, 40, 40)
    features[..., 9:12, 9:12] = 3
    gain = (block(features) / features)[0, 0]
    assert gain[10, 10] > gain[30, 30] + 0.2


def test_weighted_specificity_weighs_each_class_by_its_share():
    truth, called = np.eye(3)[[0, 0, 0, 1, 2]], np.eye(3)[[0, 0, 1, 1, 0]]
    assert weighted_specificity(np.stack([truth, called], -1)) == pytest.approx(0.6 * 0.5 + 0.2 * 0.75 + 0.2)


def test_the_abstain_band_keeps_its_aims():
    positive = np.arange(4000) < 1000
    logits = np.random.default_rng(0).normal(2 * positive, 1)
    fitted = calibrate(logits, np.zeros((4000, 0)), positive, Aim(sensitivity=0.95, specificity=0.9), "test")
    chances = expit(fitted.slope * logits + fitted.offset)
    assert chances.mean() == pytest.approx(0.25, abs=0.005)
    assert (chances[positive] >= fitted.absent_below).mean() == pytest.approx(0.95, abs=0.005)
    assert (chances[~positive] < fitted.present_from).mean() == pytest.approx(0.9, abs=0.005)


def test_the_band_holds_no_more_than_its_share_and_sensitivity_stays():
    positive = np.arange(4000) < 1000
    logits = np.random.default_rng(0).normal(2 * positive, 1)
    fitted = calibrate(logits, np.zeros((4000, 0)), positive, Aim(0.95, 0.99, doubt=0.05), "test")
    chances = expit(fitted.slope * logits + fitted.offset)
    assert (chances[positive] >= fitted.absent_below).mean() == pytest.approx(0.95, abs=0.005)
    assert ((chances >= fitted.absent_below) & (chances < fitted.present_from)).mean() == pytest.approx(0.05, abs=0.005)


def test_a_lesion_may_raise_a_score_but_never_lowers_it():
    positive = np.arange(4000) < 1000
    logits, helpful, misleading = np.random.default_rng(0).normal([positive, positive, ~positive], 1)
    fitted = calibrate(logits, np.column_stack([helpful, misleading]), positive, Aim(0.9, 0.9, lesions=("a", "b")), "")
    assert fitted.lesion_weights == {"a": pytest.approx(1, abs=0.15), "b": 0}


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=30))
def test_the_area_under_precision_recall_agrees_with_scikit_learn(pairs):
    scores, truth = map(np.array, zip(*pairs, (2, True), strict=True))
    counts = [[np.bincount(scores[truth == value], minlength=6) for value in (False, True)]]
    assert precision_recall_area(np.array([counts])) == pytest.approx(average_precision_score(truth, scores))


def test_fine_tuning_starts_from_the_bundles_weights(folder):
    bundle = read_bundle(shipped_models() / "oct-segment")
    task = OctSegment(read_corpus(folder).select("fit"), folder / "cache")
    started, shipped = fit(task, 0, folder / "a.pt", lambda _: None, bundle), load_file(bundle.folder / WEIGHTS)
    assert all(torch.equal(value.float(), shipped[name].float()) for name, value in started.state_dict().items())
    with pytest.raises(UserError, match="another kind of network"):
        fit(task, 0, folder / "a.pt", lambda _: None, read_bundle(shipped_models() / "oct-stage"))


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=30))
def test_auc_agrees_with_scikit_learn_ties_included(pairs):
    scores, truth = map(np.array, zip(*pairs, (2, True), (3, False), strict=True))
    assert auc(scores, truth) == pytest.approx(roc_auc_score(truth, scores))


def test_intervals_resample_patients_not_eyes():
    def width(patient_of):
        low, high = estimate(ratio, [(patient_of(eye), (eye < 50, 1)) for eye in range(100)]).interval
        return high - low

    assert width(lambda eye: str(eye // 10)) > 2 * width(str)
    assert estimate(ratio, [("one", (1, 2)), ("one", (0, 2))]).interval is None


def test_evaluate_scores_by_eye_and_counts_missing_images(tmp_path):
    Image.fromarray(factory.fundus()).save(tmp_path / "good.png")
    Image.fromarray(factory.fundus() // 20).save(tmp_path / "dark.png")
    rows = [
        "good.png,site,1,test,L,0",
        "dark.png,site,1,test,L,0",
        "good.png,site,2,test,L,3",
        "gone.png,site,3,test,L,0",
    ]
    (tmp_path / "photos.csv").write_text("\n".join(["image,dataset,patient,split,eye,dr", *rows]))
    report = json.loads(amdnode("evaluate", tmp_path, "--json").stdout)
    figures = {name: (figure["value"], figure["count"]) for name, figure in report["datasets"]["site"].items()}
    assert report["missing_images"] == 1
    assert (figures["referable_dr_auc"], figures["sick_not_referred"]) == ((0.5, 2), (1, 1))
