"""Keeps the networks' raw outputs on disk. Calibration, thresholds and rules come after, so they may change freely."""

import hashlib
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any
from zipfile import BadZipFile

import cv2
import numpy as np
from numpy.typing import NDArray

from amdnode.domain.arrays import Floats, Pixels
from amdnode.nets.bundle import SITE, Bundle
from amdnode.nets.device import Device, choose_device
from amdnode.nets.engine import Network, Wrapper

MOST_BYTES = 4_000_000_000
_SUFFIX = ".outputs"  # nothing else in the folder is ever deleted
_FILES = f"[0-9a-f][0-9a-f]/*{_SUFFIX}"
_BLOCK_BYTES = 4096
_STEP, _LARGEST_LOGIT = np.float32(1 / 256), 127  # so that a map fits 16 bits
# Nearly all of a photograph's lesion map lies far below any outline, and there it is kept in steps 32 times as large.
_SPARSE_MODELS, _BACKGROUND_LOGIT, _COARSE = ("fundus-segment", SITE), -5, 32


def default_folder() -> Path:
    if folder := os.environ.get("AMDNODE_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "amdnode" / "outputs"


@contextmanager
def caching(folder: Path, device: Device, most_bytes: int = MOST_BYTES) -> Iterator[Wrapper]:
    """Yields what `Models` takes as `wrap`, and trims the cache afterwards."""
    cache = OutputCache(folder, choose_device(device), most_bytes)
    try:
        yield cache.wrap
    finally:
        cache.trim()


class OutputCache:
    """One file for each network and input. Several threads or processes may share the folder."""

    def __init__(self, folder: Path, device: str, most_bytes: int = MOST_BYTES) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # the maps are drawn from patients' images
        self._folder, self._most_bytes = folder, most_bytes
        # Another instruction set rounds otherwise, and comparing two of them is a documented use of `evaluate`.
        self._runtime = f"{device} {os.environ.get('ONEDNN_MAX_CPU_ISA', '')}"
        self._used_bytes, self._counting = 0, threading.Lock()

    def wrap(self, bundle: Bundle, network: Network) -> Network:
        sparse = bundle.metadata.name in _SPARSE_MODELS
        return partial(self._run, f"{bundle.network_identity} {self._runtime}", network, sparse)

    def trim(self) -> None:
        """Deletes the files that were used longest ago, until the rest fit the limit."""
        files = []
        for file in self._folder.glob(_FILES):
            with suppress(FileNotFoundError):
                files.append((file.stat(), file))
        kept_bytes = 0
        for status, file in sorted(files, key=lambda entry: -entry[0].st_mtime_ns):
            kept_bytes += max(status.st_size, _BLOCK_BYTES)
            if kept_bytes > self._most_bytes:
                file.unlink(missing_ok=True)

    def _run(self, identity: str, network: Network, sparse: bool, images: Sequence[Pixels]) -> list[Floats]:
        digest = hashlib.sha256(repr((identity, [image.shape for image in images])).encode())
        for image in images:
            digest.update(np.ascontiguousarray(image).data)
        name = digest.hexdigest()
        file = self._folder / name[:2] / (name[2:] + _SUFFIX)
        with suppress(OSError, EOFError, ValueError, KeyError, BadZipFile):  # absent or damaged: run the network
            return self._read(file, len(images))
        outputs = network(images)
        if not all(np.isfinite(output).all() for output in outputs):
            return outputs  # for the engine to refuse
        outputs = [_rounded(output, sparse=sparse) for output in outputs]  # so that a first run equals a second
        # A folder too large for the cache keeps its first images there, rather than each evicting the next.
        if self._used_bytes < self._most_bytes:
            with suppress(OSError):  # a full disk must not turn into a declined image
                self._write(file, outputs)
        return outputs

    def _read(self, file: Path, count: int) -> list[Floats]:
        with file.open("rb") as stream, np.load(stream) as stored:
            outputs = [_unpack(stored[f"data{number}"], stored[f"shape{number}"]) for number in range(count)]
        self._mark_used(file)
        return outputs

    def _write(self, file: Path, outputs: Sequence[Floats]) -> None:
        arrays = {f"data{number}": _pack(output) for number, output in enumerate(outputs)}
        arrays |= {f"shape{number}": np.array(output.shape) for number, output in enumerate(outputs)}
        file.parent.mkdir(exist_ok=True)
        with NamedTemporaryFile(dir=file.parent, suffix=_SUFFIX, delete=False) as stream:
            np.savez(stream, allow_pickle=False, **arrays)
        Path(stream.name).replace(file)
        self._mark_used(file)

    def _mark_used(self, file: Path) -> None:
        file.touch()
        with self._counting:
            self._used_bytes += max(file.stat().st_size, _BLOCK_BYTES)


def _rounded(output: Floats, *, sparse: bool) -> Floats:
    """Float32 maps take megabytes and do not compress. A classifier's logits are kept as they are."""
    if output.ndim == 1:
        return output
    step = np.where(output < _BACKGROUND_LOGIT, np.float32(_COARSE * _STEP), _STEP) if sparse else _STEP
    return np.rint(np.clip(output, -_LARGEST_LOGIT, _LARGEST_LOGIT) / step) * step


def _pack(output: Floats) -> NDArray[Any]:
    """A rounded map becomes a PNG of three planes: the fine steps, and the low and high byte of the coarse ones."""
    if output.ndim == 1:
        return output
    coarse, fine = np.divmod((output / _STEP).astype(np.int16).reshape(-1, output.shape[-1]), _COARSE)
    return cv2.imencode(".png", np.concatenate([fine, coarse, coarse >> 8]).astype(np.uint8))[1]


def _unpack(data: NDArray[Any], shape: NDArray[np.intp]) -> Floats:
    if len(shape) == 1:
        return data
    fine, low, high = np.split(cv2.imdecode(data, cv2.IMREAD_GRAYSCALE), 3)
    return (((high.astype(np.int16) << 8 | low) * _COARSE + fine) * _STEP).reshape(shape)
