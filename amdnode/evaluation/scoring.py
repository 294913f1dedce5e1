"""Scores what the pipeline made of a study: each eye, and the visit as a whole."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from amdnode.domain.cameras import Exposure, remember
from amdnode.domain.images import Kind
from amdnode.evaluation import confusion, photographs, predictions, scans, truth
from amdnode.evaluation.cases import EyeCase, LabelledStudy
from amdnode.evaluation.confusion import Pair
from amdnode.evaluation.observations import Observation, referrals
from amdnode.evaluation.predictions import Prediction
from amdnode.evaluation.running import Analysed, Detector, analyse, detect_row
from amdnode.evaluation.truth import Truth
from amdnode.grading.protocol import Protocol
from amdnode.nets.bundle import Bundle
from amdnode.nets.engine import Models

VISIT = "visit_"  # starts the name of each figure that counts visits
# Dirt is learnt from the studies at least this far back, which have ended however many run at once.
_LAG_STUDIES = 5


@dataclass(frozen=True, eq=False)
class CaseResult:
    """What is kept of a case: no pixels. A study's first case also holds what was observed of the whole visit."""

    study: LabelledStudy
    case: EyeCase
    truth: Truth
    prediction: Prediction
    observations: list[Observation]
    pairs: list[Pair]
    visit_pairs: list[Pair] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # of the analysis itself, through no fault of an image


def run_studies(
    studies: Iterable[LabelledStudy], models: Models, protocols: Sequence[Protocol], detector: Detector = detect_row
) -> list[list[CaseResult]]:
    """Every case's result under each protocol. Several studies run at once, to keep the cores busy."""

    def run(study: LabelledStudy) -> tuple[list[list[CaseResult]], tuple[Exposure, ...]]:
        scored = []
        for analysed, protocol in zip(analyse(study, models, protocols, detector), protocols, strict=True):
            exposures = analysed.exposures
            # The earlier photographs are kept only where they are needed to draw the result again.
            kept = study if any(one.learnt_dirt for one in exposures) else replace(study, earlier=())
            scored.append(score(kept, analysed, protocol))
        return scored, exposures

    def with_earlier_photographs() -> Iterator[LabelledStudy]:
        earlier: tuple[Exposure, ...] = ()
        for number, study in enumerate(studies):
            if number >= _LAG_STUDIES:
                earlier = remember(earlier, finished.popleft())
            yield replace(study, earlier=earlier)

    results: list[list[CaseResult]] = [[] for _ in protocols]
    finished: deque[tuple[Exposure, ...]] = deque()
    for scored, exposures in models.each(run, with_earlier_photographs()):
        finished.append(exposures)
        for kept, own in zip(results, scored, strict=True):
            kept += own
    return results


def at_each_point(protocol: Protocol, bundles: Iterable[Bundle]) -> dict[str, Protocol]:
    """The protocol itself, and then the same at each other operating point that these bundles name."""
    names = [protocol.operating_point, *(name for bundle in bundles for name in bundle.metadata.operating_points)]
    return {name: protocol.model_copy(update={"operating_point": name}) for name in names}


def score(study: LabelledStudy, analysed: Analysed, protocol: Protocol) -> list[CaseResult]:
    kind, results, references = study.cases[0].kind, [], []
    for case, prediction in zip(study.cases, analysed.predictions, strict=True):
        images = analysed.images[case]
        if kind is Kind.PHOTOGRAPH:
            analyses = {image.rows[0]: image.analysis for image in images}
            eye, seen = photographs.observe(case.photos, prediction, analyses, analysed.histograms, study.lesions)
        elif images:
            eye, seen = scans.observe(EyeCase(images[0].rows).scans, prediction, images[0].analysis)
        else:
            eye, seen = scans.observe(case.scans, prediction, None)
        references.append(confusion.reference_grades(case.photos, protocol))
        pairs = confusion.pairs(references[-1], eye, prediction)
        results.append(
            CaseResult(study, case, eye, prediction, [*seen, *_verdicts(kind, eye, prediction, pairs)], pairs)
        )

    visit = truth.of_visit([result.truth for result in results])
    prediction = predictions.of_visit(analysed.predictions, analysed.referral, protocol)
    pairs = confusion.pairs(confusion.visit_grades(references, protocol), visit, prediction)
    results[0].visit_pairs.extend(pairs)
    results[0].failures.extend(analysed.failures)
    if len(results) > 1:
        results[0].observations.extend((VISIT + name, row) for name, row in _verdicts(kind, visit, prediction, pairs))
    return results


def _verdicts(kind: Kind, labelled: Truth, prediction: Prediction, pairs: Sequence[Pair]) -> list[Observation]:
    grades = photographs.grades if kind is Kind.PHOTOGRAPH else scans.grades
    return [*referrals(labelled, prediction), *grades(labelled, prediction), *confusion.agreement(pairs)]
