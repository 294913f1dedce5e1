"""One scale's verdict on one image, and on all the images of an eye."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from amdnode.domain.evidence import SIGN_NAMES, Call, Reading
from amdnode.domain.images import Kind
from amdnode.domain.lesions import SUSPICIOUS
from amdnode.domain.referral import Reason, Referral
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
    seen: Grade | None = None  # the grade of disease that the evidence shows, whether or not it is withheld
    possible: Grade | None = None  # a worse grade that is less likely than not, but not ruled out
    doubts: tuple[Reason, ...] = ()  # why a stated grade may be worse, each with the referral if it is
    unstated: tuple[Reason, ...] = ()  # what supports a referral although no stated grade says so

    def withheld(self, reason: str, suspected: Referral = Referral.NONE) -> Verdict:
        unstated = self.unstated
        if self.grade and self.grade.referral and self.grounds:
            rule = self.grounds.rule
            unstated += (Reason(f"signs of {SIGN_NAMES[rule.sign]}" if rule.sign else rule.name, self.grade.referral),)
        abstain = (*self.abstain, *(doubt.text for doubt in self.doubts), reason)
        suspected = max(self.suspected, suspected)
        return Verdict(None, abstain, None, self.supported, suspected, None, self.seen, self.possible, (), unstated)

    @property
    def asks_for_review(self) -> bool:
        return bool(self.grounds and self.grounds.rule.review)


def judge(
    reading: Reading, scale: Scale, protocol: Protocol, age_years: int | None, acuity_logmar: float | None = None
) -> Verdict:
    rules = [rule for rule in scale.rules if rule.applies_at(acuity_logmar)]
    blind = reading.quality_problem or (reading.macula_problem if scale.needs_macula else None)
    verdict = _with_doubts(_apply_rules(reading, scale, rules), reading, scale, rules, protocol, blind=bool(blind))
    if scale.sign in reading.contradicted and not max(verdict.supported, verdict.suspected):
        reason = f"the classifier sees no {SIGN_NAMES[scale.sign]}, but its lesions were outlined; look at the overlay"
        verdict = _doubted(verdict, Reason(reason, Referral.ROUTINE))
    if scale.sign == "oedema" and reading.fluid_state == "uncertain" and verdict.grade and not verdict.seen:
        verdict = verdict.withheld("fluid is uncertain: the classifier and the outlines disagree", Referral.ROUTINE)
    young = age_years is not None and age_years < protocol.youngest_amd_years
    if scale.sign == "amd" and young and verdict.grade and verdict.seen:
        reason = f"signs of AMD under the age of {protocol.youngest_amd_years} are not staged"
        verdict = verdict.withheld(reason, Referral.ROUTINE)
    if blind:
        # Doubt is to be expected of a poor image, and must not overrule a good one. What it plainly shows counts.
        verdict = replace(verdict.withheld(blind), abstain=(blind,), suspected=Referral.NONE, possible=None)
    if reading.side_problem:
        verdict = verdict.withheld(reading.side_problem, Referral.URGENT)
    return verdict


def combine(verdicts: list[Verdict], scale: Scale) -> Verdict:
    """The most severe grade. An image with no grade that points to something worse withholds a grade of no disease,
    and puts a grade of disease in doubt.

    Fields overlap, so lesions are never added up across them.
    """
    graded = [((scale.severity(v.grade), v.asks_for_review, v.confidence or 0), v) for v in verdicts if v.grade]
    worst = max(graded, key=lambda entry: entry[0])[1] if graded else None
    stated = worst.grade.referral if worst and worst.grade else Referral.NONE
    unsettled = [v for v in verdicts if not worst or max(v.supported, v.suspected) > stated]
    # One image's doubt adds nothing to another's strong suspicion of the same sign.
    said = {reason.text for v in verdicts for reason in v.unstated}
    outdone = {_in_doubt(sign) for sign in SIGN_NAMES if _suspected(sign) in said}
    reasons = [Reason(text, max(v.supported, v.suspected)) for v in unsettled for text in v.abstain]
    reasons = [reason for reason in reasons if reason.text not in outdone]
    seen = max((v.seen for v in verdicts if v.seen), key=scale.severity, default=None)
    possible = max((v.possible for v in verdicts if v.possible), key=scale.severity, default=None)
    if worst and (worst.seen or not reasons):
        doubts = [doubt for v in unsettled for doubt in v.doubts if doubt.text not in outdone]
        verdict = replace(worst, doubts=_distinct([*reasons, *doubts]))
    else:
        verdict = Verdict(None, tuple(dict.fromkeys(reason.text for reason in reasons)))
    return replace(
        verdict,
        supported=max(v.supported for v in verdicts),
        suspected=max(v.suspected for v in verdicts),
        seen=seen,
        possible=None if possible and seen and scale.severity(possible) <= scale.severity(seen) else possible,
        unstated=_distinct(reason for v in unsettled for reason in v.unstated if reason.text not in outdone),
    )


def _distinct(reasons: Iterable[Reason]) -> tuple[Reason, ...]:
    return tuple(dict.fromkeys(reasons))


def _apply_rules(reading: Reading, scale: Scale, rules: list[Rule]) -> Verdict:
    """The most severe rule that fires; among equals, one that asks for review, and then the first."""
    rules = [rule for rule in rules if not rule.sign or reading.call(rule.sign) is Call.PRESENT]
    fired = [Grounds(rule, rows, reading) for rule in rules if (rows := rule.met_by(reading)) or not rule.lesions]
    grounds = max(fired, key=lambda g: (scale.severity(scale.grade_of(g.rule)), g.rule.review), default=None)
    if grounds and (grade := scale.grade_of(grounds.rule)).grade != scale.grades[0].grade:
        sign = grounds.rule.sign
        confidence = min(reading.scores[sign].probability, _clearness(grade, reading, scale, rules)) if sign else None
        return Verdict(grade, confidence=confidence, supported=grade.referral, grounds=grounds, seen=grade)
    if reading.call(scale.sign) is Call.PRESENT and not grounds:
        reason = f"the classifier sees {SIGN_NAMES[scale.sign]}, but no lesion that would grade it was outlined"
        return Verdict(None, (reason,), supported=scale.grades[1].referral, suspected=Referral.ROUTINE)
    clear, confidence = scale.grades[0], 1 - reading.scores[scale.sign].probability
    return Verdict(clear, confidence=confidence, supported=clear.referral, grounds=grounds)


def _clearness(grade: Grade, reading: Reading, scale: Scale, rules: list[Rule]) -> float:
    """In fuzzy logic, how true it is that some rule gives this grade and that none gives a worse one."""
    degrees = [0.0] * len(scale.grades)
    for rule in rules:
        rank = scale.rank(rule.grade)
        degrees[rank] = max(degrees[rank], rule.degree(reading))
    own, *worse = degrees[scale.rank(grade.grade) :]
    return min(own, 1 - max(worse, default=0))


def _with_doubts(
    verdict: Verdict, reading: Reading, scale: Scale, rules: list[Rule], protocol: Protocol, *, blind: bool
) -> Verdict:
    """A sign in doubt matters only if it would refer the eye more urgently were it present."""
    doubted = list(_would_fire(reading, rules, protocol))
    if not doubted:
        could_refer = any(rule.sign == scale.sign and scale.grade_of(rule).referral for rule in rules)
        unstaged = could_refer and reading.call(scale.sign) is Call.UNSURE and not verdict.seen
        return _doubted(verdict, Reason(_in_doubt(scale.sign), Referral.ROUTINE)) if unstaged else verdict

    def strongly_suspected(rule: Rule) -> bool:
        score = reading.scores[rule.sign or scale.sign]
        high = reading.kind is Kind.PHOTOGRAPH and not blind and score.probability >= protocol.strongly_suspected_from
        return scale.grade_of(rule).referral is Referral.URGENT and (high or score.call is Call.PRESENT)

    rule = max(doubted, key=lambda one: (strongly_suspected(one), scale.severity(scale.grade_of(one))))
    grade, sign = scale.grade_of(rule), rule.sign or scale.sign
    if scale.severity(grade) > scale.severity(verdict.seen or scale.grades[0]):
        verdict = replace(verdict, possible=grade)
    if grade.referral <= verdict.supported:
        return verdict
    reason = Reason(_suspected(sign) if strongly_suspected(rule) else _in_doubt(sign), grade.referral)
    if not strongly_suspected(rule) and not (rule.doubt_suffices and verdict.supported and not blind):
        return _doubted(verdict, reason)
    verdict = replace(verdict, supported=grade.referral, unstated=(reason,))
    return verdict if verdict.seen else verdict.withheld(reason.text)


def _would_fire(reading: Reading, rules: list[Rule], protocol: Protocol) -> Iterator[Rule]:
    """The rules that lack only a sign in doubt.

    A doubted disease's lesions are outlined as suspicious areas. Those stand in for a rule's lesions only where its
    sign would refer the eye by itself, so that faint outlines are never the cause of a review.
    """
    for rule in rules:
        if rule.sign and not rule.review and reading.call(rule.sign) is Call.UNSURE:
            stand_ins = (SUSPICIOUS.name,) if protocol.refers_alone(rule.sign) else ()
            if not rule.lesions or rule.model_copy(update={"lesions": rule.lesions + stand_ins}).met_by(reading):
                yield rule


def _suspected(sign: str) -> str:
    return f"{SIGN_NAMES[sign]} is strongly suspected"


def _in_doubt(sign: str) -> str:
    return f"{SIGN_NAMES[sign]} can be neither confirmed nor ruled out"


def _doubted(verdict: Verdict, doubt: Reason) -> Verdict:
    """A doubt withholds "no disease". A grade of disease is a lower bound, so it stands."""
    if verdict.grade and verdict.seen:
        return replace(verdict, suspected=max(verdict.suspected, doubt.referral), doubts=(*verdict.doubts, doubt))
    return verdict.withheld(doubt.text, doubt.referral)
