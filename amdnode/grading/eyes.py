"""Every image of an eye, read or declined, to that eye's grades and referral."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from amdnode.domain.clinical import ClinicalFacts
from amdnode.domain.evidence import SIGN_TABLE, Call, Quality, Reading, Score
from amdnode.domain.images import EYE_NAMES, Bearing, Declined, Laterality
from amdnode.domain.lesions import LESIONS
from amdnode.domain.referral import Reason, Referral
from amdnode.grading.protocol import Protocol
from amdnode.grading.rules import Verdict, combine, judge
from amdnode.grading.signs import sign_reasons


@dataclass(frozen=True)
class Eye:
    laterality: Laterality | None
    quality: Quality  # of its best image
    verdicts: dict[str, Verdict]  # by scale; a scale that the images cannot speak to is left out
    scores: dict[str, Score]  # by sign; the highest among the usable images, or among all if none is
    neovascular: bool
    reasons: tuple[Reason, ...]  # all that bears on the referral beside the stated grades and the abstentions
    notes: tuple[str, ...]
    not_assessed: tuple[str, ...]
    abstention_referral: Referral
    incomplete: bool = False  # an image that might show disease was not read
    clinical: ClinicalFacts | None = None

    @property
    def referral(self) -> Referral:
        referrals = [verdict.supported for verdict in self.verdicts.values()] + [one.referral for one in self.reasons]
        if not self.verdicts or any(verdict.abstain for verdict in self.verdicts.values()):
            referrals.append(self.abstention_referral)
        return max(referrals)

    @property
    def concerns(self) -> tuple[str, ...]:
        return tuple(reason.text for reason in self.reasons if reason.referral)

    @property
    def amd_form(self) -> Literal["dry", "wet"] | None:
        """None without an AMD stage, or unless every image rules neovascular AMD out."""
        if self.neovascular:
            return "wet"
        amd, wet = self.verdicts.get("amd"), self.scores.get("neovascular")
        ruled_out = wet and wet.call is Call.ABSENT and not self.incomplete
        return "dry" if amd and amd.grade and amd.seen and ruled_out else None

    def with_reasons(self, reasons: Iterable[Reason]) -> Eye:
        """Most urgent first, and each once."""
        ordered = sorted([*self.reasons, *reasons], key=lambda reason: -reason.referral)
        distinct: dict[str, Reason] = {}
        for reason in ordered:
            distinct.setdefault(reason.text, reason)
        return replace(self, reasons=tuple(distinct.values()))


def grade_eyes(
    readings: Sequence[Reading],
    declined: Sequence[Declined],
    protocol: Protocol,
    age_years: int | None,
    clinical: Sequence[ClinicalFacts] = (),
) -> list[Eye]:
    eyes = []
    sides: tuple[Laterality | None, ...] = ("R", "L", None)
    for side in sides:
        own = [reading for reading in readings if reading.laterality == side]
        missed = [item for item in declined if item.laterality == side and _matters(item, own, readings)]
        if own or missed:
            eyes.append(_grade_eye(side, own, missed, protocol, age_years, _facts_of(side, clinical)))
    return eyes


def judge_image(
    reading: Reading, protocol: Protocol, age_years: int | None, clinical: Sequence[ClinicalFacts] = ()
) -> dict[str, Verdict]:
    facts = _facts_of(reading.laterality, clinical)
    return {
        name: judge(reading, scale, protocol, age_years, facts.acuity_logmar if facts else None)
        for name, scale in protocol.scales.items()
        if reading.kind in scale.images and scale.sign in reading.scores
    }


def missing_eyes(eyes: Sequence[Eye], protocol: Protocol) -> list[Reason]:
    """For a site that requires both eyes, the reasons why a study with fewer is not cleared."""
    imaged = {eye.laterality for eye in eyes}
    sides: tuple[Laterality, ...] = ("R", "L")
    return [
        Reason(
            f"both eyes are required, and no image is known to be of the {EYE_NAMES[side]}", protocol.review_referral
        )
        for side in sides
        if eyes and protocol.require_both_eyes and side not in imaged
    ]


def _facts_of(side: Laterality | None, clinical: Sequence[ClinicalFacts]) -> ClinicalFacts | None:
    return next((facts for facts in clinical if facts.laterality == side), None)


def _matters(item: Declined, own: list[Reading], study: Sequence[Reading]) -> bool:
    if item.bearing is Bearing.COMPANION:
        return not (own if item.laterality else study)
    return item.bearing is Bearing.LOST


def _grade_eye(
    side: Laterality | None,
    readings: list[Reading],
    missed: list[Declined],
    protocol: Protocol,
    age_years: int | None,
    facts: ClinicalFacts | None,
) -> Eye:
    per_image = [judge_image(reading, protocol, age_years, [facts] if facts else []) for reading in readings]
    per_image += [
        {name: Verdict(None, (item.reason,)) for name, scale in protocol.scales.items() if item.kind in scale.images}
        for item in missed
    ]
    verdicts = {
        name: combine(found, scale)
        for name, scale in protocol.scales.items()
        if (found := [image[name] for image in per_image if name in image])
    }
    scores = _highest(readings) | _highest([reading for reading in readings if not reading.quality_problem])
    if "amd" in scores and "atrophy" in scores:  # a case of AMD
        scores["amd"] = max(scores["amd"], scores["atrophy"])
    if "maculopathy" in verdicts and (oedema := verdicts.get("oedema")) and oedema.grade and oedema.seen:
        m1 = protocol.scales["maculopathy"].grades[-1]
        verdicts["maculopathy"] = Verdict(m1, (), oedema.confidence, m1.referral, grounds=oedema.grounds, seen=m1)
        scores["maculopathy"] = max(scores["oedema"], scores.get("maculopathy", scores["oedema"]))

    notes = [note for reading in readings for note in reading.notes]
    if age_years is None and readings:
        notes.append("age is unknown")
    if side is None:
        notes.append("the side is not recorded; these images may be of either eye, or of both")
    eye = Eye(
        side,
        max((reading.quality for reading in readings), default=Quality.UNUSABLE),
        verdicts,
        scores,
        any(_is_wet(reading) for reading in readings),
        (),
        tuple(dict.fromkeys(notes)),
        _not_assessed(readings, verdicts, protocol),
        protocol.review_referral,
        bool(missed),
        facts,
    )
    return eye.with_reasons([*_scale_reasons(verdicts, protocol), *_image_reasons(readings, missed, eye, protocol)])


def _is_wet(reading: Reading) -> bool:
    return reading.call("neovascular") is Call.PRESENT


def _highest(readings: list[Reading]) -> dict[str, Score]:
    """Each model has its own thresholds, so the highest call need not go with the highest probability."""
    by_sign: dict[str, list[Score]] = {}
    for reading in readings:
        for sign, score in reading.scores.items():
            by_sign.setdefault(sign, []).append(score)
    return {
        sign: Score(max(score.probability for score in scores), max(score.call for score in scores))
        for sign, scores in by_sign.items()
    }


def _scale_reasons(verdicts: dict[str, Verdict], protocol: Protocol) -> Iterator[Reason]:
    """A doubt sends the eye to review only if settling it could raise the eye's referral."""
    review = protocol.review_referral
    supported = max((verdict.supported for verdict in verdicts.values()), default=Referral.NONE)
    stated = {(protocol.scales[name].sign, one.grade.referral) for name, one in verdicts.items() if one.grade}
    for name, verdict in verdicts.items():
        # What one scale only suspects needs no mention where another scale of that disease states it.
        yield from (one for one in verdict.unstated if (protocol.scales[name].sign, one.referral) not in stated)
        for doubt in verdict.doubts:
            yield Reason(doubt.text, review if doubt.referral > supported else min(doubt.referral, review))
        if verdict.grounds and verdict.asks_for_review:
            yield Reason(verdict.grounds.rule.name, review)


