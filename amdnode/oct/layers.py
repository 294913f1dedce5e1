"""One standardised B-scan to its layers, in order and finer than a pixel, its fluid, its atrophy and its fovea."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np
from scipy import linalg, ndimage, special

from amdnode.domain.arrays import Floats, Mask, Pixels, resize
from amdnode.domain.lesions import ATROPHY, FLUIDS

LAYERS = ("ilm", "rpe", "bm")
TRACED = (*LAYERS, "ez")  # the ellipsoid zone tells the two fluids apart
FOVEA = "fovea"
ATROPHY_BAND_PX = (10, 14)  # above and below Bruch's membrane
_REACH_PX = 5  # around a column's likeliest row
_SEEN_FROM = 0.4  # the probability that the layer lies within that reach
_SMOOTH_COLUMNS = (15, 1, 31, 1)  # the RPE alone may rise sharply
_STRAY_PX = 12
_STIFFNESS = 2000
_FOLLOWED_WEIGHT, _UNDER_ELEVATION_WEIGHT, _LEFT_OUT = 10, 0.1, 1e-3
_RIGID, _HOP_PX, _ELEVATION_COLUMNS, _ROUNDS = 20_000, 0.5, 41, 4
_STEEP = 1  # rows a column
_SMALLEST_POOL_PX = 20
_ZONE_VOTE = 0.5  # against at most 1 from the two outlines
_FLAT_PX, _FLAT_COLUMNS = 6.5, 25
_MARGIN_SHARE, _FORGIVEN_COLUMNS = 0.25, 4
_BLOCK_PX = 16
_BAND_STEP_PX = 64


@dataclass(frozen=True)
class Trace:
    lines: Floats  # the rows of the ILM, the RPE and Bruch's membrane in each column
    seen: Mask  # where each was found, not bridged
    fluid: Pixels  # 0, or the position from 1 in FLUIDS
    by_column: dict[str, Floats] = field(default_factory=dict)  # atrophy and the fovea: each column's probability

    def probability(self, name: str) -> Floats:
        """Nought if the bundle has no such output."""
        return self.by_column.get(name, np.zeros(self.lines.shape[1], np.float32))

    @cached_property
    def fluid_heights(self) -> Floats:
        """For each kind of fluid, its pixels in each column."""
        wet = self.fluid[self.fluid.any(axis=1)]
        return np.stack([np.count_nonzero(wet == number, axis=0) for number, _ in enumerate(FLUIDS, 1)])

    @cached_property
    def gap(self) -> Floats:
        """From the RPE down to Bruch's membrane; NaN where the RPE was not found, or past the membrane's ends.

        Both layers stray where they end, at the optic disc. So a short stretch between the last flat retina and the
        scan's edge counts only if they run through it unbroken.
        """
        gap, both = self.lines[2] - self.lines[1], self.seen[1] & self.seen[2]
        known = self.seen[1] & np.maximum.accumulate(self.seen[2]) & np.maximum.accumulate(self.seen[2, ::-1])[::-1]
        flat = np.flatnonzero(ndimage.binary_erosion(both & (gap < _FLAT_PX), np.ones(_FLAT_COLUMNS)))
        for margin in (slice(flat[0]), slice(flat[-1], None)) if flat.size else ():
            if both[margin].size < _MARGIN_SHARE * len(gap) and np.sum(~both[margin]) > _FORGIVEN_COLUMNS:
                known[margin] = False
        return np.where(known, gap, np.nan)


def trace(scan: Pixels, segmenter: Callable[[Pixels], dict[str, Floats]]) -> Trace:
    band = _retina_band(scan)
    maps = segmenter(scan[band])
    lines, seen = find_lines(np.stack([maps[name] for name in TRACED if name in maps]))
    fluid = np.zeros(scan.shape, np.uint8)
    fluid[band] = _pools([maps[lesion.name] for lesion in FLUIDS], lines, seen)
    ilm, _, bm = lines[:3]
    spans = {ATROPHY.name: (bm - ATROPHY_BAND_PX[0], bm + ATROPHY_BAND_PX[1]), FOVEA: (ilm, bm)}
    by_column = {name: _mean_between(maps[name], *span) * seen[0] for name, span in spans.items() if name in maps}
    return Trace(lines[:3] + band.start, seen[:3], fluid, by_column)


def _mean_between(logits: Floats, top: Floats, bottom: Floats) -> Floats:
    rows = np.clip(np.linspace(top, bottom, 7)[1:-1], 0, len(logits) - 1).astype(int)
    return special.expit(np.take_along_axis(logits, rows, axis=0)).mean(axis=0)


def find_lines(logits: Floats) -> tuple[Floats, Mask]:
    """Down each column the logits compete with one another and with "no line here", whose logit is zero."""
    odds = np.exp(np.clip(logits, -30, 30))
    near = logits.argmax(axis=1, keepdims=True) + np.arange(-_REACH_PX, _REACH_PX + 1)[:, None]
    inside = np.clip(near, 0, logits.shape[1] - 1)
    weights = np.take_along_axis(odds, inside, axis=1) * (near == inside)
    lines = (weights * near).sum(axis=1) / weights.sum(axis=1)
    seen = weights.sum(axis=1) / (1 + odds.sum(axis=1)) > _SEEN_FROM
    columns = np.arange(logits.shape[2])
    for line, found, width in zip(lines, seen, _SMOOTH_COLUMNS, strict=False):
        found[found] = np.abs(line[found] - ndimage.median_filter(line[found], width, mode="nearest")) <= _STRAY_PX
        if found.any():
            line[:] = np.interp(columns, columns[found], line[found])
    lines[2] = _membrane(lines[2], seen[2], lines[2] - lines[1] < _FLAT_PX)
    lines[:3] = np.minimum.accumulate(lines[2::-1])[::-1]
    return lines.astype(np.float32), seen


def _membrane(line: Floats, seen: Mask, flat: Mask) -> Floats:
    """Bruch's membrane bends slowly, and is placed best where the RPE lies on it.

    Under an elevation the network can hop up to the RPE, so near one, what lies above a stiffer curve is left out.
    That would cut the corners of a myopic eye, so it is followed closely where it is steep or the RPE rests on it.
    """
    weights = np.where(seen, np.where(flat, 1, _UNDER_ELEVATION_WEIGHT), _LEFT_OUT)
    steep = np.abs(np.gradient(_smoothed(line, weights, _STIFFNESS))) > _STEEP
    followed = ndimage.minimum_filter1d(seen & flat, _FLAT_COLUMNS) | (seen & steep)  # short of an elevation's foot
    near_elevation = ndimage.maximum_filter1d(seen & ~flat, _ELEVATION_COLUMNS) & ~followed
    trusted = weights
    for _ in range(_ROUNDS):
        hopped = near_elevation & (_smoothed(line, trusted, _RIGID) - line > _HOP_PX)
        trusted = np.where(hopped, _LEFT_OUT, weights)
    return _smoothed(line, np.where(followed, _FOLLOWED_WEIGHT, trusted), _STIFFNESS)


def _smoothed(line: Floats, weights: Floats, stiffness: float) -> Floats:
    """Whittaker's smoother, on second differences."""
    bands = np.tile(stiffness * np.array([[1.0], [-4], [6]]), len(line))
    bands[1, [1, -1]], bands[2, [0, -1]], bands[2, [1, -2]] = -2 * stiffness, stiffness, 5 * stiffness
    bands[2] += weights
    return linalg.lapack.dpbsv(bands, weights * line)[1]


