"""What a person is shown of an image: its outlines, the ETDRS grid, the key B-scan and the maps."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from amdnode.domain.arrays import Floats, Pixels, Point, resize
from amdnode.domain.evidence import MAP_STEP_MM, Analysis, Maps
from amdnode.domain.images import OctScan, Raster
from amdnode.domain.lesions import FLUIDS
from amdnode.fundus.field import Field
from amdnode.oct.etdrs import RINGS_MM

BSCAN_SHAPE = (384, 768)
LAYER_RGB = (120, 255, 120)
_MAP_SIDE = 384
_SHIFT = 4  # OpenCV draws between pixels in units of 1/16
_SMOOTHING = 5  # in those units


@dataclass(frozen=True)
class MapStyle:
    title: str
    low: int
    high: int
    colours: int
    unit: str = "um"

    def paint(self, values: Floats) -> Pixels:
        share = (np.nan_to_num(values) - self.low) / (self.high - self.low)
        return cv2.applyColorMap(np.clip(255 * share, 0, 255).astype(np.uint8), self.colours)[..., ::-1]


MAPS = {
    "thickness": MapStyle("Thickness", 150, 500, cv2.COLORMAP_VIRIDIS),
    "drusen": MapStyle("RPE elevation", 0, 120, cv2.COLORMAP_INFERNO),
    "atrophy": MapStyle("Atrophy", 0, 100, cv2.COLORMAP_CIVIDIS, "%"),
}


@dataclass(frozen=True)
class Localizer:
    pixels: Pixels
    lines: Floats  # for each B-scan, the x and y of its two ends


def of_photograph(view: Pixels, field: Field, analysis: Analysis) -> dict[str, Pixels]:
    picture, reading = view.copy(), analysis.reading
    scale, origin = len(view) / field.diameter_px, field.to_square((0, 0), len(view))
    if (landmarks := reading.landmarks) and landmarks.fovea_seen and reading.disc_um and not reading.quality_problem:
        px_per_mm = scale * landmarks.disc_diameter_px * 1000 / reading.disc_um
        _draw_grid(picture, field.to_square(landmarks.fovea, len(view)), px_per_mm)
    draw_outlines(picture, analysis, 0, (scale, scale), origin)
    return {"photograph": picture}


def of_scan(scan: OctScan, analysis: Analysis, index: int) -> dict[str, Pixels]:
    """`index` is the key B-scan's."""
    return {"bscan": _bscan(scan.frames[index], analysis, index)}


def of_maps(maps: Maps, raster: Raster, width_mm: float, index: int, localizer: Localizer | None) -> dict[str, Pixels]:
    """Each with the grid, and the line of the key B-scan, which is `width_mm` long."""
    found, (background, matrix) = {}, _placement(raster, width_mm, localizer)
    layers = {"thickness": maps.thickness_um, "drusen": maps.elevations_um}
    if maps.atrophy is not None and np.nan_to_num(maps.atrophy).any():
        layers["atrophy"] = 100 * maps.atrophy
    for name, values in layers.items():
        layer = np.dstack([MAPS[name].paint(values), ~np.isnan(values) * np.uint8(255)])
        placed = cv2.warpAffine(layer, matrix, (_MAP_SIDE, _MAP_SIDE))
        cover = placed[..., 3:] / 255 * (0.75 if localizer else 1)
        picture = (background * (1 - cover) + placed[..., :3] * cover).astype(np.uint8)
        fovea = matrix @ (*(np.array(maps.fovea_mm) / MAP_STEP_MM), 1)
        _draw_grid(picture, tuple(fovea), float(np.sqrt(abs(np.linalg.det(matrix[:, :2])))) / MAP_STEP_MM)
        ends = [(x, raster.across_mm[index] / MAP_STEP_MM, 1) for x in (0, values.shape[1] - 1)]
        cv2.polylines(picture, [_fine(np.array(ends) @ matrix.T)], False, LAYER_RGB, 1, cv2.LINE_AA, _SHIFT)
        found[name] = picture
    return found


def key_bscan(analysis: Analysis) -> int:
    """The one with the most fluid, or else the most of any lesion, or else the one through the fovea."""
    reading = analysis.reading
    fluids = [number for number, found in enumerate(reading.findings, 1) if found.lesion in FLUIDS]
    if reading.findings:
        frames = (np.isin(frame, fluids, kind="sort") if fluids else frame for frame in analysis.outlines)
        return int(np.argmax(list(map(np.count_nonzero, frames))))
    return round(reading.macula.fovea[1]) if reading.macula else len(analysis.outlines) // 2


