"""A compiled model is kept for the next start, and never trusted if it has changed."""

import sys

import numpy as np
import openvino
import pytest

from amdnode.nets.bundle import ONNX, read_bundles
from amdnode.nets.compiled import Compiled
from testkit.tools import run


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Gives a new model's output, and whether it had to be compiled."""
    bundle, compile_model, compiled = read_bundles(None)["fundus-quality"], openvino.Core.compile_model, []
    image = np.random.default_rng(0).integers(256, size=(*bundle.metadata.input_shape[1:], 3), dtype=np.uint8)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(openvino.Core, "compile_model", lambda *args: compiled.append(1) or compile_model(*args))

    def again():
        compiled.clear()
        return Compiled(bundle.folder / ONNX, 1)([image])[0].tolist(), bool(compiled)

    return again


def test_a_kept_model_gives_the_same_output_and_a_damaged_one_is_compiled_again(tmp_path, start):
    output, _ = start()
    assert start() == (output, False)
    [kept] = tmp_path.glob("cache/amdnode/compiled/*")
    content = bytearray(kept.read_bytes())
    content[len(content) // 2] ^= 1
    kept.write_bytes(content)
    assert start() == (output, True)


def test_no_cache_folder_is_needed(tmp_path, start):
    (tmp_path / "cache").touch()
    assert start()[1]


def test_a_processor_without_avx_runs_every_model_whatever_another_has_kept(tmp_path, monkeypatch):
    script = (
        "import numpy as np; from amdnode.nets.engine import Models\n"
        "for model in Models(device='cpu').values():\n"
        "    channels, *shape = model.bundle.metadata.input_shape\n"
        "    shape = shape if model.bundle.metadata.calibration else (64, 64)\n"
        "    print(np.mean([*model.maps(np.full((*shape, channels), 99, np.uint8)).values()]))"
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    usual = run(sys.executable, "-c", script, check=True).stdout
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "SSE41")
    old = run(sys.executable, "-c", script, check=True).stdout
    assert list(map(float, old.split())) == pytest.approx(list(map(float, usual.split())), abs=0.05)
