"""Sends a labelled study through ingest and the pipeline, as the node would, and keeps what scoring needs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.uid import generate_uid

from amdnode import pipeline
from amdnode.dataset.tables import Row
from amdnode.domain.arrays import Floats
from amdnode.domain.evidence import Analysis
from amdnode.domain.images import Kind
from amdnode.domain.lesions import Lesion
from amdnode.domain.referral import Referral
from amdnode.domain.revision import Order
from amdnode.evaluation.answers import Answer, of_eye
from amdnode.evaluation.cases import Case, LabelledStudy
from amdnode.evaluation.photographs import logit_histograms
from amdnode.fundus.detection import Detection
from amdnode.grading.protocol import Protocol
from amdnode.ingest.geometry import Layout
from amdnode.ingest.header import Instance
from amdnode.ingest.pictures import wrap_bscans, wrap_photograph
from amdnode.nets.engine import Models
from amdnode.report.outcome import Outcome


@dataclass(frozen=True)
class AnalysedImage:
    rows: list[Row]  # one for each frame of the analysis, in its order
    analysis: Analysis


@dataclass(frozen=True)
class Analysed:
    referral: Referral  # the study's
    answers: list[Answer]  # one for each case
    images: dict[Case, list[AnalysedImage]]  # those that were not declined
    histograms: dict[Row, dict[str, NDArray[np.intp]]] = field(default_factory=dict)


def analyse(study: LabelledStudy, models: Models, protocol: Protocol) -> Analysed:
    """No DICOM result object is built."""
    wrapped = [(instance, case, rows) for case in study.cases for instance, rows in _wrap(case)]
    for number, (instance, _, _) in enumerate(wrapped):  # two rows may name one file
        instance.header.SOPInstanceUID = generate_uid(entropy_srcs=[instance.uid, str(number)])
    sources = {instance.uid: (case, rows) for instance, case, rows in wrapped}
    images: dict[Case, list[AnalysedImage]] = {case: [] for case in study.cases}
    histograms = {}

    def keep_analysis(layout: Layout, analysis: Analysis) -> None:
        case, rows = sources[layout.instances[0].uid]
        images[case].append(AnalysedImage([rows[frame.index] for frame in layout.frames], analysis))

    def keep_histograms(layout: Layout, detection: Detection, logits: dict[Lesion, Floats]) -> None:
        (row,) = sources[layout.instances[0].uid][1]
        histograms[row] = logit_histograms(row, detection, logits)

    is_volume = study.cases[0].kind is Kind.OCT and len(study.cases[0].rows) > 1
    outcome = pipeline.analyze(
        [instance for instance, _, _ in wrapped],
        models if is_volume else models.singly(),  # studies run side by side, but a folder may hold just one volume
        Order(kinds=frozenset()),
        protocol=protocol,
        on_analysis=keep_analysis,
        on_logits=keep_histograms,
    ).outcome
    answers = [_answer(case, images[case], outcome, protocol) for case in study.cases]
    return Analysed(outcome.referral, answers, images, histograms)


def _wrap(case: Case) -> Iterator[tuple[Instance, list[Row]]]:
    first = case.rows[0]
    shared: dict[str, Any] = {
        "study": f"{first.person} {first.visit} {'' if first.eye else first.image}",
        "laterality": first.eye,
        "age_years": first.age,
    }
    for row in case.photos:
        device = f"{row.collection} {row.camera or ''}"
        yield wrap_photograph(row.image, spacing_mm=row.spacing_mm, device=device, **shared), [row]
    if scans := case.scans:
        places = [row.across_mm for row in scans if row.across_mm is not None]
        across_mm = places if len(places) == len(scans) > 1 else None
        files = [row.image for row in scans]
        yield wrap_bscans(files, spacing_mm=first.spacing_mm, across_mm=across_mm, **shared), case.rows


def _answer(case: Case, images: list[AnalysedImage], outcome: Outcome, protocol: Protocol) -> Answer:
    """A photograph with no side in the table is filed under the side that the pipeline inferred."""
    readings = [image.analysis.reading for image in images]
    side = readings[0].laterality if readings else case.rows[0].eye
    eye = next((eye for eye in outcome.eyes if eye.laterality == side), None)
    if not eye:
        return Answer(outcome.referral, reasons=tuple(declined.reason for declined in outcome.declined))
    return of_eye(eye, readings, protocol)
