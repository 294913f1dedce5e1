"""A bundle's ONNX export, compiled for this processor by OpenVINO."""

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import openvino
from openvino.preprocess import PrePostProcessor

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
        with _BINDINGS:
            core = openvino.Core()
            steps = PrePostProcessor(core.read_model(onnx))
            steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
            steps.input().model().set_layout(openvino.Layout("NCHW"))
            steps.input().preprocess().convert_element_type().mean(INPUT_MEAN).scale(INPUT_SCALE)
            model = steps.build()
        settings = _SETTINGS | {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": streams}
        self._model = core.compile_model(model, "CPU", settings)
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
