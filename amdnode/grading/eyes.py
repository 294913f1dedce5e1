"""Every image of an eye, read or declined, to that eye's grades and referral."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from amdnode.domain.evidence import Call, Quality, Reading, Score
from amdnode.domain.images import Bearing, Declined, Laterality
from amdnode.domain.lesions import LESIONS
from amdnode.domain.referral import Referral
from amdnode.grading.protocol import Protocol
from amdnode.grading.rules import Verdict, combine, judge


@dataclass(frozen=True)
class Eye:
    laterality: Laterality | None
    referral: Referral
    quality: Quality  # of its best image
    verdicts: dict[str, Verdict]  # by scale; a scale that the images cannot speak to is left out
    scores: dict[str, Score]  # by sign; the highest among the usable images, or among all if none is
    neovascular: bool
    concerns: tuple[str, ...]  # reasons for review beside the abstentions
    notes: tuple[str, ...]
    not_assessed: tuple[str, ...]

    @property
    def amd_form(self) -> Literal["dry", "wet"] | None:
        """None without an AMD stage, or while neovascular AMD is in doubt."""
        if self.neovascular:
            return "wet"
        amd = self.verdicts.get("amd")
        return "dry" if amd and amd.grade and amd.supported and self.scores["neovascular"].call is Call.ABSENT else None


def grade_eyes(
    readings: Sequence[Reading], declined: Sequence[Declined], protocol: Protocol, age_years: int | None
) -> list[Eye]:
    eyes = []
    sides: tuple[Laterality | None, ...] = ("R", "L", None)
    for side in sides:
        own = [reading for reading in readings if reading.laterality == side]
        missed = [item for item in declined if item.laterality == side and _matters(item, own, readings)]
        if own or missed:
            eyes.append(_grade_eye(side, own, missed, protocol, age_years))
    return eyes


def judge_image(reading: Reading, protocol: Protocol, age_years: int | None) -> dict[str, Verdict]:
    scales = {name: scale for name, scale in protocol.scales.items() if reading.kind in scale.images}
    return {
        name: judge(reading, scale, protocol, age_years)
        for name, scale in scales.items()
        if scale.sign in reading.scores
    }


def _matters(item: Declined, own: list[Reading], study: Sequence[Reading]) -> bool:
    if item.bearing is Bearing.LOST:
        return item.laterality is None or all(reading.kind is not item.kind for reading in own)
    return item.bearing is Bearing.COMPANION and not (own if item.laterality else study)


def _grade_eye(
    side: Laterality | None, readings: list[Reading], missed: list[Declined], protocol: Protocol, age_years: int | None
) -> Eye:
    per_image = [judge_image(reading, protocol, age_years) for reading in readings]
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
    if "maculopathy" in verdicts and (oedema := verdicts.get("oedema")) and oedema.grade and oedema.supported:
        m1 = protocol.scales["maculopathy"].grades[-1]
        verdicts["maculopathy"] = Verdict(m1, (), oedema.confidence, m1.referral, grounds=oedema.grounds)
        scores["maculopathy"] = max(scores["oedema"], scores.get("maculopathy", scores["oedema"]))

    concerns = _concerns(readings, verdicts, protocol)
    needs_review = concerns or any(verdict.abstain for verdict in verdicts.values())
    supported = max(verdict.supported for verdict in verdicts.values())
    notes = [note for reading in readings for note in reading.notes]
    if age_years is None and readings:
        notes.append("age is unknown")
    if side is None:
        notes.append("the side is not recorded; these images may be of either eye, or of both")
    kinds = [reading.kind for reading in readings]
    unseen = [
        scale.title
        for name, scale in protocol.scales.items()
        if name not in verdicts and not {*kinds} & {*scale.images}
    ]
    return Eye(
        side,
        max(supported, protocol.review_referral) if needs_review else supported,
        max((reading.quality for reading in readings), default=Quality.UNUSABLE),
        verdicts,
        scores,
        any(reading.scores["neovascular"].call is Call.PRESENT for reading in readings),
        concerns,
        tuple(dict.fromkeys(notes)),
        tuple(dict.fromkeys(unseen + [item for kind in kinds for item in protocol.not_assessed[kind]])),
    )


def _highest(readings: list[Reading]) -> dict[str, Score]:
    signs = {sign for reading in readings for sign in reading.scores}
    return {sign: max(reading.scores[sign] for reading in readings if sign in reading.scores) for sign in signs}


def _concerns(readings: list[Reading], verdicts: dict[str, Verdict], protocol: Protocol) -> tuple[str, ...]:
    ruled = {name for scale in protocol.scales.values() for rule in scale.rules for name in rule.lesions}
    concerns = [
        f"{found.lesion.label} is outlined, and no protocol rule grades it"
        for reading in readings
        for found in reading.findings
        if found.lesion not in LESIONS and found.lesion.name not in ruled
    ]
    if any(reading.scores["other"].call is Call.PRESENT for reading in readings if "other" in reading.scores):
        concerns.append("another abnormality is suspected, such as cataract, glaucoma, myopic change or laser scars")
    concerns += [concern for verdict in verdicts.values() for concern in verdict.concerns]
    return tuple(dict.fromkeys(concerns))