def _bscan(frame: Pixels, analysis: Analysis, index: int) -> Pixels:
    """Cut to the rows around the retina, with its layers dotted in."""
    rows, columns = frame.shape
    layers = np.full((3, columns), np.nan) if analysis.layers is None else analysis.layers[index]
    top, bottom = 0, rows
    if not np.isnan(layers).any():
        margin = max(0.08 * rows, (0.55 * rows - np.ptp(layers)) / 2)
        top, bottom = max(int(layers.min() - margin), 0), min(int(layers.max() + margin), rows)
    picture = cv2.cvtColor(resize(frame[top:bottom], *BSCAN_SHAPE), cv2.COLOR_GRAY2RGB)
    scale = BSCAN_SHAPE[1] / columns, BSCAN_SHAPE[0] / (bottom - top)
    origin = (scale[0] - 1) / 2, (0.5 - top) * scale[1] - 0.5
    for line in layers[~np.isnan(layers).any(axis=1)]:
        for x in np.linspace(0, columns - 1, 110).astype(int):
            dot = _fine(np.array([x, line[x]]) * scale + origin)
            cv2.circle(picture, dot.tolist(), 1 << _SHIFT, LAYER_RGB, -1, cv2.LINE_AA, _SHIFT)
    draw_outlines(picture, analysis, index, scale, origin)
    if (macula := analysis.reading.macula) and round(macula.fovea[1]) == index:
        _mark_fovea(picture, round(macula.fovea[0] * scale[0] + origin[0]))
    return picture


def _mark_fovea(picture: Pixels, column: int) -> None:
    """With a dark rim, since some scanners fill the top of a tilted scan with white."""
    for colour, thickness in (((0, 0, 0), 5), ((255, 255, 255), 2)):
        cv2.arrowedLine(picture, (column, 10), (column, 36), colour, thickness, cv2.LINE_AA, tipLength=0.35)


def _placement(raster: Raster, width_mm: float, localizer: Localizer | None) -> tuple[Pixels, Floats]:
    """A square background, and the affine map onto it from a map's pixels."""
    extent = np.array([width_mm, raster.across_mm[-1]]) / MAP_STEP_MM
    linear, origin = np.array(raster.axes or np.eye(2)).T, np.zeros(2)
    if localizer:
        (origin, end), (last, _) = localizer.lines[0], localizer.lines[-1]
        linear = np.column_stack([end - origin, last - origin]) / extent
    zoom = _MAP_SIDE / (np.abs(linear) @ extent).max() / (1.3 if localizer else 1)
    shift = _MAP_SIDE / 2 - zoom * (origin + linear @ extent / 2)
    background = np.full((_MAP_SIDE, _MAP_SIDE, 3), 235, np.uint8)
    if localizer:
        shrink = min(zoom, 1)
        small = resize(localizer.pixels, *(round(side * shrink) for side in localizer.pixels.shape[:2]))
        moved = cv2.warpAffine(small, np.column_stack([np.eye(2) * zoom / shrink, shift]), (_MAP_SIDE, _MAP_SIDE))
        background = np.atleast_3d(moved) * np.ones(3, np.uint8)
    return background, np.column_stack([zoom * linear, zoom * origin + shift])


def draw_outlines(picture: Pixels, analysis: Analysis, frame: int, scale: Point, origin: Point) -> None:
    """Traced at full size, so that the smallest lesion stays in sight. A dark rim sets each off from any ground."""
    for number, finding in enumerate(analysis.reading.findings, 1):
        mask = cv2.compare(analysis.outlines[frame], number, cv2.CMP_EQ)
        traced = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        contours = [cv2.approxPolyDP(_fine(one * scale + origin), _SMOOTHING, closed=True) for one in traced]
        for colour, width in (((0, 0, 0), 3), (finding.lesion.rgb, 2)):
            cv2.polylines(picture, contours, True, colour, width, cv2.LINE_AA, _SHIFT)


def _draw_grid(picture: Pixels, centre: Sequence[float], px_per_mm: float) -> None:
    drawn, white = picture.copy(), (255, 255, 255)
    radii = [outer * px_per_mm for _, outer in RINGS_MM.values()]
    for radius in radii:
        cv2.circle(
            drawn, _fine(np.array(centre)).tolist(), round(radius * (1 << _SHIFT)), white, 1, cv2.LINE_AA, _SHIFT
        )
    diagonals = np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)]) / np.sqrt(2)
    spokes = [_fine(np.outer((radii[0], radii[-1]), diagonal) + centre) for diagonal in diagonals]
    cv2.polylines(drawn, spokes, False, white, 1, cv2.LINE_AA, _SHIFT)
    cv2.addWeighted(picture, 0.3, drawn, 0.7, 0, picture)


def _fine(points: Floats) -> NDArray[np.int32]:
    return np.rint(np.clip(points, -1e6, 1e6) * (1 << _SHIFT)).astype(np.int32)
