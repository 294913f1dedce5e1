"""Scores photographs against their labels."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from amdnode.dataset import references
from amdnode.dataset.keywords import NAMED
from amdnode.dataset.tables import PhotoRow, Row, SiteLesion
from amdnode.domain.arrays import Floats
from amdnode.domain.evidence import Analysis, Call, Quality, Reading
from amdnode.domain.lesions import DIABETIC, DRUSEN, EXUDATE, Lesion
from amdnode.evaluation.observations import Observation, counted, outline_metrics, outline_pairs
from amdnode.evaluation.predictions import Prediction
from amdnode.evaluation.truth import Condition, Truth, of_photographs
from amdnode.fundus.detection import Detection
from amdnode.fundus.landmarks import FOVEA_FROM_DISC
from amdnode.fundus.quality import settle_side
from amdnode.fundus.segmentation import NOWHERE
from amdnode.support.pictures import read_picture

ICDR = ("none", "mild", "moderate", "severe", "proliferative")
_LEVELS, _LEVELS_PER_LOGIT = 256, 10


def observe(
    rows: Sequence[PhotoRow],
    prediction: Prediction,
    analyses: Mapping[Row, Analysis],
    histograms: Mapping[Row, Mapping[str, NDArray[np.intp]]],
    site: Sequence[SiteLesion],
) -> tuple[Truth, list[Observation]]:
    """One eye's truth, and all that is observed of it besides its grades and referral."""
    observed: list[Observation] = []
    outlined = False
    for row in rows:
        analysis = analyses.get(row)
        for name, marked, true in outline_pairs(row, analysis, site=site):
            both, ours, theirs = counts = counted(marked, true)
            observed += outline_metrics(name, counts, "mm2", _mm2_per_px(analysis.reading) if analysis else None)
            outlined |= theirs > 0
            if any(lesion.name == name for lesion in site):  # it has no classifier, so its outline is the test
                observed.append(
                    (f"{name}_sensitivity", (both > 0, 1)) if theirs else (f"{name}_specificity", (not ours, 1))
                )
        observed += _quality(row, analysis.reading if analysis else None)
        if analysis:
            observed += _landmarks(row, analysis)
            observed += _precision_recall(histograms.get(row, {}), analysis.reading)
    truth = of_photographs(rows, outlined=outlined)
    if Condition.HEALTHY in truth.conditions and any(row.is_normal for row in rows):
        observed.append(("normal_given_amd_stage", (prediction.diagnoses("amd"), 1)))
    if any(row.quality not in ("reject", "anterior") and row.nhs_r != "U" and not row.clouded for row in rows):
        observed.append(("gradable_abstained", (prediction.abstained, 1)))
    return truth, [*observed, *_look_alikes(truth, prediction)]


def grades(truth: Truth, prediction: Prediction) -> Iterator[Observation]:
    """Of an eye or of a visit. A withheld grade counts as a grade of disease."""

    def detection(name: str, sign: str, flagged: bool, diseased: bool) -> Iterator[Observation]:
        yield f"{name}_auc", (prediction.probability(sign), diseased)
        yield f"{name}_{'sensitivity' if diseased else 'specificity'}", (flagged == diseased, 1)
        yield f"{name}_kappa", (flagged, diseased)

    if truth.amd:
        yield "amd_auc_with_drusen", (prediction.probability("amd"), truth.amd != "none")
    if truth.amd and truth.amd != "drusen":
        yield from detection("amd", "amd", "amd" not in prediction.ruled_out, truth.amd != "none")
    if truth.amd in ("dry", "wet"):
        yield "wet_against_dry_auc", (prediction.probability("neovascular"), truth.amd == "wet")
    if truth.retinopathy is not None:
        yield from detection("any_dr", "retinopathy", "retinopathy" not in prediction.ruled_out, truth.retinopathy)
    if truth.icdr is not None:
        flagged = "referable" not in prediction.scores or prediction.suspects("referable")
        yield from detection("referable_dr", "referable", flagged, truth.icdr >= 2)
    if truth.icdr is not None and (icdr := prediction.grades.get("icdr")) in ICDR:
        yield "icdr_weighted_kappa", (ICDR.index(icdr), truth.icdr)
    if truth.maculopathy is not None:
        yield from detection("maculopathy", "maculopathy", "maculopathy" not in prediction.ruled_out, truth.maculopathy)
    if truth.other is not None:
        yield "other_auc", (prediction.probability("other"), truth.other)
        for term in NAMED:
            if (sign := term.replace(" ", "_")) in prediction.scores:
                yield f"{sign}_auc", (prediction.probability(sign), term in truth.abnormalities)
    if Condition.HEALTHY in truth.conditions:
        yield "healthy_shown_diabetic_lesion", (any(lesion.name in prediction.lesions for lesion in DIABETIC), 1)
        yield "healthy_shown_any_outline", (bool(prediction.lesions), 1)