def _retina_band(scan: Pixels) -> slice:
    """The rows that hold tissue, with a margin. The empty vitreous and depths would double the network's work."""
    rows, columns = scan.shape
    blocks = resize(scan, rows // _BLOCK_PX, columns // _BLOCK_PX).astype(int)
    floor = np.percentile(blocks, 20)
    bright = np.flatnonzero(blocks.max(axis=1) >= floor + 0.3 * (blocks.max() - floor)) * _BLOCK_PX
    top, bottom = max(bright[0] - 2 * _BLOCK_PX, 0), bright[-1] + 2 * _BLOCK_PX
    height = min(-((top - bottom) // _BAND_STEP_PX) * _BAND_STEP_PX, rows)
    top = int(np.clip((top + bottom - height) // 2, 0, rows - height))
    return slice(top, top + int(height))


def _pools(logits: list[Floats], lines: Floats, seen: Mask) -> Pixels:
    """Fluid lies between the ILM and the RPE, and each pool is of one kind: subretinal, under the ellipsoid zone."""
    fluid = np.zeros(logits[0].shape, np.uint8)
    if max(plane.max() for plane in logits) < -1:
        return fluid
    within, under = ((1 + np.tanh(plane / 2)) / 2 for plane in logits)
    depth = np.arange(len(fluid))[:, None]
    wet = (within + under > 0.5) & (depth > lines[0]) & (depth < lines[1]) & seen.any(axis=0)
    count, pools, stats, _ = cv2.connectedComponentsWithStats(wet.astype(np.uint8))
    votes = under - within
    if len(lines) > len(LAYERS):
        votes += _ZONE_VOTE * np.sign(depth - lines[-1]) * seen[-1]
    kinds = 1 + (np.bincount(pools[wet], votes[wet], count) > 0)
    fluid[wet] = (kinds * (stats[:, cv2.CC_STAT_AREA] >= _SMALLEST_POOL_PX))[pools[wet]]
    return fluid
