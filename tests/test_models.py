"""The shipped bundles: whole, equal to their MONAI networks, and silent on the network."""

import shutil
import sys

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file

from amdnode.arrays import resize, to_batch
from amdnode.errors import UserError
from amdnode.fundus.field import enhance, find_field
from amdnode.nets import bundle
from amdnode.nets.engine import Models
from amdnode.oct.layers import find_lines
from amdnode.oct.levels import standardise
from amdnode.training.fit import build
from amdnode.training.recipes import TASKS
from tests import factory
from tests.tools import run


def sample(name, shape):
    if name.startswith("oct"):
        return resize(standardise(factory.drusen_volume()[2]), *shape)
    pixels = factory.painted(yellow=tuple((x, 700, 14) for x in range(500, 900, 40)))
    view = find_field(pixels).view(pixels, shape[0])
    return view if name == "fundus-quality" else enhance(view)


@pytest.mark.parametrize("name", bundle.NAMES)
def test_the_served_export_agrees_with_the_monai_network(models, name):
    model, task = models[name], TASKS[name]
    metadata, weights = model.bundle.metadata, model.bundle.folder / bundle.WEIGHTS
    assert (metadata.outputs, metadata.input_shape) == (task.outputs, task.input_shape)
    assert metadata.recipe["steps"] == task.steps
    assert metadata.sha256[bundle.WEIGHTS] == bundle.checksum(weights)
    net = build(task)
    net.load_state_dict(load_file(weights))
    image = sample(name, task.input_shape[1:])
    with torch.no_grad():
        reference = net.eval()(torch.from_numpy(to_batch([image])))[0].numpy()
    served = model.network.logits(image)
    if task.aims:
        assert served == pytest.approx(reference, abs=0.6)
    elif task.lines:
        assert np.abs(find_lines(served[:3])[0] - find_lines(reference[:3])[0]).mean() < 0.15
    else:
        assert np.sum((served > 0) & (reference > 0)) / np.sum((served > 0) | (reference > 0)) > 0.9


def test_scans_of_ever_new_sizes_do_not_grow_the_memory():
    model, taken = Models()["oct-segment"], []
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
        "import sys, amdnode.pipeline, amdnode.nets.engine as engine; engine.Models()['oct-segment'].network;"
        "print([name for name, module in sys.modules.items() if module and name in ('openvino_telemetry', 'torch')])"
    )
    assert run(sys.executable, "-c", script).stdout.strip() == "[]"


def test_the_listeners_process_never_loads_the_inference_runtime():
    script = "import sys, amdnode.cli, amdnode.node.daemon; print('openvino' in sys.modules)"
    assert run(sys.executable, "-c", script).stdout.strip() == "False"