def logit_histograms(row: Row, detection: Detection, logits: Mapping[Lesion, Floats]) -> dict[str, NDArray[np.intp]]:
    """For each diabetic lesion that the row outlines, the photograph's pixels counted by truth and by rising logit."""
    histograms, outlines = {}, references.outlines(row)
    for lesion in DIABETIC:
        if lesion.name in outlines and (true := outlines[lesion.name][1]).shape == detection.shape:
            levels = np.clip(_LEVELS_PER_LOGIT * (logits[lesion] - NOWHERE), 0, _LEVELS - 1).astype(np.uint8)
            on_photograph = np.zeros(detection.shape, np.uint8)
            on_photograph[detection.field.box] = detection.field.unsquare(levels)
            every, present = (
                np.bincount(one.ravel(), minlength=_LEVELS) for one in (on_photograph, on_photograph[true])
            )
            histograms[lesion.name] = np.stack([every - present, present])
    return histograms


def _precision_recall(histograms: Mapping[str, NDArray[np.intp]], reading: Reading) -> Iterator[Observation]:
    """Where the classifier rules retinopathy out, no outline is shown, so every pixel gets the lowest score."""
    if reading.scores["retinopathy"].call is Call.ABSENT and not reading.contradicted:
        histograms = {
            name: np.pad(counts.sum(axis=1, keepdims=True), ((0, 0), (0, _LEVELS - 1)))
            for name, counts in histograms.items()
        }
    yield from ((f"{name}_aupr", [counts]) for name, counts in histograms.items())
    if len(histograms) == len(DIABETIC):
        yield "mean_aupr", list(histograms.values())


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


def _landmarks(row: PhotoRow, analysis: Analysis) -> Iterator[Observation]:
    landmarks = analysis.reading.landmarks
    assert landmarks
    if row.disc and row.fovea:
        disc_px = np.hypot(*np.subtract(row.disc, row.fovea)) / FOVEA_FROM_DISC[0]
        yield "fovea_error_dd", (np.hypot(*np.subtract(landmarks.fovea, row.fovea)) / disc_px, 1)
    if row.mask and references.DISC_VALUE in row.mask_values:
        true = read_picture(row.mask, colour=False) == references.DISC_VALUE
        both, ours, theirs = counted(landmarks.disc_mask(true.shape), true)
        yield "disc_dice", (2 * both / max(1, ours + theirs), 1)


def _look_alikes(truth: Truth, prediction: Prediction) -> Iterator[Observation]:
    """Does one disease's bright lesion turn the eye into a case of the other?"""
    if truth.amd in ("drusen", "dry") and truth.retinopathy is False:
        yield (
            "drusen_taken_for_exudates",
            (EXUDATE.name in prediction.lesions and prediction.diagnoses("maculopathy"), 1),
        )
    if truth.maculopathy and truth.amd in (None, "none"):
        yield "exudates_taken_for_drusen", (DRUSEN.name in prediction.lesions and prediction.diagnoses("amd"), 1)
