"""Spoils real B-scans on purpose, and cuts them to show other parts of the retina. No real scan has such labels."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from amdnode.domain.arrays import Floats, Pixels, resize
from amdnode.training.augment import to_pixels


def spoil(scan: Pixels, fault: str, rng: Generator) -> Pixels:
    """The standardised scan as a scanner would have exported it after the fault: past reading, on a noise floor."""
    signal = FAULTS[fault](scan.astype(np.float32), rng)
    return to_pixels(25 + 0.8 * signal + rng.normal(0, rng.uniform(5, 12), scan.shape))


def folded(scan: Pixels, start: float, stop: float) -> Pixels:
    """The columns between two shares of the width, beside their mirror image. The fold is at `stop`."""
    first, last = sorted(round(share * scan.shape[1]) for share in (start, stop))
    part = scan[:, first:last][:, :: 1 if start < stop else -1]
    return resize(np.hstack([part, part[:, ::-1]]), *scan.shape)


def _retina_row(signal: Floats) -> int:
    return int(cv2.blur(signal.mean(axis=1, keepdims=True), (1, 41)).argmax())


def _weak(signal: Floats, rng: Generator) -> Floats:
    return signal * rng.uniform(0, 0.05)


def _blink(signal: Floats, rng: Generator) -> Floats:
    width = int(signal.shape[1] * rng.uniform(0.45, 0.9))
    start = rng.integers(signal.shape[1] - width)
    signal[:, start : start + width] *= rng.uniform(0, 0.05)
    return signal


def _defocus(signal: Floats, rng: Generator) -> Floats:
    return cv2.GaussianBlur(signal, (0, 0), rng.uniform(7, 16))


def _too_high(signal: Floats, rng: Generator) -> Floats:
    return np.pad(signal, ((0, len(signal) + 35), (0, 0)))[max(_retina_row(signal) + int(rng.integers(-5, 33)), 0) :][
        : len(signal)
    ]


def _too_low(signal: Floats, rng: Generator) -> Floats:
    shift = max(len(signal) - _retina_row(signal) + int(rng.integers(16, 54)), 0)
    return np.pad(signal, ((shift, 0), (0, 0)))[: len(signal)]


def _mirrored(signal: Floats, rng: Generator) -> Floats:
    """What crosses the top of the window comes back upside down, over what is left."""
    rows = len(signal)
    crossing = _retina_row(signal) + int(rng.integers(-15, 30) if rng.random() < 0.6 else rng.integers(60, 260))
    crossing = int(np.clip(crossing, 1, rows - 1))
    above, below = (np.pad(part, ((0, rows - len(part)), (0, 0))) for part in (signal[crossing::-1], signal[crossing:]))
    return np.maximum(above, below)


FAULTS: dict[str, Callable[[Floats, Generator], Floats]] = {
    "weak": _weak,
    "blink": _blink,
    "defocus": _defocus,
    "too_high": _too_high,
    "too_low": _too_low,
    "mirrored": _mirrored,
}
