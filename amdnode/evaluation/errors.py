"""The worst errors of a run, drawn with their outlines."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from amdnode.dataset import references
from amdnode.dataset.tables import Row
from amdnode.domain.arrays import Pixels, resize
from amdnode.domain.evidence import Analysis
from amdnode.domain.images import Kind
from amdnode.domain.referral import Referral
from amdnode.evaluation.running import analyse
from amdnode.evaluation.scoring import CaseResult
from amdnode.fundus.field import find_field
from amdnode.grading.protocol import Protocol
from amdnode.nets.engine import Models
from amdnode.report.pictures import draw_outlines, key_bscan
from amdnode.support.pictures import read_picture

REFERENCE_RGB = (0, 255, 60)
_WIDTH_PX = 640
_LABELS = ("amd", "dr", "maculopathy", "nhs_r", "nhs_m", "keywords", "diagnosis", "finding", "quality")


@dataclass(frozen=True)
class ErrorExample:
    result: CaseResult
    image: str
    labels: dict[str, object]
    legend: dict[str, tuple[int, int, int]]
    jpeg: str  # in base 64


def worst(results: Sequence[CaseResult]) -> Iterator[tuple[str, int, list[CaseResult]]]:
    """Each kind of error, the gravest first: its name, how many eyes have it, and the worst that were not declined."""

    def having(name: str) -> list[CaseResult]:
        return [one for one in results if any(key == name and np.asarray(row)[0] for key, row in one.observations)]

    def top_score(result: CaseResult) -> float:
        return max((score.probability for score in result.prediction.scores.values()), default=1)

    grave = {id(result) for result in having("gravely_sick_not_referred")}
    missed = sorted(having("sick_not_referred"), key=lambda result: (id(result) not in grave, top_score(result)))
    yield "Sick eyes given no referral", len(missed), missed[:12]
    readable = [result for result in having("healthy_referred") if result.prediction.scores]
    alarms = sorted(
        readable, key=lambda result: (result.prediction.referral is not Referral.URGENT, -top_score(result))
    )
    yield "Healthy eyes referred", len(having("healthy_referred")), alarms[:6]
    poor = sorted((result for result in results if result.prediction.scores and _dice(result) < 0.5), key=_dice)
    yield "Outlines with a Dice coefficient under 0.5", len(poor), poor[:6]


def show(result: CaseResult, models: Models, protocol: Protocol) -> ErrorExample:
    """The study is analysed again, since results keep no pixels. It shows the image with the most outlines."""
    (analysed,) = analyse(result.study, models, [protocol])
    images = analysed.images[result.case]
    image = max(images, key=lambda image: (bool(image.rows[0].mask), len(image.analysis.reading.spots)))
    analysis, frame = image.analysis, 0
    if result.case.kind is Kind.OCT:
        masked = [number for number, row in enumerate(image.rows) if row.mask]
        frame = masked[0] if masked else key_bscan(analysis)
    row = image.rows[frame]
    picture = _overlay(row, analysis, frame, result)
    labels = {name: value for name in _LABELS if (value := getattr(row, name, None)) is not None}
    legend = {found.lesion.label: found.lesion.rgb for found in analysis.reading.findings}
    if row.mask:
        legend["Reference"] = REFERENCE_RGB
    jpeg = base64.b64encode(cv2.imencode(".jpg", picture[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 85))[1]).decode()
    return ErrorExample(result, row.image.name, labels, legend, jpeg)


def _dice(result: CaseResult) -> float:
    parts = [np.asarray(row) for name, row in result.observations if name.endswith("_dice") and name != "disc_dice"]
    overlap, size = np.sum([np.zeros(2), *parts], axis=0)
    return float(overlap / size) if size else 1


def _overlay(row: Row, analysis: Analysis, frame: int, result: CaseResult) -> Pixels:
    pixels = read_picture(row.image, colour=True)
    if result.case.kind is Kind.PHOTOGRAPH:
        pixels = cv2.copyTo(pixels, find_field(pixels).mask(pixels.shape))  # a corner may name the patient
    scale = _WIDTH_PX / max(pixels.shape)
    picture = resize(pixels, *(max(round(side * scale), 1) for side in pixels.shape[:2]))
    draw_outlines(picture, analysis, frame, (scale, scale), (scale / 2 - 0.5,) * 2)
    for _, mask in references.outlines(row, result.study.lesions).values():
        rims = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        cv2.polylines(picture, [(rim * scale).astype(np.int32) for rim in rims], True, REFERENCE_RGB, 1, cv2.LINE_AA)
    return picture
