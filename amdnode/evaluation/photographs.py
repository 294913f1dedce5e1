"""Scores one eye's photographs against their labels."""

from collections.abc import Iterator, Sequence

import numpy as np

from amdnode.dataset import references
from amdnode.dataset.tables import PhotoRow, Row, SiteLesion
from amdnode.domain.arrays import Floats
from amdnode.domain.evidence import Analysis, Call, Quality, Reading
from amdnode.domain.images import Bearing, Declined, Kind, Photograph, Refusal
from amdnode.domain.lesions import DIABETIC, DRUSEN, EXUDATE, Lesion
from amdnode.evaluation.observations import (
    Observation,
    Seen,
    abstained,
    graded_eye,
    outcomes,
    outline_metrics,
    overlaps,
    probability,
)
from amdnode.fundus.analysis import analyse_photograph
from amdnode.fundus.detection import Detection, detect_with_logits
from amdnode.fundus.dirt import find_dirt
from amdnode.fundus.landmarks import FOVEA_FROM_DISC
from amdnode.fundus.quality import settle_side
from amdnode.fundus.segmentation import NOWHERE
from amdnode.grading.eyes import Eye
from amdnode.grading.protocol import Protocol
from amdnode.nets.engine import Models
from amdnode.support.pictures import read_picture

_AMD_BY_GRAVITY = ("none", "drusen", "unspecified", "dry", "wet")
_ICDR = ("none", "mild", "moderate", "severe", "proliferative")
_AMD = ("dry", "wet", "unspecified")


def see_photographs(rows: list[PhotoRow], site: Sequence[SiteLesion], models: Models, protocol: Protocol) -> Seen:
    shapes, detected, declined = {}, {}, []
    for row in rows:
        pixels = read_picture(row.image, colour=True)
        shapes[row] = pixels.shape[:2]
        try:
            detected[row] = detect_with_logits(Photograph(pixels, row.eye, row.spacing_mm), models)
        except Refusal as refusal:
            declined.append(Declined("", refusal.reason, Bearing.COMPANION, Kind.PHOTOGRAPH, row.eye))
    dirt = find_dirt([detection for detection, _ in detected.values()])
    analyses: dict[Row, Analysis] = {
        row: analyse_photograph(detection, dirt, models, protocol.disc_diameter_um)
        for row, (detection, _) in detected.items()
    }
    observed: list[Observation] = []
    outlined = False
    for row in rows:
        analysis = analyses.get(row)
        for name, counts in overlaps(row, shapes[row], analysis, site=site):
            observed += outline_metrics(name, counts, "mm2", _mm2_per_px(analysis.reading) if analysis else None)
            both, marked, true = counts
            outlined |= true > 0
            if any(lesion.name == name for lesion in site):  # no classifier speaks for it, so its outline is the test
                observed += [
                    (f"{name}_sensitivity", (both > 0, 1)) if true else (f"{name}_specificity", (not marked, 1))
                ]
        observed += _quality(row, analysis.reading if analysis else None)
        if analysis:
            observed += _landmarks(row, analysis.reading, shapes[row])
            observed += _ranked_pixels(row, *detected[row], analysis)
    eye = graded_eye(list(analyses.values()), declined, protocol, rows[0].age)
    observed += _grades(rows, eye, protocol, outlined=outlined)
    observed += _look_alikes(rows, {spot.lesion for one in analyses.values() for spot in one.reading.spots}, eye)
    return Seen(eye, analyses, observed)


def _mm2_per_px(reading: Reading) -> float:
    assert reading.landmarks
    assert reading.disc_um
    return (reading.disc_um / 1000 / reading.landmarks.disc_diameter_px) ** 2


def _quality(row: PhotoRow, reading: Reading | None) -> Iterator[Observation]:
    if row.quality in ("good", "usable", "reject"):
        yield "reject_auc", (reading.checks["ungradable"].probability if reading else 1, row.quality == "reject")
    if row.quality not in (None, "anterior"):
        yield "quality_accuracy", (bool(reading and reading.quality is Quality.USABLE) == (row.quality == "good"), 1)
    if row.eye:
        left = reading.checks["left"].probability if reading else None
        inferred = reading and settle_side(None, reading.checks, trusted=not reading.quality_problem)[0]
        yield "laterality_accuracy", (inferred == row.eye, bool(inferred))
        yield "laterality_abstained", (not inferred, 1)
        yield "laterality_forced_accuracy", (left is not None and (left > 0.5) == (row.eye == "L"), 1)
        yield "laterality_disputed", (bool(reading and reading.side_problem), 1)


