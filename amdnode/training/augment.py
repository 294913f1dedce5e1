"""Random changes that make one camera's or scanner's images look like another's."""

from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from amdnode.domain.arrays import Floats, Pixels, resize

_TARGETS = np.append(np.linspace(0, 1, 255, dtype=np.float32), np.float32("nan"))  # by label code


def to_pixels(values: NDArray[Any]) -> Pixels:
    return np.clip(values, 0, 255).astype(np.uint8)


def placement(
    centre: tuple[float, float],
    shape: tuple[int, ...],
    zoom: tuple[float, float] = (1, 1),
    degrees: float = 0,
    slope: float = 0,
) -> Floats:
    """The affine map that puts `centre` (x, y) in the middle of an image of `shape`. A negative zoom mirrors."""
    linear = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2] @ np.array([[1, 0], [slope, 1]]) @ np.diag(zoom)
    return np.column_stack([linear, (np.array(shape[1::-1]) - 1) / 2 - linear @ centre])


def warp(image: Pixels, matrix: Floats, shape: tuple[int, ...], fill: int = 0, *, sharp: bool = True) -> Pixels:
    """Without `sharp` it is several times as fast, and a little blurred."""
    flags = cv2.INTER_CUBIC if sharp else cv2.INTER_LINEAR
    return cv2.warpAffine(image, matrix, shape[1::-1], flags=flags, borderValue=(fill,) * 4)


def to_target(codes: Pixels) -> Floats:
    return np.stack([cv2.LUT(plane, _TARGETS) for plane in codes])


def cut_patch(enhanced: Pixels, codes: Pixels, matrix: Floats, shape: tuple[int, int]) -> tuple[Pixels, Floats]:
    """An enhanced view and its label codes under an affine map, without aliasing. Only the part in reach is read."""
    zoom = float(np.sqrt(abs(np.linalg.det(matrix[:, :2]))))
    corners = [[(x, y) for x in (0, shape[1]) for y in (0, shape[0])]]
    reach = cv2.transform(np.array(corners, float), cv2.invertAffineTransform(matrix))[0]
    left, top = np.clip(reach.min(axis=0) - 4, 0, len(enhanced) - 1).astype(int)
    right, bottom = np.maximum(reach.max(axis=0) + 4, (left + 1, top + 1)).astype(int)
    matrix = np.column_stack([matrix[:, :2], matrix @ (left, top, 1)])
    window = cv2.merge([enhanced[top:bottom, left:right, colour] for colour in range(3)])
    if zoom < 0.85:
        window = cv2.GaussianBlur(window, (0, 0), 0.36 * np.sqrt(zoom**-2 - 1))
    maps = [cv2.warpAffine(plane, matrix, shape[::-1]) for plane in to_target(codes[:, top:bottom, left:right])]
    return warp(window, matrix, shape, 128), np.stack(maps)


def recompress(image: Pixels, quality: int) -> Pixels:
    """The RGB image after saving as JPEG."""
    _, jpeg = cv2.imencode(".jpg", image[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, quality))
    return cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)


def bend(scan: Pixels, rng: Generator) -> Pixels:
    """The B-scan as a longer eye, or a wider scan, would curve it."""
    depth, across = np.indices(scan.shape, np.float32)
    curve = (2 * across / scan.shape[1] - np.float32(rng.uniform(0.7, 1.3))) ** 2 - np.float32(0.3)
    return cv2.remap(scan, across, depth + np.float32(rng.uniform(-25, 70)) * curve, cv2.INTER_CUBIC)


def soften(image: Pixels, factor: float) -> Pixels:
    """The image as a sensor with `factor` times the resolution would have seen it."""
    rows, columns = image.shape[:2]
    return resize(resize(image, round(rows * factor), round(columns * factor)), rows, columns)


