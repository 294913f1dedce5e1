"""Scores what the pipeline made of a study: each eye, and the visit as a whole."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from amdnode.domain.images import Kind
from amdnode.evaluation import answers, confusion, photographs, scans, truth
from amdnode.evaluation.answers import Answer
from amdnode.evaluation.cases import Case, LabelledStudy
from amdnode.evaluation.confusion import Pair
from amdnode.evaluation.observations import Observation, referrals
from amdnode.evaluation.running import Analysed, analyse
from amdnode.evaluation.truth import Truth
from amdnode.grading.protocol import Protocol
from amdnode.nets.engine import Models

VISIT = "visit_"  # starts the name of each figure that counts visits


@dataclass(frozen=True, eq=False)
class CaseResult:
    """What is kept of a case: no pixels. A study's first case also holds what was observed of the whole visit."""

    study: LabelledStudy
    case: Case
    truth: Truth
    answer: Answer
    observations: list[Observation]
    pairs: list[Pair]
    visit_pairs: list[Pair] = field(default_factory=list)


def run_studies(studies: Iterable[LabelledStudy], models: Models, protocol: Protocol) -> Iterator[list[CaseResult]]:
    """Several at once, to keep the cores busy."""
    return models.each(partial(_run, models, protocol), studies)


def _run(models: Models, protocol: Protocol, study: LabelledStudy) -> list[CaseResult]:
    return score(study, analyse(study, models, protocol), protocol)


def score(study: LabelledStudy, analysed: Analysed, protocol: Protocol) -> list[CaseResult]:
    kind, results, references = study.cases[0].kind, [], []
    for case, answer in zip(study.cases, analysed.answers, strict=True):
        images = analysed.images[case]
        if kind is Kind.PHOTOGRAPH:
            analyses = {image.rows[0]: image.analysis for image in images}
            eye, seen = photographs.observe(case.photos, answer, analyses, analysed.histograms, study.lesions)
        elif images:
            eye, seen = scans.observe(Case(images[0].rows).scans, answer, images[0].analysis)
        else:
            eye, seen = scans.observe(case.scans, answer, None)
        references.append(confusion.reference_grades(case.photos, protocol))
        pairs = confusion.pairs(references[-1], eye, answer)
        results.append(CaseResult(study, case, eye, answer, [*seen, *_verdicts(kind, eye, answer, pairs)], pairs))

    visit = truth.of_visit([result.truth for result in results])
    answer = answers.of_visit(analysed.answers, analysed.referral, protocol)
    pairs = confusion.pairs(confusion.visit_grades(references, protocol), visit, answer)
    results[0].visit_pairs.extend(pairs)
    if len(results) > 1:
        results[0].observations.extend((VISIT + name, row) for name, row in _verdicts(kind, visit, answer, pairs))
    return results


def _verdicts(kind: Kind, labelled: Truth, answer: Answer, pairs: Sequence[Pair]) -> list[Observation]:
    grades = photographs.grades if kind is Kind.PHOTOGRAPH else scans.grades
    return [*referrals(labelled, answer), *grades(labelled, answer), *confusion.agreement(pairs)]
