"""The shipped bundles: whole, equal to their MONAI networks, and silent on the network."""

import json
import re
import shutil
import sys
from contextlib import closing

import numpy as np
import psutil
import pytest
from monai.bundle import verify_net_in_out
from monai.bundle.utils import DEFAULT_METADATA

from amdnode.domain.arrays import resize
from amdnode.fundus.field import enhance, view_of
from amdnode.nets import bundle
from amdnode.nets.device import choose_device
from amdnode.nets.engine import Model, Models, run_network
from amdnode.oct.layers import find_lines
from amdnode.oct.standardise import standardise
from amdnode.support.errors import UserError
from amdnode.training.recipes import TASKS
from testkit import factory
from testkit.harness import Bench
from testkit.tools import run


def sample(name, shape):
    if name.startswith("oct"):
        return resize(standardise(factory.drusen_volume()[2]), *shape)
    pixels = factory.painted(yellow=tuple((x, 700, 14) for x in range(500, 900, 40)))
    view = view_of(pixels, shape[0])
    return view if name == "fundus-quality" else enhance(view)


@pytest.mark.parametrize("name", bundle.NAMES)
def test_the_served_export_agrees_with_the_monai_network(models, name):
    model, task = models[name], TASKS[name]
    metadata, weights = model.bundle.metadata, model.bundle.folder / bundle.WEIGHTS
    assert (metadata.outputs, metadata.input_shape) == (task.outputs, task.input_shape)
    assert metadata.recipe["steps"] == task.steps
    assert metadata.sha256[bundle.WEIGHTS] == bundle.checksum(weights)
    image = sample(name, task.input_shape[1:])
    reference, served = (np.stack([*one.maps(image).values()]) for one in (Model(model.bundle, "reference"), model))
    if task.goals:
        assert served == pytest.approx(reference, abs=0.05)
    elif task.lines:
        assert np.abs(find_lines(served[:3])[0] - find_lines(reference[:3])[0]).mean() < 0.15
    else:
        assert np.sum((served > 0) & (reference > 0)) / np.sum((served > 0) | (reference > 0)) > 0.9


def test_scans_of_ever_new_sizes_do_not_grow_the_memory():
    model, taken = Models(device="cpu", threads=1)["oct-segment"], []
    for columns in range(384, 127, -32):
        for rows in range(320, 63, -64):
            model.maps(np.zeros((rows, columns), np.uint8))
        taken.append(psutil.Process().memory_info().data)
    assert taken[-1] - taken[3] < 150e6


def test_a_damaged_model_is_refused(tmp_path):
    folder = shutil.copytree(bundle.shipped_models() / "oct-segment", tmp_path / "copy")
    with (folder / bundle.ONNX).open("ab") as file:
        file.write(b"\0")
    with pytest.raises(UserError, match="does not match its checksum"):
        bundle.read_bundle(folder)


def test_serving_loads_neither_telemetry_nor_torch():
    script = (
        "import sys, amdnode.pipeline, amdnode.nets.engine as engine; engine.Models(device='cpu').load('oct');"
        "print([name for name, module in sys.modules.items() if module and name in ('openvino_telemetry', 'torch')])"
    )
    assert run(sys.executable, "-c", script).stdout.strip() == "[]"


def test_the_listeners_process_never_loads_the_inference_runtime():
    script = "import sys, amdnode.cli, amdnode.node.daemon; print('openvino' in sys.modules)"
    assert run(sys.executable, "-c", script).stdout.strip() == "False"


@pytest.mark.parametrize("stride", [1, 2])
def test_a_bundle_may_give_its_maps_at_the_images_size_or_at_half_of_it(stride):
    def network(images):
        return [resize(image.astype(np.float32), 8 // stride, 16 // stride)[None] for image in images]

    ramp = np.tile(np.arange(16, dtype=np.uint8), (8, 1))
    assert run_network(network, ramp, mirror_signs=(1,))[0, :, 1:-1] == pytest.approx(ramp[:, 1:-1])


def test_a_network_that_failed_is_loaded_anew(models):
    def out_of_memory(_):
        raise RuntimeError

    model, image = Model(models.bundles["oct-segment"]), np.zeros((64, 64), np.uint8)
    model._network = out_of_memory
    with pytest.raises(RuntimeError):
        model.maps(image)
    assert model.maps(image)["ilm"].shape == (64, 64)


def test_a_gpu_is_taken_if_it_is_there_and_demanded_only_if_named(monkeypatch, tmp_path):
    monkeypatch.setattr("amdnode.nets.device._DRIVER", driver := tmp_path / "driver")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert choose_device("auto") == "cpu"
    with pytest.raises(UserError, match="No GPU is in reach"):
        choose_device("cuda")
    driver.touch()
    assert [choose_device(asked) for asked in ("auto", "cuda", "cpu")] == ["cuda", "cuda", "cpu"]


def test_the_quick_commands_import_no_torch(tmp_path):
    with closing(Bench(tmp_path)) as bench:
        for command in (["--help"], ["status", "--config", bench.config_file]):
            imports = run(sys.executable, "-X", "importtime", "-m", "amdnode", *command, check=True).stderr
            assert re.findall(r"\| +(typer|torch|numpy)$", imports, re.MULTILINE) == ["typer"]


def test_threads_that_meet_in_the_runtimes_first_use_do_not_deadlock():
    script = """
import concurrent.futures, sys, threading, numpy, amdnode.nets.engine as engine
network, together = engine.Models(device="cpu", threads=4)["oct-segment"].load(), threading.Barrier(32)
sys.setswitchinterval(1e-6)
def first_use(_):
    together.wait()
    return network([numpy.zeros((32, 32), "uint8")])
print(len(list(concurrent.futures.ThreadPoolExecutor(32).map(first_use, range(32)))))
"""
    # Unguarded, about one process in four hangs.
    assert [run(sys.executable, "-c", script, timeout=60).stdout for _ in range(10)] == ["32\n"] * 10


@pytest.mark.parametrize("name", bundle.NAMES)
def test_monai_builds_each_network_from_its_bundle_and_finds_the_stated_format(name):
    folder = bundle.shipped_models() / name
    files = {"meta_file": str(folder / bundle.METADATA), "config_file": str(folder / bundle.INFERENCE)}
    verify_net_in_out("network_def", device="cpu", **files)
    assert json.loads((folder / bundle.METADATA).read_text()).keys() >= DEFAULT_METADATA.keys() - {"changelog"}


@pytest.mark.parametrize(
    "change",
    [{"_target_": "os.system"}, {"blocks": "$print(1)"}, {"blocks": {"_target_": "print"}}, {"_mode_": "debug"}],
)
def test_a_bundle_cannot_bring_code(tmp_path, change):
    folder = shutil.copytree(bundle.shipped_models() / "fundus-segment", tmp_path / "copy")
    config = json.loads((folder / bundle.INFERENCE).read_text())
    (folder / bundle.INFERENCE).write_text(json.dumps({"network_def": config["network_def"] | change}))
    with pytest.raises(UserError, match="is damaged"):
        bundle.read_bundle(folder)
