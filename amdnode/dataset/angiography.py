"""The files of an angiogram, its outline and a photograph, to a mask on the photograph."""

from pathlib import Path

import cv2
import numpy as np
from pydicom.misc import is_dicom

from amdnode.dataset.registration import Fit, check_picture, fit_points, fit_vessels
from amdnode.domain.arrays import Floats, Mask, Pixels
from amdnode.domain.images import Refusal
from amdnode.fundus.field import find_field
from amdnode.ingest.header import Unidentifiable, identify
from amdnode.ingest.pixels import decode_single
from amdnode.ingest.segments import read_planes
from amdnode.support.errors import UserError
from amdnode.support.pictures import read_mask, read_picture, write_png
from amdnode.support.spreadsheet import read_table

_POINT_COLUMNS = ("photo_x", "photo_y", "angio_x", "angio_y")
_LEAST_IN_VIEW = 0.5


def carry_outline(photograph: Path, angiogram: Path, outline: Path, points: Path | None, out: Path) -> Fit:
    """A fit that is refused writes nothing, and leaves no earlier mask to be taken for its own."""
    inputs = {path.resolve() for path in (photograph, angiogram, outline)}
    for result in (out / "mask.png", out / "check.png"):
        if result.resolve() in inputs:
            raise UserError(f"{result} would be overwritten. Name another folder for --out.")
        result.unlink(missing_ok=True)
    colour, grey = _image(photograph), cv2.cvtColor(_image(angiogram), cv2.COLOR_RGB2GRAY)
    drawn = _outline(outline, angiogram)
    if drawn.shape != grey.shape or not drawn.any():
        raise UserError(f"{outline} must be of the angiogram's size, with the lesion painted in white on black.")
    fit = fit_points(colour, *_points(points)) if points else fit_vessels(colour, grey)
    carried = fit.carry(drawn * np.uint8(255), colour.shape) * find_field(colour).mask(colour.shape) > 127
    if carried.sum() < _LEAST_IN_VIEW * drawn.sum() * fit.scale**2:
        raise UserError("Most of the outline lies outside the photograph. Use a photograph that shows the lesion.")
    write_png(out / "mask.png", carried * np.uint8(255))
    write_png(out / "check.png", check_picture(colour, grey, carried, fit))
    return fit


def _image(path: Path) -> Pixels:
    if not is_dicom(path):
        return read_picture(path, colour=True)
    try:
        return np.atleast_3d(decode_single(path)) * np.ones(3, np.uint8)
    except Refusal as refusal:
        raise UserError(f"{path}: {refusal.reason}.") from None


def _outline(path: Path, angiogram: Path) -> Mask:
    if not is_dicom(path):
        return read_mask(path)
    try:
        uids = {identify(angiogram).uid} if is_dicom(angiogram) else None
        planes = [plane for plane in read_planes(identify(path), uids) if plane.segment.by_person and plane.mask.any()]
    except (Refusal, Unidentifiable) as problem:
        raise UserError(f"{path}: {problem}.") from None
    if len(planes) != 1:
        raise UserError(f"{path} must hold one segment that a person drew on this angiogram; it holds {len(planes)}.")
    return planes[0].mask


def _points(path: Path) -> tuple[Floats, Floats]:
    pairs = []
    for place, cells in read_table(path, lambda names: {*_POINT_COLUMNS} <= {*names}, ", ".join(_POINT_COLUMNS)):
        try:
            pairs.append(np.asarray_chkfinite([float(cells[name].replace(",", ".")) for name in _POINT_COLUMNS]))
        except KeyError, ValueError:
            raise UserError(f"{place}: give four numbers, in pixels from the top left corner.") from None
    table = np.reshape(pairs, (-1, 4))
    return table[:, :2].copy(), table[:, 2:].copy()
