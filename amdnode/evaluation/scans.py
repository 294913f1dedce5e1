"""Scores one volume or single B-scan against its labels."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from amdnode.dataset import references
from amdnode.dataset.tables import ScanRow
from amdnode.domain.arrays import Floats
from amdnode.domain.evidence import Analysis
from amdnode.domain.images import Bearing, Declined, Kind, OctScan, Raster, Refusal
from amdnode.domain.lesions import DETACHMENT, DRUSEN
from amdnode.domain.referral import Referral
from amdnode.evaluation.observations import (
    Observation,
    Seen,
    counted,
    drawn,
    graded_eye,
    outcomes,
    outline_metrics,
    overlaps,
    probability,
)
from amdnode.grading.eyes import Eye
from amdnode.grading.protocol import Protocol
from amdnode.nets.engine import Models
from amdnode.oct.analysis import analyse_scan
from amdnode.oct.layers import LAYERS
from amdnode.support.errors import UserError
from amdnode.support.pictures import read_picture

CLASSES = ("normal", "drusen", "wet")
_BY_GRAVITY = ("no_dme", "normal", "drusen", "dme", "wet")


def see_scan(rows: list[ScanRow], models: Models, protocol: Protocol) -> Seen:
    frames = [read_picture(row.image, colour=False) for row in rows]
    if len({frame.shape for frame in frames}) > 1:
        raise UserError(f"The B-scans of volume {rows[0].volume} differ in size. Give each size its own volume.")
    analysis, declined = None, []
    places = [row.across_mm for row in rows if row.across_mm is not None]
    raster = Raster(tuple(place - places[0] for place in places)) if len(places) == len(rows) > 1 else None
    try:
        analysis = analyse_scan(
            OctScan(frames, rows[0].eye, rows[0].spacing_mm, raster), models, protocol.disc_diameter_um
        )
    except Refusal as refusal:
        declined.append(Declined("", refusal.reason, Bearing.COMPANION, Kind.OCT, rows[0].eye))
    eye = graded_eye([analysis] if analysis else [], declined, protocol, rows[0].age)

    outlined, errors = defaultdict(list), defaultdict(list)
    for index, row in enumerate(rows):
        for name, counts in overlaps(row, frames[0].shape, analysis, index):
            outlined[name].append(counts)
        for name, parts in _layer_errors(row, analysis, index):
            errors[name].append(parts)
    observed: list[Observation] = [(name, np.array(parts).sum(axis=0)) for name, parts in errors.items()]
    for name, own in outlined.items():
        observed += outline_metrics(name, np.sum(own, axis=0).tolist(), "percent", 100 / len(own) / frames[0].size)
    observed += [*_thickness(rows, analysis), *_drusen(rows, frames[0].shape, analysis)]
    diagnosis = max((row.diagnosis for row in rows if row.diagnosis), key=_BY_GRAVITY.index, default=None)
    observed += _diagnosis(diagnosis, eye, outlined=any(true for own in outlined.values() for *_, true in own))
    return Seen(eye, dict.fromkeys(rows, analysis) if analysis else {}, observed)


def _expert_layer(row: ScanRow, name: str, columns: int) -> Floats | None:
    """Layers that a model drew are never scored against."""
    line = references.layer(row, name) if row.layers_by == "expert" else None
    if line is not None and line.shape != (columns,):
        raise UserError(f"The layers of {row.image} are not of the image's width.")
    return line


def _layer_errors(row: ScanRow, analysis: Analysis | None, frame: int) -> Iterator[Observation]:
    """Over the B-scans that were read; the others are counted."""
    if not analysis or analysis.layers is None:
        return
    yield "bscans_left_out", (np.isnan(analysis.layers[frame]).all(), 1)
    for name, found in zip(LAYERS, analysis.layers[frame], strict=True):
        if (true := _expert_layer(row, name, len(found))) is not None:
            error = np.abs(found - true)
            yield f"{name}_error_px", (np.nansum(error), np.isfinite(error).sum())


def _thickness(rows: list[ScanRow], analysis: Analysis | None) -> Iterator[Observation]:
    """From the ILM to Bruch's membrane, wherever both amdnode and the expert traced the two."""
    pairs = []
    for row, found in zip(rows, () if not analysis or analysis.layers is None else analysis.layers, strict=False):
        ilm, bm = (_expert_layer(row, name, found.shape[1]) for name in ("ilm", "bm"))
        if ilm is not None and bm is not None:
            both = np.column_stack([found[2] - found[0], bm - ilm])
            pairs += both[np.isfinite(both).all(axis=1)].tolist()
    if pairs:
        yield "retina_thickness_px", np.mean(pairs, axis=0)


def _drusen(rows: list[ScanRow], shape: tuple[int, ...], analysis: Analysis | None) -> Iterator[Observation]:
    """Layers do not tell drusen from detachments, so the two count together."""
    rpe, bm = ([_expert_layer(row, name, shape[1]) for row in rows] for name in ("rpe", "bm"))
    if all(line is not None for line in rpe + bm) and not any(4 in row.mask_values for row in rows):
        true = references.drusen_from_layers(np.array(rpe), np.array(bm), shape[0])
        marked = drawn(analysis, (DRUSEN.name, DETACHMENT.name), slice(None)) & ~np.isnan(np.array(bm))[:, None]
        _, ours, theirs = counts = counted(marked, true)
        yield from outline_metrics("drusen", counts, "percent", 100 / true.size)
        yield "drusen_volume_error", (abs(ours - theirs), theirs)


def _diagnosis(diagnosis: str | None, eye: Eye, *, outlined: bool) -> Iterator[Observation]:
    """An eye that was abstained on is in no class, so it counts against the weighted sensitivity."""
    amd = eye.verdicts["amd"]
    called = None if not amd.grade else "wet" if eye.neovascular else "drusen" if amd.supported else "normal"
    if diagnosis in CLASSES:
        yield "amd_auc", (probability(eye, "amd"), diagnosis != "normal")
        yield "class_weighted_sensitivity", (called == diagnosis, 1)
        yield "class_weighted_specificity", [(diagnosis == name, called == name) for name in CLASSES]
    if diagnosis in CLASSES and called:
        yield "class_kappa", (CLASSES.index(called), CLASSES.index(diagnosis))
    if diagnosis in ("normal", "no_dme", "dme"):
        yield "oedema_auc", (probability(eye, "oedema"), diagnosis == "dme")
    if diagnosis in ("normal", "wet"):
        yield "wet_amd_auc", (probability(eye, "neovascular"), diagnosis == "wet")
        yield (
            f"wet_amd_{'sensitivity' if diagnosis == 'wet' else 'specificity'}",
            (eye.neovascular == (diagnosis == "wet"), 1),
        )
    if diagnosis == "dme":
        yield "oedema_referred", (eye.referral > Referral.NONE, 1)
        yield "oedema_called_wet_amd", (eye.neovascular, 1)
    sick = diagnosis in ("drusen", "wet", "dme")
    yield from outcomes(eye, healthy=diagnosis == "normal" and not outlined, sick=sick, grave=diagnosis == "wet")
