"""A bundle's ONNX export, compiled for this processor by OpenVINO."""

import hashlib
import os
import threading
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import openvino
import openvino.opset13 as ops
from openvino.preprocess import PrePostProcessor

from amdnode import __version__
from amdnode.domain.arrays import INPUT_MEAN, INPUT_SCALE, Floats, Pixels

_SETTINGS = {
    "ENABLE_CPU_PINNING": False,
    # Left to itself OpenVINO drops to bfloat16 on newer processors, and one image could get two grades.
    "INFERENCE_PRECISION_HINT": "f32",
    # It keeps kernels for each input size that it meets, and by default enough of them to fill gigabytes.
    "CPU_RUNTIME_CACHE_CAPACITY": 128,
}
# The Python bindings set themselves up on first use, and deadlock if two threads do that at once. So they are entered
# one thread at a time, but for waiting and compiling; and compiling has its first use here.
_BINDINGS = threading.Lock()
_PARAMETER = openvino.op.Parameter(openvino.Type.f32, openvino.Shape([1]))
openvino.Core().compile_model(
    openvino.Model([_PARAMETER.output(0)], [_PARAMETER]), "CPU", _SETTINGS | {"NUM_STREAMS": 1}
)


class Compiled:
    """It runs `streams` images at once, with `threads` shared out among them."""

    def __init__(self, onnx: Path, threads: int, streams: int = 1) -> None:
        settings = _SETTINGS | {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": streams}
        with _BINDINGS:
            core = openvino.Core()
            processor = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        facts = __version__, openvino.__version__, processor, settings, INPUT_MEAN, INPUT_SCALE
        key = hashlib.sha256(repr(facts).encode() + onnx.read_bytes()).digest()
        name = f"{onnx.parent.parent.name}-{threads}-{streams}"
        try:
            self._model = core.import_model(_recall(name, key), "CPU", settings)
        except OSError, RuntimeError:  # OpenVINO refuses one that was compiled for other instructions
            self._model = core.compile_model(_taking_pixels(core, onnx), "CPU", settings)
            with _BINDINGS:
                _keep(name, key, self._model)
        self._idle: list[openvino.InferRequest] = []

    def __call__(self, images: Sequence[Pixels]) -> list[Floats]:
        batches = [np.ascontiguousarray(np.atleast_3d(image)[None]) for image in images]
        with _BINDINGS:
            requests = [self._idle.pop() if self._idle else self._model.create_infer_request() for _ in images]
            for request, batch in zip(requests, batches, strict=True):
                request.start_async([batch])
        for request in requests:
            request.wait()
        with _BINDINGS:
            logits = [request.get_output_tensor().data[0].copy() for request in requests]
            self._idle += requests
        return logits


def _taking_pixels(core: openvino.Core, onnx: Path) -> openvino.Model:
    with _BINDINGS:
        steps = PrePostProcessor(_portable(core.read_model(onnx)))
        steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
        steps.input().model().set_layout(openvino.Layout("NCHW"))
        steps.input().preprocess().convert_element_type().mean(INPUT_MEAN).scale(INPUT_SCALE)
        return steps.build()


def _portable(model: openvino.Model) -> openvino.Model:
    """The context maps' bilinear enlargement by four, as repeated pixels under a box filter, which gives the same.

    Without AVX2, as in many virtual machines, OpenVINO fails on the original.
    """
    box, margin = np.array([1, 2, 2, 2, 1], np.float32) / 8, np.array([0, 0, 2, 2])
    for node in (one for one in model.get_ops() if one.get_friendly_name() == "/context/Resize"):
        nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor", "axes": np.array([2, 3])}
        repeated = ops.interpolate(node.input_value(0), np.full(2, 4, np.float32), "nearest", "scales", **nearest)
        kernels = np.tile(np.outer(box, box), (node.get_output_partial_shape(0)[1].get_length(), 1, 1, 1, 1))
        padded = ops.pad(repeated, margin, margin, "edge")
        node.output(0).replace(ops.group_convolution(padded, kernels, [1, 1], [0, 0], [0, 0], [1, 1]).output(0))
    return model


def _cache() -> Path:
    """Loading a compiled model takes a quarter of the time of compiling it. Without a home folder, none is kept."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "amdnode" / "compiled"


def _stamp(key: bytes, blob: bytes) -> bytes:
    """OpenVINO's own cache has no checksum, and damaged weights would give wrong grades."""
    return key + zlib.crc32(blob).to_bytes(4)


def _recall(name: str, key: bytes) -> bytes:
    with (_cache() / name).open("rb") as file:
        stamp, blob = file.read(len(key) + 4), file.read()
    if stamp != _stamp(key, blob):
        raise OSError("the kept model is outdated or damaged")
    return blob


def _keep(name: str, key: bytes, model: openvino.CompiledModel) -> None:
    with suppress(OSError, RuntimeError):
        _cache().mkdir(0o700, parents=True, exist_ok=True)
        blob = model.export_model().getvalue()
        (_cache() / name).write_bytes(_stamp(key, blob) + blob)
