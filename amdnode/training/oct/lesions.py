"""Adds lesions of known outline to real B-scans whose layers are known."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator
from scipy import ndimage

from amdnode.domain.arrays import Floats, Mask, Pixels, between
from amdnode.training.augment import to_pixels
from amdnode.training.oct.labels import ABSENT, PRESENT, RESTING_PX, Labelled, remapped

# Thickness in pixels and grey, from the RPE inward.
_BANDS = ((7.5, 220), (5, 120), (4, 200), (6, 85), (18, 50), (7, 120), (9, 70), (20, 115), (8, 180))


def drawn_retina(shape: tuple[int, int], rng: Generator) -> Labelled:
    """Bands of random thickness and grey. Unlike most real scans', its choroid may be brighter than a druse."""
    rows, columns = shape
    depth, place = np.arange(rows, dtype=np.float32)[:, None], np.linspace(-1, 1, columns, dtype=np.float32)
    bm = rows * rng.uniform(0.6, 0.8) + rng.normal(0, 10) * place - rng.uniform(0, 12) * place**2
    mottle = cv2.GaussianBlur(rng.standard_normal(shape, np.float32), (0, 0), rng.uniform(2, 5))
    fading = np.exp(-np.maximum(depth - bm, 0) / rng.uniform(20, 80))
    scan, edge = rng.uniform(50, 180) * fading * (1 + rng.uniform(0.05, 0.3) * mottle / mottle.std()), bm
    pit, edges = 1 - np.exp(-(((place - rng.uniform(-2, 2)) / 0.35) ** 2)) * 0.9, []
    for index, (thickness, grey) in enumerate(_BANDS):
        scan = scan + np.clip(edge + 0.5 - depth, 0, 1) * (grey * rng.uniform(0.8, 1.1) - scan)
        edge = edge - thickness * rng.uniform(0.75, 1.25) * (pit if index > 4 else 1)
        edges.append(edge)
    scan = cv2.GaussianBlur(scan * np.clip(depth - edge + 0.5, 0, 1), (0, 0), rng.uniform(0.6, 1.2))
    scan = scan + 4 + (5 + scan * rng.uniform(0.01, 0.13)) * rng.standard_normal(shape, np.float32)
    lines = np.stack([edge, bm - 3.7, bm - 3.7 + RESTING_PX, (edges[1] + edges[2]) / 2])
    by_column = np.stack([np.zeros(columns), np.full(columns, np.nan)])
    return Labelled(to_pixels(scan), lines, np.zeros((2, *shape), np.uint8), by_column)


def dome(columns: int, half_width: float, height: float, rng: Generator, centre: float | None = None) -> Floats:
    across = (np.arange(columns) - (centre or rng.uniform(0.1, 0.9) * columns)) / half_width
    across = across * (1 + np.sign(across) * rng.uniform(-0.3, 0.3))
    return height * np.clip(1 - across**2, 0, None) ** rng.uniform(0.7, 2.2)


def add_drusen(sample: Labelled, rng: Generator, smallest_px: float = 2.5) -> Labelled:
    lift = np.zeros(sample.scan.shape[1])
    for index in range(rng.integers(1, 9)):
        half_width = np.exp(rng.uniform(np.log(3), np.log(45 if rng.random() < 0.25 else 16)))
        height = np.clip(half_width * np.exp(rng.uniform(-1.5, 0.6)), smallest_px if index == 0 else 2, 45)
        lift = np.maximum(lift, dome(len(lift), max(half_width, height / 2), height, rng))
    return lift_rpe(sample, lift, rng.uniform(0.3, 0.75), rng.uniform(0, 0.35), rng)


def add_detachment(sample: Labelled, rng: Generator) -> Labelled:
    half_width = rng.uniform(20, 80)
    lift = dome(sample.scan.shape[1], half_width, half_width * rng.uniform(0.5, 1.3), rng)
    return lift_rpe(sample, lift, rng.uniform(0.03, 0.45), rng.uniform(0.4, 0.9), rng)


