"""A synthetic macular OCT volume with drusen. It is drawn, and shows no person's eye."""

from collections.abc import Sequence

import cv2
import numpy as np

from amdnode.domain.arrays import Floats, Pixels

SPACING_MM = (0.25, 0.0039, 0.0117)
_ROWS, _COLUMNS = 496, 512
# From the inner surface down: each layer's thickness in pixels, how much of it the foveal pit takes, and its grey.
_LAYERS = (
    (6, 1.0, 185),  # nerve fibres
    (10, 0.95, 105),  # ganglion cells
    (10, 0.9, 135),  # inner plexiform
    (9, 0.9, 80),  # inner nuclear
    (7, 0.85, 130),  # outer plexiform
    (18, -0.5, 58),  # outer nuclear
    (2, 0, 125),  # external limiting membrane
    (4, -0.3, 75),  # myoid zone
    (4, 0, 215),  # ellipsoid zone
    (4, -0.4, 125),  # outer segments
    (8, 0, 225),  # pigment epithelium
)
# Each druse's place along and across the B-scans and its radius, in mm, then its height in pixels.
DRUSEN = ((-0.9, 0.1, 0.33, 15), (0.55, -0.2, 0.4, 20), (1.4, 0.5, 0.28, 11), (-0.2, 0.9, 0.3, 12))


Dome = tuple[float, float, float, float]


def synthetic_volume(
    bscans: int = 25, drusen: Sequence[Dome] = DRUSEN, pools: Sequence[Dome] = (), between_mm: float = SPACING_MM[0]
) -> Pixels:
    """Centred on the fovea. `pools` are of subretinal fluid."""
    rng = np.random.default_rng(0)
    places = (np.arange(bscans) - (bscans - 1) / 2) * between_mm
    return np.stack([_bscan(place, drusen, pools, rng) for place in places])


def dome_volume_mm3(domes: Sequence[Dome]) -> float:
    return sum(0.4 * np.pi * radius**2 * height * SPACING_MM[1] for *_, radius, height in domes)


def thickness_um(radius_mm: Floats) -> Floats:
    """Away from lesions, from the inner surface to the middle of the pigment epithelium."""
    pixels = np.sum([thickness * (1 - thinning * _pit(radius_mm)) for thickness, thinning, _ in _LAYERS], axis=0)
    return (pixels - _LAYERS[-1][0] / 2) * SPACING_MM[1] * 1000


def _pit(radius_mm: Floats) -> Floats:
    return np.exp(-((radius_mm / 0.5) ** 2))


def _bscan(across_mm: float, drusen: Sequence[Dome], pools: Sequence[Dome], rng: np.random.Generator) -> Pixels:
    along_mm = (np.arange(_COLUMNS) - _COLUMNS / 2) * SPACING_MM[2]
    radius_mm = np.hypot(along_mm, across_mm)
    pit, (lift, fluid) = _pit(radius_mm), np.zeros((2, _COLUMNS))
    for total, domes in ((lift, drusen), (fluid, pools)):
        for x, y, radius, height in domes:
            total += height * np.clip(1 - ((along_mm - x) ** 2 + (across_mm - y) ** 2) / radius**2, 0, None) ** 1.5
    membrane = 290 - 2.2 * radius_mm**2 + 3 * along_mm
    depth = np.arange(_ROWS)[:, None]

    def texture(sigma: float) -> Floats:
        blurred = cv2.GaussianBlur(rng.standard_normal((_ROWS, _COLUMNS)), (0, 0), sigma)
        return blurred / blurred.std()

    choroid = 14 + 135 * np.exp(-np.maximum(depth - membrane, 0) / 60) * (1 + 0.2 * texture(3.5))
    scan, floor = np.where(depth >= membrane, choroid, 115.0), membrane - lift
    scan[(depth >= membrane - 2) & (depth < membrane)] = 165
    for index, (thickness, thinning, grey) in enumerate(reversed(_LAYERS)):
        if index == 1:
            scan, floor = np.where(depth < floor, 24, scan), floor - fluid
        scan = np.where(depth < floor, grey, scan)
        squeezed = np.minimum(0.7 * lift, 14) if index == 5 else 0
        floor = floor - thickness * (1 - thinning * pit) + squeezed
    scan = cv2.GaussianBlur(np.where(depth < floor, 16, scan), (0, 0), 1)
    return np.clip(scan * (1 + 0.09 * texture(0.7)) + 6 * texture(0.5), 0, 244).astype(np.uint8)
