"""A surveyed photograph to its scores, lesion table and outlines."""

from collections.abc import Set
from dataclasses import replace

import cv2
import numpy as np

from amdnode.arrays import Pixels, resize
from amdnode.evidence import Analysis, Call, Reading, Score
from amdnode.fundus import measurements, quality
from amdnode.fundus.segmentation import RIVALS, Mark, paint
from amdnode.fundus.survey import Survey
from amdnode.images import Kind
from amdnode.lesions import COTTON_WOOL_SPOT, DIABETIC, DRUSEN, SUSPICIOUS
from amdnode.nets.engine import Models

# Each sign is a case of the next, so it can be no likelier.
_IMPLIES = (
    *(("proliferative", "severe"), ("severe", "referable"), ("referable", "retinopathy")),
    *(("maculopathy", "retinopathy"), ("neovascular", "amd")),
)
_LESIONS_OF = {"retinopathy": DIABETIC, "amd": (DRUSEN,)}
# Outlines this large, in disc areas, are too much to hide because the classifier saw nothing. Cotton-wool spots do
# not count: reflexes pass for them, and alone they are no retinopathy.
_PLAIN_DISEASE = {"retinopathy": 0.6, "amd": 3}
_MOST_SUSPICIOUS = 12


def analyse_photograph(survey: Survey, dirt: Set[Mark], models: Models, disc_diameter_um: float) -> Analysis:
    removed = [mark for mark in survey.marks if mark in dirt]
    marks = [mark for mark in survey.marks if mark not in dirt]
    scores = models["fundus-stage"].scores(_cleaned(survey, removed), measurements.lesion_load(survey, marks))
    for sign, wider in _IMPLIES:
        chance, call = max(scores[sign].chance, scores[wider].chance), max(scores[sign].call, scores[wider].call)
        scores[wider] = Score(chance, call)
    shown, contradicted = gate(marks, scores, survey.disc_px)
    ruler = measurements.choose_ruler(survey, disc_diameter_um)
    findings, outlines = measurements.outline(survey, shown, ruler)

    checks, landmarks = survey.checks, survey.landmarks
    problem = quality.quality_problem(checks, survey.field.diameter_px)
    macula_problem = quality.macula_problem(checks, survey.field, landmarks)
    laterality, side_problem = quality.settle_side(survey.laterality, checks, trusted=not problem)
    dirt_count = sum(not mark.faint for mark in removed)
    notes = {
        "laterality was inferred from the photograph": laterality != survey.laterality,
        f"{dirt_count} spot(s) stayed in place while the retina moved, and were left out as dirt": dirt_count,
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
        spots=measurements.tabulate(survey, shown, ruler),
        findings=findings,
        landmarks=landmarks,
        disc_um=ruler.disc_um,
        scaled_by_disc=not ruler.from_header,
        checks=checks,
        notes=tuple(note for note, applies in notes.items() if applies),
    )
    return Analysis(reading, outlines[None])


def gate(marks: list[Mark], scores: dict[str, Score], disc_px: float) -> tuple[list[Mark], frozenset[str]]:
    """The marks to show, and the diseases that the classifier rules out although they are plainly outlined.

    A disease's marks are lesions if it is present, and suspicious areas if it is in doubt. A spot that could be a
    druse or an exudate goes to the one disease that the eye has.
    """
    calls = {kind: scores[disease].call for disease, kinds in _LESIONS_OF.items() for kind in kinds}
    marks = [
        replace(mark, lesion=RIVALS[mark.lesion])
        if mark.ambiguous and (calls[mark.lesion], calls[RIVALS[mark.lesion]]) == (Call.ABSENT, Call.PRESENT)
        else mark
        for mark in marks
    ]
    lesions, suspicious, contradicted = [], [], set()
    for disease, kinds in _LESIONS_OF.items():
        own = [mark for kind in kinds for mark in marks if mark.lesion is kind]
        clear, call = [mark for mark in own if not mark.faint], scores[disease].call
        disc_areas = sum(int(mark.mask.sum()) for mark in clear if mark.lesion is not COTTON_WOOL_SPOT) / (
            np.pi * disc_px**2 / 4
        )
        if call is Call.PRESENT or (disease == "retinopathy" and scores["neovascular"].call is Call.PRESENT):
            lesions += clear  # wet AMD bleeds and leaks too
        elif call is Call.UNSURE:
            suspicious += clear or sorted(own, key=lambda mark: -mark.chance)[:_MOST_SUSPICIOUS]
        elif disc_areas > _PLAIN_DISEASE[disease]:
            suspicious += clear
            contradicted.add(disease)
    lesions += [mark for mark in marks if mark.lesion not in calls and not mark.faint]  # a site's own kinds
    return lesions + [replace(mark, lesion=SUSPICIOUS) for mark in suspicious], frozenset(contradicted)


def _cleaned(survey: Survey, dirt: list[Mark]) -> Pixels:
    """The classifier's view with the dirt painted over."""
    view = survey.stage_view
    if not dirt:
        return view
    covered = resize(paint(dirt, survey.side).astype(np.uint8) * 255, *view.shape[:2])
    return cv2.inpaint(view, cv2.dilate(covered, np.ones((3, 3), np.uint8)), 3, cv2.INPAINT_TELEA)