def _landmarks(row: PhotoRow, reading: Reading, shape: tuple[int, ...]) -> Iterator[Observation]:
    assert reading.landmarks
    if row.disc and row.fovea:
        disc_px = np.hypot(*np.subtract(row.disc, row.fovea)) / FOVEA_FROM_DISC[0]
        yield "fovea_error_dd", (np.hypot(*np.subtract(reading.landmarks.fovea, row.fovea)) / disc_px, 1)
    if row.mask and references.DISC_VALUE in row.mask_values:
        true, drawn = read_picture(row.mask, colour=False) == references.DISC_VALUE, reading.landmarks.disc_mask(shape)
        yield "disc_dice", (2 * np.sum(true & drawn) / max(1, true.sum() + drawn.sum()), 1)


def _ranked_pixels(
    row: PhotoRow, detection: Detection, logits: dict[Lesion, Floats], analysis: Analysis
) -> Iterator[Observation]:
    """The photograph's own pixels, counted by truth and logit. What the classifier hides ranks last."""
    hidden = analysis.reading.scores["retinopathy"].call is Call.ABSENT and not analysis.reading.contradicted
    counts = []
    outlines = references.outlines(row)
    for lesion in DIABETIC:
        if lesion.name in outlines:
            true = outlines[lesion.name][1]
            levels = np.clip(10 * (logits[lesion] - NOWHERE), 0, 0 if hidden else 255).astype(np.uint8)
            ranks = np.zeros(detection.shape, np.uint8)
            ranks[detection.field.box] = detection.field.unsquare(levels)
            every, present = (np.bincount(part.ravel(), minlength=256) for part in (ranks, ranks[true]))
            counts.append([every - present, present])
            yield f"{lesion.name}_aupr", counts[-1:]
    if len(counts) == len(DIABETIC):
        yield "mean_aupr", counts


def _grades(rows: list[PhotoRow], eye: Eye, protocol: Protocol, *, outlined: bool) -> Iterator[Observation]:
    def flagged(scale: str) -> bool:
        """Given a grade of disease, or none at all."""
        return eye.verdicts[scale].grade != protocol.scales[scale].grades[0]

    amd = max((row.amd for row in rows if row.amd), key=_AMD_BY_GRAVITY.index, default=None)
    dr = max((row.dr for row in rows if row.dr is not None), default=None)
    maculopathy = max((row.maculopathy for row in rows if row.maculopathy is not None), default=None)
    other = max((row.other_abnormality for row in rows if row.other_abnormality is not None), default=None)
    diseased = outlined or any(row.diseased for row in rows)
    if amd:
        yield "amd_auc_with_drusen", (probability(eye, "amd"), amd != "none")
    if amd and amd != "drusen":
        yield from _detection("amd", probability(eye, "amd"), flagged("amd"), amd != "none")
    if amd in ("dry", "wet"):
        yield "wet_against_dry_auc", (probability(eye, "neovascular"), amd == "wet")
    if dr is not None:
        yield from _detection("any_dr", probability(eye, "retinopathy"), flagged("retinopathy"), dr >= 1)
        referable = "referable" not in eye.scores or eye.scores["referable"].call > Call.ABSENT
        yield from _detection("referable_dr", probability(eye, "referable"), referable, dr >= 2)
    if dr is not None and (icdr := eye.verdicts.get("icdr")) and icdr.grade and icdr.grade.grade in _ICDR:
        yield "icdr_weighted_kappa", (_ICDR.index(icdr.grade.grade), dr)
    if maculopathy is not None:
        yield from _detection("maculopathy", probability(eye, "maculopathy"), flagged("maculopathy"), maculopathy)
    if other is not None:
        yield "other_auc", (probability(eye, "other"), other)
    if other:
        yield "other_not_referred", (not eye.referral, 1)
    if any(row.is_normal for row in rows) and not diseased:
        yield "normal_given_amd_stage", (flagged("amd") and not eye.verdicts["amd"].abstain, 1)
    if any(row.quality not in ("reject", "anterior") and not row.clouded for row in rows):
        yield "gradable_abstained", (abstained(eye), 1)
    healthy = (amd == "none" or dr == 0) and not diseased
    yield from outcomes(eye, healthy=healthy, sick=amd in _AMD or (dr or 0) >= 2, grave=amd == "wet" or (dr or 0) >= 3)


def _detection(name: str, score: float, flagged: bool, diseased: bool) -> Iterator[Observation]:
    yield f"{name}_auc", (score, diseased)
    yield f"{name}_{'sensitivity' if diseased else 'specificity'}", (flagged == diseased, 1)
    yield f"{name}_kappa", (flagged, diseased)


def _look_alikes(rows: list[PhotoRow], shown: set[Lesion], eye: Eye) -> Iterator[Observation]:
    """Does one disease's bright lesion turn the eye into a case of the other?"""
    row = rows[0]
    if row.amd in ("drusen", "dry") and row.dr == 0:
        yield "drusen_taken_for_exudates", (EXUDATE in shown and bool(eye.verdicts["maculopathy"].supported), 1)
    if row.maculopathy and row.amd in (None, "none"):
        yield "exudates_taken_for_drusen", (DRUSEN in shown and bool(eye.verdicts["amd"].supported), 1)