def lift_rpe(sample: Labelled, lift: Floats, brightness: float, reach: float, rng: Generator) -> Labelled:
    """The RPE raised off Bruch's membrane by `lift`, over matter of `brightness` times its own."""
    rpe, rows, cut = sample.lines[1], len(sample.scan), rng.uniform(2.2, 3.8)
    band = sample.scan[between(rpe - 1, rpe + 2, rows)]
    if not band.size:
        return sample
    lifted = _lift(sample, rpe + cut, lift, float(np.median(band)) * brightness, reach, rng)
    # Bruch's membrane then shows as a thin line, dimmer than the band that has left it, and in its shadow.
    lift = lift.astype(np.float32)
    dimming = between(rpe + cut, rpe + 6, rows) * (np.clip(lift / 4, 0, 1) * rng.uniform(0.1, 0.45))
    shadow = between(rpe, rpe + rows, rows) * (np.clip(lift / 80, 0, 1) * rng.uniform(0, 0.8))
    return replace(lifted, scan=to_pixels(lifted.scan * (1 - dimming) * (1 - shadow)))


def add_subretinal_fluid(sample: Labelled, rng: Generator) -> Labelled:
    """A dome; or, where the RPE has elevations, as often the wedges beside them, under a tented retina."""
    half_width, floor = rng.uniform(12, 130), sample.lines[1] - rng.uniform(2.5, 4.5)
    lift = dome(len(floor), half_width, np.clip(half_width * np.exp(rng.uniform(-1.7, 0.4)), 6, 100), rng)
    elevations = np.clip(np.nan_to_num(sample.lines[2] - sample.lines[1]) - RESTING_PX, 0, 150)
    if elevations.max() > 10 and rng.random() < 0.7:
        reach = rng.uniform(4, 14)
        tent = ndimage.gaussian_filter1d(ndimage.maximum_filter1d(elevations, int(3 * reach)), reach)
        lift = np.clip(ndimage.gaussian_filter1d(tent - elevations, 1) - 1.5, 0, None) * rng.uniform(0.6, 1.2)
    lifted = _lift(sample, floor, lift, rng.uniform(4, 65), rng.uniform(0.5, 1), rng)
    lifted.fluid[1, between(floor - lift, floor, len(sample.scan)) & (lift > 2)] = PRESENT
    return lifted


def add_cysts(sample: Labelled, rng: Generator) -> Labelled:
    """A swelling of the middle retina, with dark ovals in it. Most often it fills the foveal pit."""
    ilm, rpe, *_ = sample.lines
    fovea = np.nan_to_num(sample.by_column[1])
    centre = rng.normal(fovea.argmax(), 22) if fovea.max() > 0.5 and rng.random() < 0.7 else None
    known = (ilm > ABSENT / 2) & (rpe - ilm > 30)
    swelling = (dome(len(ilm), rng.uniform(30, 130), rng.uniform(5, 105), rng, centre) * known).astype(np.float32)
    if not swelling.any():
        return sample
    top, bottom = (np.where(known, line, 0).astype(np.float32) for line in (ilm + 8, rpe - 16))
    depth, across = map(np.asarray, np.indices(sample.scan.shape, np.float32))
    source = depth + swelling * np.clip((bottom - depth) / np.maximum(bottom - top + swelling, 1), 0, 1)
    scan, cysts = cv2.remap(sample.scan, across, source, cv2.INTER_CUBIC), np.zeros(sample.scan.shape, np.uint8)
    for x in rng.choice(len(ilm), rng.integers(1, 12), p=swelling / swelling.sum()):
        room = bottom[x] - top[x] + swelling[x]
        half_height = max(room * np.exp(rng.uniform(-2.8, -0.9)), 3)
        y = bottom[x] - half_height - rng.random() * max(0.85 * room - 2 * half_height, 0)
        axes = (int(max(half_height * rng.uniform(0.25, 0.9), 2)), int(half_height))
        for colour, thickness in ((1, -1), (0, int(rng.integers(1, 3)))):  # a wall parts each from its neighbours
            cv2.ellipse(cysts, (int(x), int(y)), axes, rng.normal(0, 8), 0, 360, colour, thickness)
    inside = cv2.GaussianBlur(cysts.astype(np.float32), (0, 0), rng.uniform(0.5, 1.2))
    scan = to_pixels(scan * (1 - inside * rng.uniform(0.55, 0.9)))
    fluid = remapped(sample.fluid, across, source)
    fluid[0, cysts > 0] = PRESENT
    return Labelled(scan, sample.lines - np.outer((1, 0, 0, 0), swelling), fluid, sample.by_column)


