import re

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from scipy.special import expit

from amdnode.dataset.tables import read_corpus
from amdnode.demo import phantom
from amdnode.fundus.field import find_field
from amdnode.nets.architectures import ResNetUnet
from amdnode.nets.attention import AdaptiveThreshold, KeyPoints
from amdnode.nets.bundle import NAMES, WEIGHTS, read_bundle, read_bundles, shipped_models
from amdnode.support.errors import UserError
from amdnode.support.pictures import read_picture
from amdnode.training.export.calibrate import ENOUGH_SICK, calibrate
from amdnode.training.fit import Schedule, fit, line_loss, masked_loss
from amdnode.training.fundus.segment import FundusSegment
from amdnode.training.oct.segment import OctSegment
from amdnode.training.recipes import TASKS
from amdnode.training.task import OperatingTarget
from testkit import factory
from testkit.tools import amdnode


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
    arguments.append("--from-scratch")
    result = amdnode("train", folder, *arguments)
    assert "leaked" not in result.stderr
    assert result.returncode == 0, result.stderr
    assert read_bundles(folder / "out")["oct-segment"].metadata.recipe["steps"] == 2


def test_an_interrupted_run_ends_with_the_same_weights(folder, monkeypatch):
    def interrupt(step):
        if step == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr("amdnode.training.fit._CHECKPOINT_SECONDS", 0)
    task, resumed_steps = OctSegment(read_corpus(folder).select("fit"), folder / "cache"), []
    unbroken = fit(task, Schedule.of(task, 3), folder / "a.pt", lambda _: None).state_dict()
    with pytest.raises(KeyboardInterrupt):
        fit(task, Schedule.of(task, 3), folder / "b.pt", interrupt)
    resumed = fit(task, Schedule.of(task, 3), folder / "b.pt", resumed_steps.append).state_dict()
    assert resumed_steps == [3]
    assert all(torch.allclose(unbroken[name], resumed[name]) for name in unbroken)


@pytest.mark.parametrize("name", NAMES)
def test_every_task_draws_labelled_examples(folder, name):
    task, rng = TASKS[name](read_corpus(folder).select("train"), folder / "cache"), np.random.default_rng(0)
    for example in (task.draw(rng) for _ in range(40)):
        assert (example.image.dtype, np.atleast_3d(example.image).shape[2]) == (np.uint8, task.input_shape[0])
        target = task.unpacked(torch.from_numpy(example.target)[None])[0].numpy()
        assert target.shape == (len(task.outputs), *(() if task.goals else example.image.shape[:2]))
        assert 0 <= np.nanmin(target) <= np.nanmax(target) <= 1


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


def test_the_abstain_band_keeps_its_aims():
    positive = np.arange(4000) < 1000
    logits = np.random.default_rng(0).normal(2 * positive, 1)
    fitted = calibrate(
        logits, np.zeros((4000, 0)), positive, OperatingTarget(sensitivity=0.95, specificity=0.9), "test"
    )
    probabilities = expit(fitted.slope * logits + fitted.offset)
    assert probabilities.mean() == pytest.approx(0.25, abs=0.005)
    assert (probabilities[positive] >= fitted.absent_below).mean() == pytest.approx(0.95, abs=0.005)
    assert (probabilities[~positive] < fitted.present_from).mean() == pytest.approx(0.9, abs=0.005)


def test_the_band_holds_no_more_than_its_share_and_sensitivity_stays():
    positive = np.arange(4000) < 1000
    logits = np.random.default_rng(0).normal(2 * positive, 1)
    fitted = calibrate(logits, np.zeros((4000, 0)), positive, OperatingTarget(0.95, 0.99, doubt=0.05), "test")
    probabilities = expit(fitted.slope * logits + fitted.offset)
    assert (probabilities[positive] >= fitted.absent_below).mean() == pytest.approx(0.95, abs=0.005)
    assert ((probabilities >= fitted.absent_below) & (probabilities < fitted.present_from)).mean() == pytest.approx(
        0.05, abs=0.005
    )


def test_a_lesion_may_raise_a_score_but_never_lowers_it():
    positive = np.arange(4000) < 1000
    logits, helpful, misleading = np.random.default_rng(0).normal([positive, positive, ~positive], 1)
    fitted = calibrate(
        logits, np.column_stack([helpful, misleading]), positive, OperatingTarget(0.9, 0.9, lesions=("a", "b")), ""
    )
    assert fitted.lesion_weights == {"a": pytest.approx(1, abs=0.15), "b": 0}


