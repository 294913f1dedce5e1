"""Scores one volume or single B-scan against its labels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from amdnode.dataset import references
from amdnode.dataset.tables import ScanRow
from amdnode.domain.arrays import Floats, Mask
from amdnode.domain.evidence import Analysis
from amdnode.domain.lesions import DETACHMENT, DRUSEN
from amdnode.domain.referral import Referral
from amdnode.evaluation.observations import Observation, counted, dice_parts, drawn, outline_metrics, outline_pairs
from amdnode.evaluation.predictions import Prediction
from amdnode.evaluation.truth import Condition, Truth, of_scan
from amdnode.oct.layers import LAYERS
from amdnode.support.errors import UserError

CLASSES = ("normal", "drusen", "wet")
_WIDE_POOL_MM, _FOUND_SHARE = 0.2, 0.25
_ELEVATIONS = (DRUSEN.name, DETACHMENT.name)
_BOXED_SIGNS = ("atrophy", "reticular_pseudodrusen", "hyperreflective_foci")  # each is named as its kind of box
_FINDINGS_OF_SIGN = {
    "epiretinal_membrane": {"epiretinal_membrane"},
    "hole_or_traction": {"macular_hole", "lamellar_hole", "vitreomacular_traction"},
}


def observe(
    rows: Sequence[ScanRow], prediction: Prediction, analysis: Analysis | None
) -> tuple[Truth, list[Observation]]:
    """One scan's truth, and all that is observed of it besides its grades and referral. The rows are its frames."""
    outlined, pixels = defaultdict(list), 0
    sums: dict[str, list[ArrayLike]] = defaultdict(list)
    for frame, row in enumerate(rows):
        for name, marked, true in outline_pairs(row, analysis, frame):
            outlined[name].append(counted(marked, true))
            if name.endswith("fluid") and row.column_mm:
                sums[f"{name}_pools_found"].append(_pools_found(marked, true, row.column_mm))
        for name, parts in (*_layer_errors(row, analysis, frame), *_boxes(row, analysis, frame)):
            sums[name].append(parts)
    observed: list[Observation] = [(name, np.array(parts).sum(axis=0)) for name, parts in sums.items()]
    if analysis:
        pixels = analysis.outlines[0].size
        observed += [*_thickness(rows, analysis), *_drusen(rows, analysis)]
    for name, counts in outlined.items():
        percent_per_px = 100 / len(counts) / pixels if pixels else None
        observed += outline_metrics(name, np.sum(counts, axis=0).tolist(), "percent", percent_per_px)
    truth = of_scan(rows, outlined=any(true for counts in outlined.values() for *_, true in counts))
    if truth.diagnosis in ("wet", "dme") and rows[0].spacing_mm:
        macula = analysis and analysis.reading.macula
        observed.append(("wet_or_oedema_given_thickness", (bool(macula and macula.centre_point_um), 1)))
    if boxed := {box.kind for row in rows for box in row.boxes}:
        observed += [_auc(sign, prediction, sign in boxed) for sign in _BOXED_SIGNS if _assesses(prediction, sign)]
    return truth, observed


def grades(truth: Truth, prediction: Prediction) -> Iterator[Observation]:
    """Of an eye or of a visit. One that was abstained on is in no class, so it lowers the weighted sensitivity."""
    diagnosis, called = truth.diagnosis, _called(prediction)
    if diagnosis in CLASSES:
        yield _auc("amd", prediction, diagnosis != "normal")
        yield "class_weighted_sensitivity", (called == diagnosis, 1)
        yield "class_weighted_specificity", [(diagnosis == name, called == name) for name in CLASSES]
    if diagnosis in CLASSES and called:
        yield "class_kappa", (CLASSES.index(called), CLASSES.index(diagnosis))
    if diagnosis in ("normal", "no_dme", "dme"):
        yield _auc("oedema", prediction, diagnosis == "dme")
    if diagnosis in ("normal", "wet"):
        wet = diagnosis == "wet"
        yield "wet_amd_auc", (prediction.probability("neovascular"), wet)
        yield f"wet_amd_{'sensitivity' if wet else 'specificity'}", (prediction.neovascular == wet, 1)
    if diagnosis == "drusen":
        yield "drusen_called_wet_amd", (prediction.neovascular, 1)
        yield "drusen_graded_no_amd", ("amd" in prediction.ruled_out, 1)
    if diagnosis == "dme":
        yield "oedema_referred", (prediction.referral > Referral.NONE, 1)
        yield "oedema_called_wet_amd", (prediction.neovascular, 1)
    if Condition.OTHER in truth.conditions and diagnosis not in ("drusen", "wet"):
        yield "other_called_amd", (prediction.neovascular or prediction.diagnoses("amd"), 1)
    for sign, findings in _FINDINGS_OF_SIGN.items():
        has_it = bool(findings & truth.abnormalities)
        if _assesses(prediction, sign) and (has_it or Condition.HEALTHY in truth.conditions):
            yield _auc(sign, prediction, has_it)


