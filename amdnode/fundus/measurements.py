"""Marks to numbers: the lesion table, each lesion's totals, and drusen by zone."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from amdnode.arrays import Floats, Pixels
from amdnode.fundus.segmentation import Mark, paint
from amdnode.fundus.survey import Survey
from amdnode.lesions import DRUSEN, EXUDATE, PHOTOGRAPH_LESIONS, Finding, Lesion, Spot, Zone

LOADS = (*(lesion.name for lesion in PHOTOGRAPH_LESIONS), "central_exudate")
MACULA_DD = 2
_ETDRS_RINGS_MM = {"centre": (0, 0.5), "inner_ring": (0.5, 1.5), "outer_ring": (1.5, 3)}  # radii
_STAIRCASE_PX = 0.7  # what the corners of pixels take from a circle inside a round outline
_BELIEVABLE_DISC_MM = (1.2, 2.4)


@dataclass(frozen=True)
class Ruler:
    disc_um: float  # this eye's disc diameter
    from_header: bool


def choose_ruler(survey: Survey, usual_disc_um: float) -> Ruler:
    """The header's spacing if it makes the disc a believable size; else the disc itself."""
    least, most = _BELIEVABLE_DISC_MM
    discs_mm = [step * survey.landmarks.disc_diameter_px for step in survey.spacing_mm or ()]
    if discs_mm and all(least <= disc <= most for disc in discs_mm):
        return Ruler(1000 * float(np.sqrt(discs_mm[0] * discs_mm[1])), from_header=True)
    return Ruler(usual_disc_um, from_header=False)


def lesion_load(survey: Survey, marks: list[Mark]) -> dict[str, float]:
    """How much of each lesion there is, as the staging model weighs it. Doubtful and small marks count for less."""
    load = dict.fromkeys(LOADS, 0.0)
    for mark in (mark for mark in marks if mark.lesion in PHOTOGRAPH_LESIONS):
        weight = mark.chance**4 * np.sqrt(mark.mask.sum()) / survey.disc_px * 20
        nearest_dd = _fovea_dd(survey, mark).min()
        if mark.lesion is not DRUSEN or nearest_dd <= MACULA_DD:
            load[mark.lesion.name] += weight
        if mark.lesion is EXUDATE and nearest_dd <= 1:
            load["central_exudate"] += weight
    return {name: float(np.log1p(total)) for name, total in load.items()}


def tabulate(survey: Survey, marks: list[Mark], ruler: Ruler) -> tuple[Spot, ...]:
    """A row for each mark, nearest the fovea first."""
    um_per_px, spots = ruler.disc_um / survey.disc_px, []
    for mark in marks:
        right, below = survey.from_fovea(np.array(mark.centre)) > 0
        nasal = right == (survey.landmarks.disc_centre[0] > survey.landmarks.fovea[0])
        spot = Spot(
            mark.lesion,
            diameter_um=_width_px(mark) * um_per_px,
            area_mm2=int(mark.mask.sum()) * (um_per_px / 1000) ** 2,
            fovea_dd=float(_fovea_dd(survey, mark).min()),
            quadrant=f"{'inferior' if below else 'superior'} {'nasal' if nasal else 'temporal'}",
            centre=survey.field.from_square(mark.centre, survey.side),
        )
        spots.append(spot)
    return tuple(sorted(spots, key=lambda spot: spot.fovea_dd or 0))


def outline(survey: Survey, marks: list[Mark], ruler: Ruler) -> tuple[tuple[Finding, ...], Pixels]:
    """Each lesion's totals, and its outlines on the photograph's own pixels."""
    outlines = np.zeros(survey.shape, np.uint8)
    in_field = outlines[survey.field.box]
    mm2_per_px = (ruler.disc_um / 1000 / survey.landmarks.disc_diameter_px) ** 2
    findings: list[Finding] = []
    by_lesion: dict[Lesion, list[Mark]] = {}
    for mark in marks:
        by_lesion.setdefault(mark.lesion, []).append(mark)
    for lesion, own in by_lesion.items():
        area_px = 0
        for cover, target in _covers(survey, own, in_field):
            restored = (cover > 127) & (target == 0)
            target[restored] = len(findings) + 1
            area_px += int(np.count_nonzero(restored))
        if area_px:
            zones = _zones(survey, own, ruler) if lesion is DRUSEN else ()
            share = 100 * area_px / survey.field.area_px
            findings.append(Finding(lesion, len(own), share, area_mm2=area_px * mm2_per_px, zones=zones))
    return tuple(findings), outlines


def _covers(survey: Survey, marks: list[Mark], in_field: Pixels) -> Iterator[tuple[Pixels, Pixels]]:
    """Around each mark: how far it covers the photograph's pixels, and the same pixels of `in_field`."""
    window = survey.field.window(survey.side)
    scale = np.array([size / (part.stop - part.start) for size, part in zip(in_field.shape, window, strict=True)])
    if scale.min() < 1:  # a small photograph, whose pixels each take in several of the square's
        yield survey.field.unsquare(paint(marks, survey.side).view(np.uint8) * np.uint8(255)), in_field
        return
    for mark in marks:
        corner = np.array([own.start - part.start for own, part in zip(mark.box, window, strict=True)])
        top, left = start = np.clip(corner * scale - 1, 0, np.subtract(in_field.shape, 1)).astype(int)
        bottom, right = ((corner + mark.mask.shape) * scale + 2).clip(start + 1).astype(int)
        target, shift = in_field[top:bottom, left:right], (corner + 0.5) * scale - 0.5 - start
        matrix = np.column_stack([np.diag(scale[::-1]), shift[::-1]])
        yield cv2.warpAffine(mark.mask * np.uint8(255), matrix, target.shape[::-1]), target


def _zones(survey: Survey, marks: list[Mark], ruler: Ruler) -> tuple[Zone, ...]:
    """A lesion is counted in the zone that holds its nearest edge; its area is shared out pixel by pixel."""
    disc_mm = ruler.disc_um / 1000
    mm_per_px = disc_mm / survey.disc_px
    distances_mm = [_fovea_dd(survey, mark) * disc_mm for mark in marks]
    every_pixel, zones = np.concatenate(distances_mm), []
    for name, (inner, outer) in ({"macula": (0, MACULA_DD * disc_mm)} | _ETDRS_RINGS_MM).items():
        widths = [_width_px(mark) for mark, mm in zip(marks, distances_mm, strict=True) if inner <= mm.min() < outer]
        area_px = int(np.count_nonzero((inner <= every_pixel) & (every_pixel < outer)))
        zones.append(Zone(name, len(widths), 1000 * mm_per_px * max(widths, default=0), area_px * mm_per_px**2))
    return tuple(zones)


def _fovea_dd(survey: Survey, mark: Mark) -> Floats:
    return np.linalg.norm(survey.from_fovea(mark.points), axis=1)


def _width_px(mark: Mark) -> float:
    """The widest circle that fits inside, so that a chain of small drusen is no large druse."""
    doubled = np.pad(mark.mask.repeat(2, axis=0).repeat(2, axis=1), 1).astype(np.uint8)
    return float(cv2.distanceTransform(doubled, cv2.DIST_L2, cv2.DIST_MASK_PRECISE).max()) + _STAIRCASE_PX
