"""The reference outlines that a labelled row gives, on the image's own pixels."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from amdnode.dataset.tables import PhotoRow, Row, ScanRow, SiteLesion
from amdnode.domain.arrays import Floats, Mask, between
from amdnode.domain.lesions import (
    DETACHMENT,
    DRUSEN,
    FLUIDS,
    LESIONS,
    Lesion,
    touching,
)
from amdnode.oct.elevations import EN_FACE
from amdnode.oct.standardise import SEGMENT_SHAPE
from amdnode.support.pictures import read_picture

PHOTO_VALUES = {
    one: one.photo_value for one in sorted(LESIONS, key=lambda one: one.photo_value or 0) if one.photo_value
}
DISC_VALUE, EITHER_FLUID_VALUE = 5, 5  # on a photograph; on a B-scan


def _outlined_together(*lesions: Lesion, either: int | None = None) -> tuple[tuple[Lesion, ...], tuple[int, ...]]:
    return lesions, tuple(sorted(filter(None, [*(lesion.scan_value for lesion in lesions), either])))


# What a B-scan's mask can outline. `fluid` and `elevation` do not tell their two kinds apart.
SCAN_VALUES = {lesion.name: _outlined_together(lesion) for lesion in LESIONS if lesion.scan_value} | {
    "fluid": _outlined_together(*FLUIDS, either=EITHER_FLUID_VALUE),
    "elevation": _outlined_together(DRUSEN, DETACHMENT),
}


def drusen_from_layers(rpe: Floats, bm: Floats, rows: int) -> Mask:
    """A volume's drusen as eyepy defines them, with its minimum height of two pixels.

    The RPE rests at its commonest whole-pixel height above Bruch's membrane, refined over the heights next to that.
    """
    offset = rpe - bm
    known = offset[~np.isnan(offset)]
    values, counts = np.unique(np.floor(known), return_counts=True)
    commonest = values[counts.argmax()]
    resting = bm + known[(known >= commonest - 1) & (known <= commonest + 2)].mean()
    top, bottom = np.rint(rpe + 1), np.rint(resting)
    kept = touching(bottom > top, bottom - top >= 2, EN_FACE)
    return np.stack([between(*edges, rows) for edges in zip(top, bottom, strict=True)]) & kept[:, None]


def layer(row: ScanRow, name: str) -> Floats | None:
    if row.layers:
        with np.load(row.layers) as marked:
            if name in marked:
                return marked[name].astype(np.float32)
    return None


def outlines(row: Row, site: Sequence[SiteLesion] = ()) -> dict[str, tuple[tuple[str, ...], Mask]]:
    """By a name for the figure: the names of the lesions that the row's mask outlines together, and where."""
    if not row.mask:
        return {}
    mask = read_picture(row.mask, colour=False)
    kinds = {name: (tuple(one.name for one in lesions), own) for name, (lesions, own) in SCAN_VALUES.items()}
    if isinstance(row, PhotoRow):
        values = {lesion.name: value for lesion, value in PHOTO_VALUES.items()} | {one.name: one.value for one in site}
        kinds = {name: ((name,), (value,)) for name, value in values.items()}
    return {
        name: (lesions, np.isin(mask, own)) for name, (lesions, own) in kinds.items() if {*own} & {*row.mask_values}
    }


def boxed_columns(row: ScanRow, kind: str, columns: int) -> Mask:
    marked = np.zeros(columns, bool)
    for box in row.boxes:
        marked[max(box.left, 0) : box.right + 1] |= box.kind == kind
    return marked


def checked_pools(row: ScanRow, shape: tuple[int, ...]) -> Mask:
    """Model-labelled: the proposed pools on a public scan that were judged intraretinal, subretinal, or no fluid."""
    pools = np.zeros((3, *shape), np.uint8)
    scale = np.divide(shape, SEGMENT_SHAPE)[::-1]
    for kind, *corners in _checked_outlines().get(_name(row), ()):
        outline = np.rint((np.reshape(corners, (-1, 2)) + 0.5) * scale - 0.5).astype(np.int32)
        cv2.fillPoly(pools["isn".index(kind)], [outline], 1)
    return pools > 0


def checked_kinds(row: ScanRow) -> set[str]:
    return {kind for kind, *_ in _checked_outlines().get(_name(row), ())}


def was_checked(row: ScanRow) -> bool:
    return _name(row) in _checked_outlines()


def _name(row: ScanRow) -> str:
    return f"{row.dataset}/{row.image.stem}"


@cache
def _checked_outlines() -> dict[str, list[list[Any]]]:
    """By scan, each pool's kind (i, s or n), then its corners as x, y on the standardised scan."""
    return json.loads(Path(__file__).with_name("pools.json").read_bytes())


def marked_columns(row: Row) -> Mask | slice:
    """Where an expert marked only part of a B-scan, the rest says nothing."""
    bm = layer(row, "bm") if isinstance(row, ScanRow) and row.layers_by == "expert" else None
    return slice(None) if bm is None else ~np.isnan(bm)
