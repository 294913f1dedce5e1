"""A photograph's detections to its scores, lesion table and outlines."""

from collections.abc import Set
from dataclasses import replace

import cv2
import numpy as np

from amdnode.domain.arrays import Pixels, resize
from amdnode.domain.evidence import Analysis, Call, Reading, Score
from amdnode.domain.images import Kind
from amdnode.domain.lesions import COTTON_WOOL_SPOT, PHOTOGRAPH_LESIONS, SUSPICIOUS
from amdnode.fundus import measurements, quality
from amdnode.fundus.detection import Detection
from amdnode.fundus.segmentation import RIVALS, Candidate, paint
from amdnode.nets.engine import Models

# Each sign is a case of the next, so it can be no likelier.
_IMPLIES = (
    *(("proliferative", "severe"), ("severe", "referable"), ("referable", "retinopathy")),
    *(("maculopathy", "retinopathy"), ("neovascular", "amd")),
)
# Outlines this large, in disc areas, are too much to hide because the classifier saw nothing. Cotton-wool spots do
# not count: reflexes pass for them, and alone they are no retinopathy.
_PLAIN_DISEASE = {"retinopathy": 0.4, "amd": 3}
_LESIONS_OF = {sign: [lesion for lesion in PHOTOGRAPH_LESIONS if lesion.sign == sign] for sign in _PLAIN_DISEASE}
_MOST_SUSPICIOUS = 12


def analyse_photograph(
    detection: Detection,
    dirt: Set[Candidate],
    models: Models,
    disc_diameter_um: float,
    operating_point: str | None = None,
) -> Analysis:
    removed = [candidate for candidate in detection.candidates if candidate in dirt]
    candidates = [candidate for candidate in detection.candidates if candidate not in dirt]
    scores = models["fundus-stage"].scores(
        _cleaned(detection, removed), measurements.lesion_load(detection, candidates), operating_point
    )
    for sign, wider in _IMPLIES:
        probability, call = (
            max(scores[sign].probability, scores[wider].probability),
            max(scores[sign].call, scores[wider].call),
        )
        scores[wider] = Score(probability, call)
    shown, contradicted = gate(candidates, scores, detection.disc_px)
    ruler = measurements.choose_ruler(detection, disc_diameter_um)
    findings, outlines = measurements.outline(detection, shown, ruler)

    checks, landmarks = detection.checks, detection.landmarks
    problem = quality.quality_problem(checks, detection.field.diameter_px)
    macula_problem = quality.macula_problem(checks, detection.field, landmarks)
    laterality, side_problem = quality.settle_side(detection.laterality, checks, trusted=not problem)
    dirt_count = sum(not candidate.faint for candidate in removed)
    notes = {
        "laterality was inferred from the photograph": laterality != detection.laterality,
        f"{dirt_count} spot(s) fixed in the camera were left out as dirt; clean the camera": dirt_count,
        "the fovea was not seen, so distances from it are estimated": findings and not landmarks.fovea_seen,
        "the optic disc was not seen, so sizes assume a 45 degree field": findings and not landmarks.disc_outline,
    }
    reading = Reading(
        Kind.PHOTOGRAPH,
        laterality,
        quality.overall_quality(checks, problem),
        scores,
        quality_problem=problem,
        macula_problem=macula_problem,
        side_problem=side_problem,
        contradicted=contradicted,
        spots=measurements.tabulate(detection, shown, ruler),
        findings=findings,
        landmarks=landmarks,
        disc_um=ruler.disc_um,
        scaled_by_disc=not ruler.from_header,
        checks=checks,
        dirt_spots=dirt_count,
        notes=tuple(note for note, applies in notes.items() if applies),
    )
    return Analysis(reading, outlines[None])


def gate(
    candidates: list[Candidate], scores: dict[str, Score], disc_px: float
) -> tuple[list[Candidate], frozenset[str]]:
    """The candidates to show, and the diseases that the classifier does not find although they are plainly outlined.

    A disease's candidates are lesions if it is present, and suspicious areas if it is in doubt. A spot that could be a
    druse or an exudate goes to the one disease that the eye has.
    """
    calls = {kind: scores[disease].stated for disease, kinds in _LESIONS_OF.items() for kind in kinds}
    candidates = [
        replace(candidate, lesion=RIVALS[candidate.lesion])
        if candidate.ambiguous
        and (calls[candidate.lesion], calls[RIVALS[candidate.lesion]]) == (Call.ABSENT, Call.PRESENT)
        else candidate
        for candidate in candidates
    ]
    lesions, suspicious, contradicted = [], [], set()
    for disease, kinds in _LESIONS_OF.items():
        own = [candidate for kind in kinds for candidate in candidates if candidate.lesion is kind]
        clear, call = [candidate for candidate in own if not candidate.faint], scores[disease].stated
        disc_areas = sum(
            int(candidate.mask.sum()) for candidate in clear if candidate.lesion is not COTTON_WOOL_SPOT
        ) / (np.pi * disc_px**2 / 4)
        if call is Call.PRESENT or (disease == "retinopathy" and scores["neovascular"].stated is Call.PRESENT):
            lesions += clear  # wet AMD bleeds and leaks too
        elif call is Call.UNSURE:
            suspicious += clear or sorted(own, key=lambda candidate: -candidate.probability)[:_MOST_SUSPICIOUS]
        elif disc_areas > _PLAIN_DISEASE[disease]:
            suspicious += clear
        if call is not Call.PRESENT and disc_areas > _PLAIN_DISEASE[disease]:
            contradicted.add(disease)
    lesions += [
        candidate for candidate in candidates if candidate.lesion not in calls and not candidate.faint
    ]  # a site's own kinds
    return lesions + [replace(candidate, lesion=SUSPICIOUS) for candidate in suspicious], frozenset(contradicted)


def _cleaned(detection: Detection, dirt: list[Candidate]) -> Pixels:
    """The classifier's view with the dirt painted over."""
    view = detection.stage_view
    if not dirt:
        return view
    covered = resize(paint(dirt, detection.side).astype(np.uint8) * 255, *view.shape[:2])
    return cv2.inpaint(view, cv2.dilate(covered, np.ones((3, 3), np.uint8)), 3, cv2.INPAINT_TELEA)