def _image_reasons(readings: list[Reading], missed: list[Declined], eye: Eye, protocol: Protocol) -> Iterator[Reason]:
    review = protocol.review_referral
    said = {reason for verdict in eye.verdicts.values() for reason in verdict.abstain}
    for item in missed:
        if item.reason not in said:
            yield Reason(f"an image that might show disease was not read: {item.reason}", review)
    ruled = {name for scale in protocol.scales.values() for rule in scale.rules for name in rule.lesions}
    for reading in readings:
        yield from sign_reasons(reading, protocol)
        for found in reading.findings:
            if found.lesion not in LESIONS and found.lesion.name not in ruled:
                yield Reason(f"{found.lesion.label} is outlined, and no protocol rule grades it", review)


def _not_assessed(readings: list[Reading], verdicts: dict[str, Verdict], protocol: Protocol) -> tuple[str, ...]:
    """Scales that need another kind of image, signs that the models in use lack, and what no model can see."""
    kinds = dict.fromkeys(reading.kind for reading in readings)
    scored = {sign for reading in readings for sign in reading.scores}
    scales = [
        scale.title
        for name, scale in protocol.scales.items()
        if name not in verdicts and not kinds.keys() & {*scale.images}
    ]
    signs = [
        sign.label
        for name, sign in SIGN_TABLE.items()
        # A named sign is covered by its general one. Oedema is left out of a scan with signs of neovascular AMD.
        if kinds.keys() & {*sign.kinds} and name != "oedema" and not _is_scored(name, readings)
    ]
    assessed = {SIGN_TABLE[name].label for name in scored & SIGN_TABLE.keys()}
    unseen = [item for kind in kinds for item in protocol.not_assessed[kind] if item not in assessed]
    return tuple(dict.fromkeys(scales + signs + unseen))


def _is_scored(name: str, readings: list[Reading]) -> bool:
    sign = SIGN_TABLE[name]
    return any(reading.scores.keys() & {name, sign.under} for reading in readings if reading.kind in sign.kinds)
