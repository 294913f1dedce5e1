"""Lesion candidates to numbers: the lesion table, each lesion's totals, and drusen by zone."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from amdnode.domain.arrays import Floats, Pixels
from amdnode.domain.lesions import DRUSEN, EXUDATE, MACULA_DD, PHOTOGRAPH_LESIONS, Finding, Lesion, Spot, Zone
from amdnode.fundus.detection import Detection
from amdnode.fundus.segmentation import Candidate, paint

LOADS = (*(lesion.name for lesion in PHOTOGRAPH_LESIONS), "central_exudate")

_ETDRS_RINGS_MM = {"centre": (0, 0.5), "inner_ring": (0.5, 1.5), "outer_ring": (1.5, 3)}  # radii
_STAIRCASE_PX = 0.7  # what the corners of pixels take from a circle inside a round outline
_BELIEVABLE_DISC_MM = (1.2, 2.4)


@dataclass(frozen=True)
class Ruler:
    disc_um: float  # this eye's disc diameter
    from_header: bool


def choose_ruler(detection: Detection, usual_disc_um: float) -> Ruler:
    """The header's spacing if it makes the disc a believable size; else the disc itself."""
    least, most = _BELIEVABLE_DISC_MM
    discs_mm = [step * detection.landmarks.disc_diameter_px for step in detection.spacing_mm or ()]
    if discs_mm and all(least <= disc <= most for disc in discs_mm):
        return Ruler(1000 * float(np.sqrt(discs_mm[0] * discs_mm[1])), from_header=True)
    return Ruler(usual_disc_um, from_header=False)


def lesion_load(detection: Detection, candidates: list[Candidate]) -> dict[str, float]:
    """How much of each lesion there is, as the staging model weighs it. Faint and small ones count less."""
    load = dict.fromkeys(LOADS, 0.0)
    for candidate in (candidate for candidate in candidates if candidate.lesion in PHOTOGRAPH_LESIONS):
        weight = candidate.probability**4 * np.sqrt(candidate.mask.sum()) / detection.disc_px * 20
        nearest_dd = _fovea_dd(detection, candidate).min()
        if candidate.lesion is not DRUSEN or nearest_dd <= MACULA_DD:
            load[candidate.lesion.name] += weight
        if candidate.lesion is EXUDATE and nearest_dd <= 1:
            load["central_exudate"] += weight
    return {name: float(np.log1p(total)) for name, total in load.items()}


def tabulate(detection: Detection, candidates: list[Candidate], ruler: Ruler) -> tuple[Spot, ...]:
    """A row for each candidate, nearest the fovea first."""
    um_per_px, spots = ruler.disc_um / detection.disc_px, []
    for candidate in candidates:
        right, below = detection.from_fovea(np.array(candidate.centre)) > 0
        nasal = right == (detection.landmarks.disc_centre[0] > detection.landmarks.fovea[0])
        spot = Spot(
            candidate.lesion,
            diameter_um=_width_px(candidate) * um_per_px,
            area_mm2=int(candidate.mask.sum()) * (um_per_px / 1000) ** 2,
            fovea_dd=float(_fovea_dd(detection, candidate).min()),
            quadrant=f"{'inferior' if below else 'superior'} {'nasal' if nasal else 'temporal'}",
            centre=detection.field.from_square(candidate.centre, detection.side),
            probability=candidate.probability,
        )
        spots.append(spot)
    return tuple(sorted(spots, key=lambda spot: spot.fovea_dd or 0))


def outline(detection: Detection, candidates: list[Candidate], ruler: Ruler) -> tuple[tuple[Finding, ...], Pixels]:
    """Each lesion's totals, and its outlines on the photograph's own pixels."""
    outlines = np.zeros(detection.shape, np.uint8)
    in_field = outlines[detection.field.box]
    mm2_per_px = (ruler.disc_um / 1000 / detection.landmarks.disc_diameter_px) ** 2
    findings: list[Finding] = []
    by_lesion: dict[Lesion, list[Candidate]] = {}
    for candidate in candidates:
        by_lesion.setdefault(candidate.lesion, []).append(candidate)
    for lesion, own in by_lesion.items():
        area_px = 0
        for cover, target in _covers(detection, own, in_field):
            restored = (cover > 127) & (target == 0)
            target[restored] = len(findings) + 1
            area_px += int(np.count_nonzero(restored))
        if area_px:
            zones = _zones(detection, own, ruler) if lesion is DRUSEN else ()
            share = 100 * area_px / detection.field.area_px
            findings.append(Finding(lesion, len(own), share, area_mm2=area_px * mm2_per_px, zones=zones))
    return tuple(findings), outlines


def _covers(detection: Detection, candidates: list[Candidate], in_field: Pixels) -> Iterator[tuple[Pixels, Pixels]]:
    """Around each candidate: how far it covers the photograph's pixels, and the same pixels of `in_field`."""
    window = detection.field.window(detection.side)
    scale = np.array([size / (part.stop - part.start) for size, part in zip(in_field.shape, window, strict=True)])
    if scale.min() < 1:  # a small photograph, whose pixels each take in several of the square's
        yield detection.field.unsquare(paint(candidates, detection.side).view(np.uint8) * np.uint8(255)), in_field
        return
    for candidate in candidates:
        corner = np.array([own.start - part.start for own, part in zip(candidate.box, window, strict=True)])
        top, left = start = np.clip(corner * scale - 1, 0, np.subtract(in_field.shape, 1)).astype(int)
        bottom, right = ((corner + candidate.mask.shape) * scale + 2).clip(start + 1).astype(int)
        target, shift = in_field[top:bottom, left:right], (corner + 0.5) * scale - 0.5 - start
        matrix = np.column_stack([np.diag(scale[::-1]), shift[::-1]])
        yield cv2.warpAffine(candidate.mask * np.uint8(255), matrix, target.shape[::-1]), target


def _zones(detection: Detection, candidates: list[Candidate], ruler: Ruler) -> tuple[Zone, ...]:
    """A lesion is counted in the zone that holds its nearest edge; its area is shared out pixel by pixel."""
    disc_mm = ruler.disc_um / 1000
    mm_per_px = disc_mm / detection.disc_px
    distances_mm = [_fovea_dd(detection, candidate) * disc_mm for candidate in candidates]
    every_pixel, zones = np.concatenate(distances_mm), []
    for name, (inner, outer) in ({"macula": (0, MACULA_DD * disc_mm)} | _ETDRS_RINGS_MM).items():
        widths = [
            _width_px(candidate)
            for candidate, mm in zip(candidates, distances_mm, strict=True)
            if inner <= mm.min() < outer
        ]
        area_px = int(np.count_nonzero((inner <= every_pixel) & (every_pixel < outer)))
        zones.append(Zone(name, len(widths), 1000 * mm_per_px * max(widths, default=0), area_px * mm_per_px**2))
    return tuple(zones)


def _fovea_dd(detection: Detection, candidate: Candidate) -> Floats:
    return np.linalg.norm(detection.from_fovea(candidate.points), axis=1)


def _width_px(candidate: Candidate) -> float:
    """The widest circle that fits inside, so that a chain of small drusen is no large druse."""
    doubled = np.pad(candidate.mask.repeat(2, axis=0).repeat(2, axis=1), 1).astype(np.uint8)
    return float(cv2.distanceTransform(doubled, cv2.DIST_L2, cv2.DIST_MASK_PRECISE).max()) + _STAIRCASE_PX