def test_labels_that_run_against_the_network_never_turn_it_round():
    positive = np.arange(40) < 10
    with pytest.raises(UserError, match="score no higher"):
        calibrate(
            np.random.default_rng(0).normal(-1.0 * positive), np.zeros((40, 0)), positive, OperatingTarget(0.9, 0.9), ""
        )


@pytest.mark.parametrize(("sick", "kept"), [(5, True), (ENOUGH_SICK, False)])
def test_a_few_plain_cases_do_not_raise_the_threshold(sick, kept):
    positive, former_threshold = np.arange(200) < sick, 1
    logits = np.random.default_rng(0).normal(12 * positive)
    fitted = calibrate(logits, np.zeros((200, 0)), positive, OperatingTarget(0.9, 0.9), "", logits - former_threshold)
    assert (expit(fitted.log_odds(former_threshold + 0.01, {})) >= fitted.absent_below) == kept


def test_of_a_sick_volume_only_the_bscans_that_show_it_are_taught_as_sick(tmp_path, monkeypatch):
    monkeypatch.setattr("amdnode.training.oct.task._FROM_ANOTHER_VOLUME", 8)
    rows = ["image,dataset,patient,split,diagnosis,volume,frame"]
    for frame, scan in enumerate(phantom.synthetic_volume(17, [(0.5, 1, 0.45, 25)])):
        Image.fromarray(scan).save(tmp_path / f"{frame}.png")
        rows += [f"{frame}.png,site,{diagnosis},train,{diagnosis},1,{frame}" for diagnosis in ("drusen", "normal")]
    (tmp_path / "bscans.csv").write_text("\n".join(rows))
    task = TASKS["oct-stage"](read_corpus(tmp_path), tmp_path / "cache", [shipped_models()])
    assert {row.frame for row in task.having("drusen")} == {11, 12, 13}
    assert [row.frame for row in task.having("normal")] == [0, 3, 6, 9, 12, 15]


def test_fine_tuning_starts_from_the_bundles_weights(folder):
    bundle = read_bundle(shipped_models() / "oct-segment")
    task = OctSegment(read_corpus(folder).select("fit"), folder / "cache", start=bundle)
    started, shipped = fit(task, Schedule(0, 1, 0), folder / "a.pt", lambda _: None), load_file(bundle.folder / WEIGHTS)
    assert all(torch.equal(value.float(), shipped[name].float()) for name, value in started.state_dict().items())
    task.start = read_bundle(shipped_models() / "oct-stage")
    with pytest.raises(UserError, match="another kind of network"):
        fit(task, Schedule(0, 1, 0), folder / "a.pt", lambda _: None)


def test_further_training_starts_from_the_bundles_weights_by_the_full_recipe(folder):
    task = OctSegment(read_corpus(folder).select("fit"), folder / "cache")
    task.initial = read_bundle(shipped_models() / "oct-segment")
    started = fit(task, Schedule(0, 1, 0), folder / "a.pt", lambda _: None).state_dict()
    shipped = load_file(task.initial.folder / WEIGHTS)
    assert all(torch.equal(value.float(), shipped[name].float()) for name, value in started.items())
    assert Schedule.of(task).learning_rate == OctSegment.learning_rate


def test_a_run_that_keeps_a_share_of_its_initial_weights_ends_between_them_and_its_own(folder):
    task = OctSegment(read_corpus(folder).select("fit"), folder / "cache")
    task.initial, schedule = read_bundle(shipped_models() / "oct-segment"), Schedule(2, 1, 0.01)
    initial = load_file(task.initial.folder / WEIGHTS)["head.bias"].float()
    own = fit(task, schedule, folder / "a.pt", lambda _: None).head.bias
    task.initial_share = 0.25
    blended = fit(task, schedule, folder / "a.pt", lambda _: None).head.bias
    assert (own - initial).abs().max() > 1e-3
    assert torch.allclose(blended - initial, 0.75 * (own - initial), atol=1e-5)


def test_a_healthy_eyes_patches_go_where_the_last_segmenter_went_wrong(folder):
    Image.fromarray(factory.painted(dark=((1000, 400, 9),))).save(folder / "photo.png")
    corpus = read_corpus(folder)
    (row,), rng = corpus.photos, np.random.default_rng(0)

    def share_at_the_spot(bundles):
        task = FundusSegment(corpus, folder / "cache", bundles)
        spot = find_field(pixels).to_square((1000, 400), task.fine_side)
        return np.mean([np.abs(task.centre(row, 1, rng) - spot).max() < 75 for _ in range(1000)])

    pixels = read_picture(row.image, colour=True)
    assert share_at_the_spot([shipped_models()]) > 2 * share_at_the_spot([]) > 0
