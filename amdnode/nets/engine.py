"""Runs the bundles on the processor, through OpenVINO."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import openvino

from amdnode.arrays import Floats, Pixels, to_batch
from amdnode.evidence import Call, Score
from amdnode.nets.bundle import ONNX, Bundle, read_bundles


class Network:
    """A compiled ONNX file. It serves one thread at a time."""

    def __init__(self, onnx: Path, threads: int = 0) -> None:
        # Left to itself OpenVINO drops to bfloat16 on newer processors, and one image could get two grades.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
        # It keeps kernels for each input size that it meets, and by default enough of them to fill gigabytes.
        settings["CPU_RUNTIME_CACHE_CAPACITY"] = 128
        self._request = openvino.Core().compile_model(str(onnx), "CPU", settings).create_infer_request()

    def logits(self, image: Pixels, mirror_signs: Sequence[int] = ()) -> Floats:
        """For `mirror_signs`, see the bundle's metadata."""
        if mirror_signs:
            back = self.logits(image[:, ::-1])
            return (self.logits(image) + (back[..., ::-1] if back.ndim > 1 else back * mirror_signs)) / 2
        logits = self._request.infer([to_batch([image])])[0][0]
        if not np.isfinite(logits).all():
            raise FloatingPointError("the network's output is not finite")
        return logits


class Model:
    def __init__(self, bundle: Bundle, threads: int) -> None:
        self.bundle = bundle
        self._threads = threads

    @cached_property
    def network(self) -> Network:
        return Network(self.bundle.folder / ONNX, self._threads)

    def maps(self, image: Pixels) -> dict[str, Floats]:
        """A segmenter's logit for each output and pixel: above zero, the pixel belongs to it."""
        metadata = self.bundle.metadata
        network = self.network
        try:
            return dict(zip(metadata.outputs, network.logits(image, metadata.mirror_signs), strict=True))
        except RuntimeError:
            del self.network  # after running out of memory, say, it must not fail the next image too
            raise

    def scores(self, image: Pixels, load: Mapping[str, float] | None = None) -> dict[str, Score]:
        """A classifier's calibrated chance and call for each output, given the lesion load that was outlined."""
        scores = {}
        for name, logit in self.maps(image).items():
            fit = self.bundle.metadata.calibration[name]
            chance = float(1 + np.tanh(fit.log_odds(float(logit), load or {}) / 2)) / 2
            scores[name] = Score(chance, Call((chance >= fit.absent_below) + (chance >= fit.present_from)))
        return scores


class Models(dict[str, Model]):
    """Every model by name. Each is compiled when first used, and stays loaded."""

    def __init__(self, folder: Path | None = None, threads: int = 0) -> None:
        super().__init__({name: Model(bundle, threads) for name, bundle in read_bundles(folder).items()})

    def compile_all(self) -> list[Network]:
        return [model.network for model in self.values()]
