"""Tells the viewer how to lay an image out, and what to draw on it besides outlines."""

from typing import Any

import numpy as np

from amdnode.domain.referral import Referral
from amdnode.domain.results import EyeResult, ImageResult
from amdnode.grading.files import MAIN_SCALES
from amdnode.grading.protocol import Protocol
from amdnode.web.viewer import Stack

_BSCAN_ASPECT = 3 / 2  # depth is stretched, as on every scanner's own screen


def describe_image(
    eye: EyeResult, image: ImageResult, stack: Stack, protocol: Protocol, *, blind: bool
) -> dict[str, Any]:
    """Places are in the image's own pixels. A blind grader is told nothing that a disease model found."""
    rows, columns = stack.shape
    is_scan = image.kind == "OCT"
    segments = [
        {"number": number, "label": label, "colour": "#{:02x}{:02x}{:02x}".format(*rgb)}
        for number, (label, rgb) in stack.legend.items()
    ]
    key = len(stack.frames) // 2 if blind or image.key_bscan is None else image.key_bscan
    return {
        "columns": columns,
        "rows": rows,
        "stretch": columns / rows / _BSCAN_ASPECT if is_scan else 1,
        "frames": stack.names,
        "start": min(key, len(stack.frames) - 1),
        "blind": blind,
        "segments": [] if blind else segments,
        "fovea": image.fovea,
        "grid": (grid := None if is_scan else _grid(image, stack, protocol)),
        "decisive": [] if blind or is_scan else _decisive(eye, image, grid["px_per_mm"] if grid else 0),
        "map": _map(eye, image, stack, blind=blind),
    }


def _grid(image: ImageResult, stack: Stack, protocol: Protocol) -> dict[str, float] | None:
    if not image.disc:
        return None
    px_per_mm = 1000 * image.disc.diameter_px / protocol.disc_diameter_um
    if image.sizes_estimated_from == "pixel_spacing" and stack.spacing_mm:
        px_per_mm = 1 / stack.spacing_mm[1]
    return {"px_per_mm": px_per_mm, "disc_px": image.disc.diameter_px}


def _decisive(eye: EyeResult, image: ImageResult, px_per_mm: float) -> list[dict[str, Any]]:
    """The lesions that fired a rule, nearest to the fovea first. Of several rules, those that refer most urgently."""
    place = 1 + next(index for index, one in enumerate(eye.images) if one is image)
    fired = [
        (Referral.named(scale.referral), name in MAIN_SCALES, scale.rule)
        for name, scale in eye.scales.items()
        if scale.rule and scale.rule.image == place and scale.rule.lesions
    ]
    highest = max((one[:2] for one in fired), default=None)
    rules = {number: one[2].name for one in fired if one[:2] == highest for number in one[2].lesions}
    return [
        {"centre": one.centre, "radius": one.diameter_um * px_per_mm / 2000, "rule": rules[one.number]}
        for one in sorted(image.lesions or [], key=lambda one: one.fovea_dd or 0)
        if one.number in rules and one.centre
    ]


def _map(eye: EyeResult, image: ImageResult, stack: Stack, *, blind: bool) -> dict[str, Any] | None:
    """Lengths are in millimetres, along the B-scans and across them."""
    if not stack.raster or not stack.spacing_mm or len(stack.frames) < 2:
        return None
    places, fovea = stack.raster.across_mm, None
    if image.fovea and image.fovea.column is not None and image.fovea.bscan is not None:
        across = float(np.interp(image.fovea.bscan, range(len(places)), places))
        fovea = ((image.fovea.column + 0.5) * stack.spacing_mm[1], across)
    return {
        "width": stack.spacing_mm[1] * stack.shape[1],
        "places": places,
        "axes": stack.raster.axes or ((1, 0), (0, 1)),
        "fovea": fovea,
        "nasal": 1 if eye.laterality == "R" else -1,  # the side of a photograph on which the disc lies
        "thickness": {} if blind else {name: round(one.thickness_um) for name, one in (image.etdrs or {}).items()},
    }
