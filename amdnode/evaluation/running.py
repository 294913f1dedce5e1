"""Sends a labelled study through ingest and the pipeline, as the node would, and keeps what scoring needs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.uid import generate_uid

from amdnode import pipeline
from amdnode.dataset.tables import Row
from amdnode.domain.cameras import Exposure
from amdnode.domain.evidence import Analysis
from amdnode.domain.images import Kind, Photograph
from amdnode.domain.referral import Referral
from amdnode.domain.revision import Order
from amdnode.evaluation.cases import EyeCase, LabelledStudy, device_of
from amdnode.evaluation.photographs import logit_histograms
from amdnode.evaluation.predictions import Prediction, of_eye
from amdnode.fundus.detection import Detection, detect_with_logits
from amdnode.grading.protocol import Protocol
from amdnode.ingest.geometry import Layout
from amdnode.ingest.header import Instance
from amdnode.ingest.pictures import wrap_bscans, wrap_photograph
from amdnode.nets.engine import Models
from amdnode.report.outcome import Outcome

type Histograms = dict[str, NDArray[np.intp]]  # see `logit_histograms`
type Detector = Callable[[Row, Photograph, Models], tuple[Detection, Histograms]]


@dataclass(frozen=True)
class AnalysedImage:
    rows: list[Row]  # one for each frame of the analysis, in its order
    analysis: Analysis


@dataclass(frozen=True)
class Analysed:
    referral: Referral  # the study's
    predictions: list[Prediction]  # one for each case
    images: dict[EyeCase, list[AnalysedImage]]  # those that were not declined
    histograms: dict[Row, Histograms] = field(default_factory=dict)
    failures: tuple[str, ...] = ()
    exposures: tuple[Exposure, ...] = ()  # of its photographs


def detect_row(row: Row, photograph: Photograph, models: Models) -> tuple[Detection, Histograms]:
    detection, logits = detect_with_logits(photograph, models)
    return detection, logit_histograms(row, detection, logits)


def analyse(
    study: LabelledStudy, models: Models, protocols: Sequence[Protocol], detector: Detector = detect_row
) -> Iterator[Analysed]:
    """Under each protocol in turn. An image is decoded and searched only once, and no DICOM result object is built."""
    instances: list[Instance] = []
    sources = {}
    for case in study.cases:
        for instance, rows in _wrap(case):
            # Two rows may name one file.
            instance.header.SOPInstanceUID = generate_uid(entropy_srcs=[instance.uid, str(len(instances))])
            instance.header.PatientID = generate_uid(entropy_srcs=[ascii(rows[0].person)])
            read = instance.read_frames
            instances.append(replace(instance, read_frames=cache(read)) if read and protocols[1:] else instance)
            sources[instance.uid] = case, rows
    if study.cases[0].kind is Kind.PHOTOGRAPH or len(study.cases[0].rows) == 1:
        models = models.singly()  # studies run side by side, but a folder may hold just one volume
    detections: dict[str, Detection] = {}
    histograms: dict[Row, Histograms] = {}

    def detect(layout: Layout, photograph: Photograph) -> Detection:
        if (uid := layout.instances[0].uid) not in detections:
            (row,) = sources[uid][1]
            detections[uid], histograms[row] = detector(row, photograph, models)
        return detections[uid]

    def under(protocol: Protocol) -> Analysed:
        images: dict[EyeCase, list[AnalysedImage]] = {case: [] for case in study.cases}

        def keep(layout: Layout, analysis: Analysis) -> None:
            case, rows = sources[layout.instances[0].uid]
            images[case].append(AnalysedImage([rows[frame.index] for frame in layout.frames], analysis))

        order = Order(kinds=frozenset(), exposures=study.earlier)
        results = pipeline.analyze(instances, models, order, protocol=protocol, on_analysis=keep, detect=detect)
        predictions = [_answer(case, images[case], results.outcome, protocol) for case in study.cases]
        return Analysed(results.outcome.referral, predictions, images, histograms, results.failures, results.exposures)

    return map(under, protocols)


def _wrap(case: EyeCase) -> Iterator[tuple[Instance, list[Row]]]:
    first = case.rows[0]
    shared: dict[str, Any] = {
        "study": f"{first.person} {first.visit} {'' if first.eye else first.image}",
        "laterality": first.eye,
        "age_years": first.age,
    }
    for row in case.photos:
        yield wrap_photograph(row.image, spacing_mm=row.spacing_mm, device=device_of(row), **shared), [row]
    if scans := case.scans:
        places = [row.across_mm for row in scans if row.across_mm is not None]
        across_mm = places if len(places) == len(scans) > 1 else None
        files = [row.image for row in scans]
        yield wrap_bscans(files, spacing_mm=first.spacing_mm, across_mm=across_mm, **shared), case.rows


def _answer(case: EyeCase, images: list[AnalysedImage], outcome: Outcome, protocol: Protocol) -> Prediction:
    """A photograph with no side in the table is filed under the side that the pipeline inferred."""
    readings = [image.analysis.reading for image in images]
    side = readings[0].laterality if readings else case.rows[0].eye
    eye = next((eye for eye in outcome.eyes if eye.laterality == side), None)
    if not eye:
        return Prediction(outcome.referral, reasons=tuple(declined.reason for declined in outcome.declined))
    return of_eye(eye, readings, protocol)
