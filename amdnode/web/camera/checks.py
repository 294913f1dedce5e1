"""The analysis's own quality checks, without the rest of it. They run in a worker process."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from amdnode.domain.images import OUTER_EYE, OctScan, Photograph, Refusal
from amdnode.web.camera.sittings import Advice

if TYPE_CHECKING:
    from amdnode.nets.engine import Models

_SAMPLED_BSCANS = 5
_DISC_DIAMETER_UM = 1500  # it scales measurements alone, and none is used here


def warm_up(models: Models) -> None:
    for prefix in ("fundus-quality", "fundus-landmarks", "oct"):
        models.load(prefix)


def advise(models: Models, files: Sequence[Path]) -> Advice:
    from amdnode.ingest.study import StudyReader

    reader = StudyReader(_spread(files), {}, lambda _: None)
    if not (images := [one.image for one in reader.acquisitions()]):
        return Advice("not checked", reader.subject.laterality, reader.declined()[-1].reason)
    image = images[-1]
    try:
        return _of_photograph(image, models) if isinstance(image, Photograph) else _of_scan(image, models)
    except Refusal as refusal:  # the outer eye is photographed on purpose
        return Advice("not checked" if refusal.reason == OUTER_EYE else "retake", image.laterality, refusal.reason)


def _of_photograph(photograph: Photograph, models: Models) -> Advice:
    from amdnode.domain.evidence import Quality
    from amdnode.fundus import quality
    from amdnode.fundus.field import enhance, find_field
    from amdnode.fundus.landmarks import find_landmarks

    field, model = find_field(photograph.pixels), models["fundus-quality"]
    crop = field.crop(photograph.pixels)
    checks = model.scores(field.view(crop, model.input_size[0]))
    quality.refuse_other_pictures(checks)
    problem = quality.quality_problem(checks, field.diameter_px)
    side, side_problem = quality.settle_side(photograph.laterality, checks, trusted=not problem)
    if reason := problem or side_problem:
        return Advice("retake", side, reason)
    coarse = enhance(field.view(crop, models["fundus-segment"].input_size[0]))
    landmarks = find_landmarks(coarse, field, models["fundus-landmarks"], left_eye=checks["left"].probability > 0.5)
    imperfect = quality.overall_quality(checks, None) is Quality.BELOW_STANDARD
    reason = "it can be graded, though it is not perfect" if imperfect else "it can be graded"
    return Advice("good", side, reason, quality.macula_problem(checks, field, landmarks))


def _of_scan(scan: OctScan, models: Models) -> Advice:
    """A whole volume would take too long, so a few of its B-scans stand for it."""
    from amdnode.oct.analysis import analyse_scan

    sample = replace(scan, frames=_spread(scan.frames), raster=None, undecodable=0)
    problem = analyse_scan(sample, models, _DISC_DIAMETER_UM).reading.quality_problem
    if len(sample.frames) == 1:
        return Advice("retake" if problem else "good", scan.laterality, problem or "it can be read")
    reason = f"in a sample, {problem}" if problem else "a sample of its B-scans can be read"
    return Advice("retake" if problem else "good", scan.laterality, reason)


def _spread[Item](items: Sequence[Item]) -> list[Item]:
    """One from the middle of each of several equal parts."""
    count = min(len(items), _SAMPLED_BSCANS)
    return [items[(2 * part + 1) * len(items) // (2 * count)] for part in range(count)]
