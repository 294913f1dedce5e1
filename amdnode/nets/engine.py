"""Runs the bundles, on as many images at once as keeps the cores busy."""

import copy
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from amdnode.domain.arrays import Floats, Pixels
from amdnode.domain.evidence import Call, Score
from amdnode.nets.bundle import ONNX, Bundle, read_bundles
from amdnode.nets.device import Device, choose_device

type Network = Callable[[Sequence[Pixels]], list[Floats]]
type Wrapper = Callable[[Bundle, Network], Network]  # stands between a model and its network, as a cache does
_LARGE_PX = 300_000  # such an image keeps every core busy by itself
_MOST_LANES = 4  # each holds an image in memory, and more would only queue for the interpreter


def run_network(network: Network, image: Pixels, mirror_signs: Sequence[int] = ()) -> Floats:
    """A logit for each output, or a map of the image's size. For `mirror_signs`, see the bundle's metadata."""
    found, *mirrored = network([image, image[:, ::-1]] if mirror_signs else [image])
    for back in mirrored:
        found = (found + (back[..., ::-1] if back.ndim > 1 else back * mirror_signs)) / 2
    if not np.isfinite(found).all():
        raise FloatingPointError("the network's output is not finite")
    if found.ndim == 1:
        return found
    maps = np.empty((len(found), *image.shape[:2]), np.float32)
    for plane, enlarged in zip(found, maps, strict=True):
        cv2.resize(plane, image.shape[1::-1], enlarged)
    return maps


class Model:
    """Loaded when first used. Several threads may use it at once."""

    def __init__(
        self, bundle: Bundle, device: Device = "cpu", threads: int = 0, lanes: int = 1, wrap: Wrapper | None = None
    ) -> None:
        self.bundle, self._device, self._threads, self._lanes = bundle, device, threads, lanes
        self._wrap = wrap
        self._network: Network | None = None
        self._loading = threading.Lock()

    @property
    def input_size(self) -> tuple[int, int]:
        """Rows and columns."""
        return self.bundle.metadata.input_shape[1:]

    def load(self) -> Network:
        with self._loading:
            if not self._network:
                self._network = self._wrap(self.bundle, self._open()) if self._wrap else self._open()
            return self._network

    def _open(self) -> Network:
        if self._device == "cpu":
            from amdnode.nets.compiled import Compiled

            streams = 1 if np.prod(self.input_size) > _LARGE_PX else self._lanes
            return Compiled(self.bundle.folder / ONNX, self._threads, streams)
        from amdnode.nets.eager import Eager

        return Eager(self.bundle, "cuda" if self._device == "cuda" else "cpu")

    def maps(self, image: Pixels) -> dict[str, Floats]:
        """A segmenter's logit for each output and pixel: above zero, the pixel belongs to it."""
        metadata = self.bundle.metadata
        try:
            return dict(zip(metadata.outputs, run_network(self.load(), image, metadata.mirror_signs), strict=True))
        except RuntimeError:
            self._network = None  # after running out of memory, say, it must not fail the next image too
            raise

    def scores(
        self, image: Pixels, load: Mapping[str, float] | None = None, operating_point: str | None = None
    ) -> dict[str, Score]:
        """A classifier's calibrated probability and call for each output, given the lesion load that was outlined."""
        metadata, scores = self.bundle.metadata, {}
        point = metadata.operating_points.get(operating_point or "")
        logits = self.maps(image)
        for name, fit in metadata.calibration.items():  # an output that failed validation has none
            probability = float(1 + np.tanh(fit.log_odds(float(logits[name]), load or {}) / 2)) / 2
            absent_below = point.absent_below.get(name, fit.absent_below) if point else fit.absent_below
            scores[name] = Score(probability, Call((probability >= absent_below) + (probability >= fit.present_from)))
        return scores


class Models(dict[str, Model]):
    """Every model by name."""

    def __init__(
        self, folder: Path | None = None, device: Device = "auto", threads: int = 0, wrap: Wrapper | None = None
    ) -> None:
        self.device, threads = choose_device(device), threads or len(os.sched_getaffinity(0))
        self.lanes = 1 if self.device == "reference" else min(threads, _MOST_LANES)  # torch takes every core itself
        self.bundles = read_bundles(folder)
        super().__init__(
            {name: Model(one, self.device, threads, self.lanes, wrap) for name, one in self.bundles.items()}
        )

    def load(self, prefix: str = "") -> None:
        """Side by side, rather than each when it is first used."""
        list(self.each(Model.load, [model for name, model in self.items() if name.startswith(prefix)]))

    def singly(self) -> Models:
        """The same models, for one image at a time."""
        twin = copy.copy(self)
        twin.lanes = 1
        return twin

    def each[Item, Done](self, work: Callable[[Item], Done], items: Iterable[Item]) -> Iterator[Done]:
        """As `map`, on several threads. It takes an item only when a thread is free for it."""
        if self.lanes == 1:
            yield from map(work, items)
            return
        with ThreadPoolExecutor(self.lanes + 1) as pool:  # one prepares its image while the others' networks run
            started: deque[Future[Done]] = deque()
            for item in items:
                started.append(pool.submit(work, item))
                if len(started) > self.lanes:
                    yield started.popleft().result()
            yield from (future.result() for future in started)