def vary_contrast(enhanced: Pixels, rng: Generator) -> Pixels:
    """Another camera's contrast, colour, sharpness and noise, for an enhanced photograph."""
    if rng.random() < 0.3:
        enhanced = soften(enhanced, rng.uniform(0.6, 0.95))
    gain = (np.exp(rng.normal(0, 0.2) + rng.normal(0, 1, 3) * (0.2, 0.05, 0.35))).astype(np.float32)
    varied = cv2.LUT(enhanced, to_pixels(np.arange(-128, 128)[:, None, None] * gain + 128))
    if rng.random() < 0.2:
        grain = rng.integers(0, 256, varied.shape, np.uint8)
        strength = rng.uniform(1, 5) / 74  # the deviation of those numbers
        return cv2.addWeighted(varied, 1, grain, strength, -127.5 * strength)
    return varied


def add_dust(enhanced: Pixels, rng: Generator) -> None:
    """In place: a few soft, round shadows and reflexes, as dirt on the lens or the sensor casts."""
    for _ in range(rng.integers(1, 5)):
        radius = round(len(enhanced) * rng.uniform(0.008, 0.035))
        top, left = rng.integers(len(enhanced) // 6, len(enhanced) * 5 // 6 - 2 * radius, 2)
        reach = np.hypot(*(np.indices((2 * radius, 2 * radius)) - radius + 0.5)) / radius
        tint = (-1.6, -1, -0.6) if rng.random() < 0.6 else (0.7, 1, 1.3)
        spot = enhanced[top : top + 2 * radius, left : left + 2 * radius]
        spot[:] = to_pixels(spot + np.clip(2.5 * (1 - reach), 0, 1)[..., None] * tint * rng.uniform(4, 18))


def vary_scanner(scan: Pixels, rng: Generator) -> Pixels:
    """Another scanner's grey curve, sharpness, speckle and fall-off with depth, for a standardised B-scan."""
    varied = (scan / np.float32(255)) ** np.float32(np.exp(rng.normal(0, 0.22)))
    if rng.random() < 0.35:
        varied = cv2.GaussianBlur(varied, (0, 0), rng.uniform(0.4, 1.3), sigmaY=rng.uniform(0.4, 1.0))
    varied = (
        varied * np.linspace(rng.uniform(0.75, 1.2), rng.uniform(0.75, 1.2), len(varied), dtype=np.float32)[:, None]
    )
    if rng.random() < 0.55:
        grain = rng.standard_normal(varied.shape, np.float32) * rng.uniform(0.02, 0.13)
        varied = varied + grain * (0.6 + 0.5 * varied) + rng.uniform(0, 0.08)
    return to_pixels(varied * 255)


def impostor(shape: tuple[int, int], rng: Generator) -> Pixels:
    """An RGB image that shows no eye: a page of text and charts, or smooth or grainy noise."""
    rows, columns = shape
    if rng.random() < 0.5:
        grain = int(rng.choice([1, 2, 4, 12, 50, rows]))
        noise = rng.normal(0, 1, (grain, grain, rng.choice([1, 3]))) * rng.uniform(5, 90) + rng.uniform(0, 255, 3)
        return resize(to_pixels(noise), rows, columns)
    page = np.full((rows, columns, 3), rng.choice([255, 235, 0]), np.uint8)
    for _ in range(rng.integers(5, 40)):
        corner, ink = rng.integers(0, (columns, rows)).tolist(), rng.integers(0, 256, 3).tolist()
        if rng.random() < 0.75:
            text = "".join(map(chr, rng.integers(48, 122, 25)))
            cv2.putText(page, text, corner, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.2, 0.6), ink)
        else:
            cv2.circle(page, corner, int(rng.integers(5, rows // 4)), ink, int(rng.choice([-1, 1])))
    return page


def inset(page: Pixels, picture: Pixels, rng: Generator) -> Pixels:
    """The page with a small copy of the picture on it, as in a device's print-out."""
    rows, columns = (np.array(page.shape[:2]) * rng.uniform(0.2, 0.45)).astype(int).tolist()
    top, left = rng.integers(0, (page.shape[0] - rows, page.shape[1] - columns))
    printed = page.copy()
    printed[top : top + rows, left : left + columns] = np.atleast_3d(resize(picture, rows, columns))
    return printed