def _called(prediction: Prediction) -> str | None:
    if not prediction.grades.get("amd"):
        return None
    if prediction.neovascular:
        return "wet"
    return "drusen" if prediction.diagnoses("amd") else "normal"


def _assesses(prediction: Prediction, sign: str) -> bool:
    """Not every bundle has every sign."""
    return sign in prediction.scores


def _auc(sign: str, prediction: Prediction, present: bool) -> Observation:
    return f"{sign}_auc", (prediction.probability(sign), present)


def _pools_found(marked: Mask, true: Mask, column_mm: float) -> tuple[int, int]:
    """How many of the reference's wide pools are outlined in good part, and how many there are."""
    numbers, _ = ndimage.label(true, np.ones((3, 3)))
    covered = [
        marked[box][numbers[box] == number].mean()
        for number, box in enumerate(ndimage.find_objects(numbers), 1)
        if (box[1].stop - box[1].start) * column_mm > _WIDE_POOL_MM
    ]
    return sum(share >= _FOUND_SHARE for share in covered), len(covered)


def _boxes(row: ScanRow, analysis: Analysis | None, frame: int) -> Iterator[Observation]:
    """Boxes are no outlines, so they test only whether a druse is found, and which columns atrophy spans."""
    for box in row.boxes:
        if box.kind == "soft_drusen":
            inside = drawn(analysis, _ELEVATIONS, frame)[box.top : box.bottom + 1, box.left : box.right + 1]
            yield "soft_drusen_boxes_outlined", (bool(inside.any()), 1)
    if row.boxes:
        marked = set(np.flatnonzero(drawn(analysis, ("atrophy",), frame).any(axis=0)).tolist())
        true = {column for box in row.boxes if box.kind == "atrophy" for column in range(box.left, box.right + 1)}
        yield "atrophy_columns_dice", dice_parts(len(marked & true), len(marked), len(true))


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


def _thickness(rows: Sequence[ScanRow], analysis: Analysis) -> Iterator[Observation]:
    """From the ILM to Bruch's membrane, wherever both amdnode and the expert traced the two."""
    if analysis.layers is None:
        return
    pairs = [np.empty((0, 2))]
    for row, found in zip(rows, analysis.layers, strict=True):
        ilm, bm = (_expert_layer(row, name, found.shape[1]) for name in ("ilm", "bm"))
        if ilm is not None and bm is not None:
            both = np.column_stack([found[LAYERS.index("bm")] - found[LAYERS.index("ilm")], bm - ilm])
            pairs.append(both[np.isfinite(both).all(axis=1)])
    if len(columns := np.concatenate(pairs)):
        yield "retina_thickness_px", columns.mean(axis=0)


def _drusen(rows: Sequence[ScanRow], analysis: Analysis) -> Iterator[Observation]:
    """Layers do not tell drusen from detachments, so the two count together."""
    _, height, width = analysis.outlines.shape
    rpe, bm = ([_expert_layer(row, name, width) for row in rows] for name in ("rpe", "bm"))
    if all(line is not None for line in rpe + bm) and not any(4 in row.mask_values for row in rows):
        true = references.drusen_from_layers(np.array(rpe), np.array(bm), height)
        marked = drawn(analysis, _ELEVATIONS, slice(None)) & ~np.isnan(np.array(bm))[:, None]
        _, ours, theirs = counts = counted(marked, true)
        yield from outline_metrics("drusen", counts, "percent", 100 / true.size)
        yield "drusen_volume_error", (abs(ours - theirs), theirs)
