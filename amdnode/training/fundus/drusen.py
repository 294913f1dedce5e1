"""Drusen outlines are scarce and rough. These two sources of labels, neither drawn by a person, add to them."""

import cv2
import numpy as np
from numpy.random import Generator
from skimage.measure import label, regionprops

from amdnode.domain.arrays import Mask, Pixels
from amdnode.training.augment import to_pixels

VIEW_SIDE = 768  # of the view that the sizes here are for
_LARGEST_CANDIDATE_PX = 700  # anything larger may be the disc, a reflex or atrophy


def yellow_spots(enhanced: Pixels) -> tuple[Mask, Mask]:
    """In an enhanced view: the compact spots that are plainly yellow, and all that is bright enough to be a druse."""
    scale = len(enhanced) / VIEW_SIDE
    excess = cv2.GaussianBlur(enhanced, (0, 0), scale).astype(np.int16) - cv2.medianBlur(
        enhanced, int(20 * scale) * 2 + 1
    )
    brightness = excess[..., :2].mean(axis=2)
    noise = 1.5 * np.median(np.abs(brightness[np.ptp(enhanced, axis=2) > 0]))
    spots = label(brightness > max(11, 2.8 * noise))
    compact = [
        spot.label
        for spot in regionprops(spots, brightness - 1.3 * excess[..., 2])
        if 6 < spot.area / scale**2 < _LARGEST_CANDIDATE_PX and spot.eccentricity < 0.88 and spot.intensity_mean > 0
    ]
    bright = cv2.dilate((brightness > max(7, 1.8 * noise)).astype(np.uint8), np.ones((3, 3), np.uint8))
    return np.isin(spots, compact), bright > 0


def paint_drusen(patch: Pixels, rng: Generator, fewest: int = 2) -> tuple[Pixels, Mask]:
    """An enhanced patch with soft yellow spots added, and their outline."""
    shape = patch.shape[:2]
    spots = np.zeros(shape, np.float32)
    middle = rng.uniform(0.25, 0.75, 2) * shape
    for _ in range(rng.integers(fewest, fewest + 23)):
        axes = np.exp(rng.uniform(0.6, 2.1)) * rng.uniform(0.8, 1.2, 2)
        centre = rng.normal(middle, 32).astype(int).tolist()
        cv2.ellipse(spots, centre, axes.round().astype(int).tolist(), rng.uniform(0, 180), 0, 360, 1, -1)
    spots *= (patch[..., 1] > 112) & (patch[..., 1] < 170) & (np.ptp(patch, axis=2) > 0)
    strength = cv2.resize(rng.uniform(18, 70, (6, 6)).astype(np.float32), shape)
    glow = cv2.GaussianBlur(spots, (0, 0), rng.uniform(1.2, 2.6)) * strength
    tint = (rng.uniform(0.9, 1.4), 1, rng.uniform(0.05, 0.5))
    return to_pixels(patch + glow[..., None] * tint), (spots > 0) & (glow > 8)
