"""One scale's verdict on one image, and on all the images of an eye."""

from dataclasses import dataclass, field, replace

from amdnode.domain.evidence import SIGN_NAMES, Call, Reading
from amdnode.domain.referral import Referral
from amdnode.grading.protocol import Grade, Protocol, Rule, Scale


@dataclass(frozen=True)
class Grounds:
    """The rule that gave a grade, and the rows of the image's lesion table that it fired on."""

    rule: Rule
    rows: tuple[int, ...]
    reading: Reading = field(repr=False, compare=False)


@dataclass(frozen=True)
class Verdict:
    """A grade, or the reasons why there is none."""

    grade: Grade | None
    abstain: tuple[str, ...] = ()
    confidence: float | None = None
    supported: Referral = Referral.NONE  # by the evidence, whether or not the grade is withheld
    suspected: Referral = Referral.NONE  # by what is unsure or withheld
    grounds: Grounds | None = None
    doubts: tuple[str, ...] = ()  # why a person should check whether the grade is worse

    def withheld(self, reason: str, suspected: Referral = Referral.NONE) -> "Verdict":
        return Verdict(
            None, (*self.abstain, *self.doubts, reason), None, self.supported, max(self.suspected, suspected)
        )

    @property
    def concerns(self) -> tuple[str, ...]:
        return (self.grounds.rule.name, *self.doubts) if self.grounds and self.grounds.rule.review else self.doubts


def judge(reading: Reading, scale: Scale, protocol: Protocol, age_years: int | None) -> Verdict:
    verdict = _with_doubts(_apply_rules(reading, scale), reading, scale)
    young = age_years is not None and age_years < protocol.youngest_amd_years
    if scale.sign == "amd" and young and verdict.grade not in (None, scale.grades[0]):
        verdict = verdict.withheld(f"signs of AMD under the age of {protocol.youngest_amd_years} are not staged")
    if blind := reading.quality_problem or (reading.macula_problem if scale.needs_macula else None):
        # Doubt is to be expected of a poor image, and must not overrule a good one. What it plainly shows counts.
        verdict = Verdict(None, (blind,), supported=verdict.supported)
    if reading.side_problem:
        verdict = verdict.withheld(reading.side_problem, Referral.URGENT)
    return verdict


def combine(verdicts: list[Verdict], scale: Scale) -> Verdict:
    """The most severe grade, unless an image with no grade points to something that needs more.

    Fields overlap, so lesions are never added up across them.
    """
    graded = [((scale.grades.index(v.grade), _reviewed(v), v.confidence or 0), v) for v in verdicts if v.grade]
    worst = max(graded, key=lambda entry: entry[0])[1] if graded else None
    supported = max(v.supported for v in verdicts)
    unsettled = [v for v in verdicts if not worst or max(v.supported, v.suspected) > worst.supported]
    if reasons := [reason for v in unsettled for reason in v.abstain]:
        return Verdict(None, tuple(dict.fromkeys(reasons)), None, supported)
    assert worst
    return replace(worst, supported=supported, doubts=tuple(dict.fromkeys(d for v in unsettled for d in v.doubts)))


def _reviewed(verdict: Verdict) -> bool:
    return bool(verdict.grounds and verdict.grounds.rule.review)


def _call(reading: Reading, sign: str | None) -> Call:
    if sign is None:
        return Call.PRESENT
    return reading.scores[sign].call if sign in reading.scores else Call.ABSENT


def _apply_rules(reading: Reading, scale: Scale) -> Verdict:
    """The most severe rule that fires; among equals, one that asks for review, and then the first."""
    fired = [
        Grounds(rule, rows, reading)
        for rule in scale.rules
        if _call(reading, rule.sign) is Call.PRESENT and ((rows := rule.met_by(reading.spots)) or not rule.lesions)
    ]
    score, disease, mildest = reading.scores[scale.sign], SIGN_NAMES[scale.sign], scale.grades[1].referral
    grounds = max(fired, key=lambda g: (scale.grades.index(scale.grade_of(g.rule)), g.rule.review), default=None)
    if grounds and (grade := scale.grade_of(grounds.rule)) != scale.grades[0]:
        probability = reading.scores.get(grounds.rule.sign or scale.sign, score).probability
        confidence = probability * _clearness(grade, reading, scale)
        return Verdict(grade, confidence=confidence, supported=grade.referral, grounds=grounds)
    if score.call is Call.PRESENT and not grounds:
        reason = f"the classifier sees {disease}, but no lesion that would grade it was outlined"
        return Verdict(None, (reason,), supported=mildest, suspected=Referral.ROUTINE)
    if scale.sign in reading.contradicted:
        reason = f"the classifier sees no {disease}, but its lesions were outlined; look at the overlay"
        return Verdict(None, (reason,), suspected=max(mildest, Referral.ROUTINE))
    return Verdict(
        scale.grades[0], confidence=1 - score.probability, supported=scale.grades[0].referral, grounds=grounds
    )


def _clearness(grade: Grade, reading: Reading, scale: Scale) -> float:
    """In fuzzy logic, how true it is that some rule gives this grade and that none gives a worse one."""
    degrees = [0.0] * len(scale.grades)
    for rule in scale.rules:
        if _call(reading, rule.sign) is Call.PRESENT:
            rank = scale.grades.index(scale.grade_of(rule))
            degrees[rank] = max(degrees[rank], rule.degree(reading.spots))
    own, *worse = degrees[scale.grades.index(grade) :]
    return min(own, 1 - max(worse, default=0))


def _with_doubts(verdict: Verdict, reading: Reading, scale: Scale) -> Verdict:
    """A sign in doubt withholds "no disease". A grade of disease is a lower bound, so it stands, and is reviewed."""
    doubted = [
        (scale.grade_of(rule).referral, rule.sign)
        for rule in scale.rules
        if rule.sign and _call(reading, rule.sign) is Call.UNSURE and (rule.sign == scale.sign or not rule.lesions)
    ]
    referral, sign = max(doubted, key=lambda entry: entry[0], default=(Referral.NONE, scale.sign))
    if referral <= verdict.supported:
        return verdict
    reason = f"{SIGN_NAMES[sign]} can be neither confirmed nor ruled out; a person should look"
    if verdict.grade in (None, scale.grades[0]):
        return verdict.withheld(reason, referral)
    return replace(verdict, suspected=referral, doubts=(reason,))