def add_atrophy(sample: Labelled, rng: Generator) -> Labelled:
    """The RPE and the photoreceptors are lost, the inner retina sinks in their place, and light floods the choroid."""
    ilm, rpe, bm, ez = sample.lines
    columns = np.arange(len(bm))
    inside = rng.uniform(8, 80) - np.abs(columns - rng.uniform(0.1, 0.9) * len(bm))
    known = (bm > 0) & (ilm > 0) & (rpe > 0)
    bare = (np.clip(0.5 + inside / 3, 0, 1) * known).astype(np.float32)
    depth, across = np.indices(sample.scan.shape, np.float32)
    floor = np.where(known, bm - rng.uniform(2, 4.5), 0).astype(np.float32)
    sink = np.clip(0.5 + inside / rng.uniform(6, 20), 0, 1) * np.minimum(rng.uniform(16, 32), 0.55 * (bm - ilm))
    sink = np.where(known, sink, 0).astype(np.float32)
    above = np.clip(floor - depth, 0, 1)
    sag = (ndimage.gaussian_filter1d(sink, rng.uniform(6, 20)) * rng.uniform(0.6, 1) * known).astype(np.float32)
    inward = np.clip((floor - depth) / np.maximum(np.nan_to_num(floor - ilm - sag), 1).astype(np.float32), 0, 1)
    source = depth - (sink + (sag - sink) * inward) * (above > 0)
    scan = cv2.remap(sample.scan, across, source, cv2.INTER_CUBIC).astype(np.float32)
    streaks = 1 + ndimage.gaussian_filter1d(rng.standard_normal(len(bm), np.float32), 1.5) * rng.uniform(0, 0.5)
    below = np.clip((depth - floor - 3) / 3, 0, 1)
    glow = (scan * rng.uniform(0.4, 1.1) + rng.uniform(5, 45) * np.exp((floor - depth).clip(max=0) / 60)) * streaks
    scan += bare * (below * glow - (1 - above) * (1 - below) * scan * rng.uniform(0.1, 0.4))
    lines = np.stack([ilm + sag, rpe, bm, np.where(bare > 0.5, ABSENT, np.where(sink > 0.5, np.nan, ez))])
    by_column = np.stack([np.maximum(sample.by_column[0], bare), sample.by_column[1]])
    return Labelled(to_pixels(scan), lines, sample.fluid, by_column)


def _lift(sample: Labelled, floor: Floats, lift: Floats, level: float, reach: float, rng: Generator) -> Labelled:
    """Raise all above `floor` by `lift`, the inner retina by only `reach` of it, and fill the gap with speckle."""
    known: Mask = floor > 0
    floor, lift = np.where(known, floor, 0).astype(np.float32), (lift * known).astype(np.float32)

    def shift(depth: Floats) -> Floats:
        return lift * (reach + (1 - reach) * np.exp(-np.maximum(floor - lift - depth - 5, 0) / (18 + lift)))

    depth, across = map(np.asarray, np.indices(sample.scan.shape, np.float32))
    source = (depth + shift(depth) * (depth < floor)).astype(np.float32)
    grain = cv2.GaussianBlur(rng.standard_normal(depth.shape, np.float32), (0, 0), 0.6) * rng.uniform(8, 35)
    gap = np.clip(np.minimum(0.5 + (depth - floor + lift) / 2, floor - depth), 0, 1) * np.clip(lift / 2, 0, 1)
    scan: Pixels = to_pixels(
        cv2.remap(sample.scan, across, source, cv2.INTER_CUBIC) * (1 - gap) + (level + grain) * gap
    )
    lines = sample.lines
    for _ in range(12):  # the new row is the one that `shift` leads back to the old
        lines = sample.lines - shift(lines) * (sample.lines < floor)
    return Labelled(scan, lines, remapped(sample.fluid, across, source), sample.by_column)
