"""Keeps patients out of a labelled folder: pseudonyms for their numbers, and blanks for text in the pixels."""

import hashlib
import hmac
import secrets
from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage

from amdnode.domain.arrays import Pixels, between, resize
from amdnode.domain.evidence import Call
from amdnode.domain.images import OctScan, Refusal
from amdnode.fundus.field import find_field
from amdnode.fundus.quality import refuse_other_pictures
from amdnode.nets.engine import Models
from amdnode.oct.grid import grid_of
from amdnode.oct.layers import trace
from amdnode.oct.staging import lesion_load, stage_view
from amdnode.oct.standardise import standardise
from amdnode.support.errors import UserError

OLDEST_YEARS = 90  # few people are older, so a higher age would single them out
_KEY_BYTES = 32
_RETINA_MARGIN_PX = (12, 25)  # above the ILM and below Bruch's membrane, on a standardised B-scan
_GAP_COLUMNS = 15  # a vessel's shadow hides the layers
_INK_SHARE, _INK_SHARE_IN_CHOROID = 0.45, 0.85  # of the way from the background to the brightest pixel
_CHOROID_PX = 130


class Pseudonyms:
    """The same key gives the same pseudonyms. Without it, trying every patient number reveals nothing."""

    def __init__(self, key_file: Path) -> None:
        if not key_file.exists():
            key_file.parent.mkdir(parents=True, exist_ok=True)
            key_file.touch(0o600, exist_ok=False)
            key_file.write_text(secrets.token_hex(_KEY_BYTES))
        self._key = key_file.read_bytes().strip()
        if len(self._key) < _KEY_BYTES:
            raise UserError(f"{key_file} is too short for a key. Name a file that does not exist yet, and one is made.")

    def of(self, kind: str, value: str) -> str:
        """It starts with a letter, so that no spreadsheet takes it for a number."""
        return kind[0] + hmac.new(self._key, f"{kind}/{value}".encode(), hashlib.sha256).hexdigest()[:15]


def blank_photograph(pixels: Pixels, models: Models) -> Pixels:
    """All outside the field of view is black. A print-out, which has text all over, is refused."""
    field = find_field(pixels)
    refuse_other_pictures(
        models["fundus-quality"].scores(field.view(field.crop(pixels), models["fundus-quality"].input_size[0]))
    )
    return cv2.copyTo(pixels, field.mask(pixels.shape))


def blank_bscan(frame: Pixels, scan: OctScan, models: Models) -> Pixels:
    """Whatever is bright outside the retina takes the background's grey."""
    standard = standardise(frame, grid_of(scan).shape)
    found = trace(standard, models["oct-segment"].maps)
    view = stage_view(standard, found, models["oct-stage"].input_size)
    if models["oct-stage"].scores(view, lesion_load(found))["not_oct"].call is Call.PRESENT:
        raise Refusal("the pixels show neither a colour fundus photograph nor a B-scan")
    above, below = _RETINA_MARGIN_PX
    imaged = ndimage.maximum_filter1d(found.seen.any(axis=0), _GAP_COLUMNS)
    retina = between(found.lines[0] - above, found.lines[2] + below, len(standard)) & imaged
    outside = resize((~retina).astype(np.uint8) * 255, *frame.shape) > 127
    if not outside.any():
        return frame
    ground = np.median(frame[outside])
    choroid = between(found.lines[2], found.lines[2] + _CHOROID_PX, len(standard)) & imaged
    share = resize(np.where(choroid, _INK_SHARE_IN_CHOROID, _INK_SHARE).astype(np.float32), *frame.shape)
    ink = outside & (frame > ground + share * (frame.max() - ground))
    # Far wider than a stroke, so that the blank does not keep the letters' shapes.
    reach = max(frame.shape) // 60 * 2 + 1
    covered = cv2.dilate(ink.view(np.uint8), np.ones((reach, reach), np.uint8)) > 0
    return np.where(covered & outside, np.uint8(ground), frame)
