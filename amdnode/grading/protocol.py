"""What a grading protocol can say. It is data that a clinician can read, and holds no code."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from amdnode.domain.evidence import SIGN_NAMES, SIGNS, Reading
from amdnode.domain.images import Kind
from amdnode.domain.lesions import LESIONS, Spot
from amdnode.domain.referral import Referral
from amdnode.domain.visits import MEASURES

_DEGREES = 20
type OperatingPoint = Literal["sensitive", "balanced", "specific"]


def _one_of(names: Collection[str]) -> Callable[[str], str]:
    def check(name: str) -> str:
        if name not in names:
            raise ValueError(f"use one of {', '.join(names)}")
        return name

    return check


def _outlined(name: str, info: ValidationInfo) -> str:
    """A rule on a lesion that no model outlines would never fire, and so call it absent."""
    return _one_of([*(lesion.name for lesion in LESIONS), *(info.context or ())])(name)


def _label(text: str) -> str:
    if re.search(r"[\x00-\x1f\\]", text) or not 0 < len(text.encode()) <= 64:
        raise ValueError("use 1 to 64 bytes on one line, and no backslash")
    return text


NamedReferral = Annotated[Referral, BeforeValidator(Referral.named)]
Sign = Annotated[str, AfterValidator(_one_of(SIGN_NAMES))]
LesionName = Annotated[str, AfterValidator(_outlined)]
Measure = Annotated[str, AfterValidator(_one_of(MEASURES))]
Label = Annotated[str, AfterValidator(_label)]  # it becomes a DICOM code or code meaning
Size = Annotated[float, Field(gt=0, strict=True)]
Probability = Annotated[float, Field(ge=0, le=1, strict=True)]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True, allow_inf_nan=False)


class Grade(Part):
    grade: Label
    code: Label | None = None
    meaning: Label
    referral: NamedReferral


def _disc_quadrant(spot: Spot, reading: Reading) -> tuple[bool, bool] | None:
    if not (spot.centre and reading.landmarks):
        return None
    disc = reading.landmarks.disc_centre
    return spot.centre[0] > disc[0], spot.centre[1] > disc[1]


class Form(Part):
    """A form of a grade, with its own wording and referral: late AMD can be neovascular or atrophic."""

    code: Label
    meaning: Label
    referral: NamedReferral


class Criterion(Part):
    """A demand on the lesion table. A lesion whose distance or quadrant is unknown meets any demand on it."""

    lesions: tuple[LesionName, ...] = ()
    over_um: Size | None = None
    give_or_take_um: Size | None = None  # how soft `over_um` is
    within_dd: Size | None = None
    at_least: Annotated[int, Field(ge=1, strict=True)] = 1
    in_each_quadrant: bool = False  # around the fovea
    in_one_quadrant: bool = False  # around the optic disc
    likelier_than: Probability | None = None
    area_over_mm2: Size | None = None

    def met_by(self, reading: Reading) -> tuple[int, ...]:
        """The rows of the lesion table that meet it, counted from 1; none if they are too few."""
        rows = {
            number: spot
            for number, spot in enumerate(reading.spots, 1)
            if spot.lesion.name in self.lesions
            and spot.diameter_um > (self.over_um or 0)
            and (self.within_dd is None or (spot.fovea_dd or 0) <= self.within_dd)
            and (self.likelier_than is None or spot.probability > self.likelier_than)
        }
        if self.in_one_quadrant:
            places = {number: _disc_quadrant(spot, reading) for number, spot in rows.items()}
            counts = Counter(place for place in places.values() if place)
            fullest = max(counts, key=counts.__getitem__, default=None)
            rows = {number: spot for number, spot in rows.items() if places[number] in (fullest, None)}
        count = len(rows)
        if self.in_each_quadrant:
            quadrants = Counter(spot.quadrant for spot in rows.values())
            count = quadrants.pop(None, 0) + (min(quadrants.values()) if len(quadrants) == 4 else 0)
        area = sum(spot.area_mm2 or 0 for spot in rows.values())
        return tuple(rows) if count >= self.at_least and area > (self.area_over_mm2 or -1) else ()

    def degree(self, reading: Reading) -> float:
        """How surely it is met, from 0 to 1. It is a half where the deciding lesion is just as wide as the limit."""
        if not self.lesions or not self.over_um or not self.give_or_take_um:
            return float(not self.lesions or bool(self.met_by(reading)))
        limits = self.over_um + self.give_or_take_um * np.linspace(-1, 1, 2 * _DEGREES + 1)[1::2]
        return float(np.mean([bool(self.model_copy(update={"over_um": um}).met_by(reading)) for um in limits]))

    @model_validator(mode="after")
    def _limits_need_lesions(self) -> Self:
        if not self.lesions and (limits := self.model_fields_set & Criterion.model_fields.keys() - {"lesions"}):
            raise ValueError(f"{min(limits)} needs a list of lesions")
        return self


class Rule(Criterion):
    name: Annotated[str, Field(min_length=1)]
    grade: str
    sign: Sign | None = None
    review: bool = False
    doubt_suffices: bool = False  # in an eye that the scale refers anyway, a doubt about the sign gives this referral
    form: Form | None = None
    acuity_from_logmar: float | None = None  # only if the acuity is known, and this or worse
    acuity_unknown: bool = False  # only while no acuity is known

    def applies_at(self, acuity_logmar: float | None) -> bool:
        if acuity_logmar is None:
            return self.acuity_from_logmar is None
        poor_enough = self.acuity_from_logmar is None or round(acuity_logmar, 2) >= self.acuity_from_logmar
        return poor_enough and not self.acuity_unknown

    @model_validator(mode="after")
    def _demands_something(self) -> Self:
        if not self.sign and not self.lesions:
            raise ValueError("give it a sign, lesions or both")
        return self


class Scale(Part):
    title: Label
    images: Annotated[tuple[Kind, ...], Field(min_length=1)]
    sign: Sign
    needs_macula: bool
    grades: Annotated[tuple[Grade, ...], Field(min_length=2)]  # mildest first
    rules: Annotated[tuple[Rule, ...], Field(min_length=1)]

    def grade_of(self, rule: Rule) -> Grade:
        grade = self.grades[self.rank(rule.grade)]
        return grade.model_copy(update=dict(rule.form)) if rule.form else grade

    def rank(self, name: str) -> int:
        return [grade.grade for grade in self.grades].index(name)

    def severity(self, grade: Grade) -> tuple[Referral, int]:
        return grade.referral, self.rank(grade.grade)

    @property
    def forms(self) -> list[Grade]:
        """Its grades, and then their other forms."""
        return list(dict.fromkeys([*self.grades, *map(self.grade_of, self.rules)]))

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        names, referrals = [grade.grade for grade in self.grades], [grade.referral for grade in self.grades]
        if len(set(names)) < len(names) or referrals != sorted(referrals):
            raise ValueError("list each grade once, mildest first, with no referral lower than the one before")
        if unknown := [rule for rule in self.rules if rule.grade not in names]:
            raise ValueError(f'the rule "{unknown[0].name}" gives {unknown[0].grade}; use one of {", ".join(names)}')
        for kind in self.images:
            if foreign := {self.sign, *(rule.sign or self.sign for rule in self.rules)} - {*SIGNS[kind]}:
                raise ValueError(f"no model gives the sign {min(foreign)} for the image kind {kind.value}")
        return self


class Handling(Part):
    """Of a sign that no rule reads."""

    present: NamedReferral
    possible: NamedReferral
    mimicked_by_poor_image: bool = False


class SimplifiedScore(Part):
    scale: str  # both eyes need a grade on it
    large: Criterion
    medium: Criterion
    five_year_risk_percent: tuple[Size, Size, Size, Size, Size]


class Repeatability(Part):
    """Two measurements of an unchanged eye may differ by `floor`, or by `share` of their mean if that is more."""

    floor: Size
    share: Annotated[float, Field(ge=0, lt=2)]

    def limit(self, before: float, now: float) -> float:
        return max(self.floor, self.share * (before + now) / 2)


class Change(Part):
    worse_referral: NamedReferral
    new_fluid_with_amd_referral: NamedReferral
    least_confidence: Annotated[float, Field(ge=0, le=1)]
    treated_referral: Annotated[NamedReferral, Field(gt=Referral.NONE)] = Referral.ROUTINE
    lasting: dict[str, tuple[str, ...]] = {"amd": ("late",), "retinopathy": ("R3",), "icdr": ("proliferative",)}
    repeatability: dict[Measure, Repeatability]


class Protocol(Part):
    """All the protocol files together."""

    identity: str  # their names, versions and checksum
    disc_diameter_um: Annotated[float, Field(ge=1000, le=2500)]
    youngest_amd_years: Annotated[int, Field(ge=0, le=130, strict=True)]
    review_referral: Annotated[NamedReferral, Field(gt=Referral.NONE)]
    not_assessed: Annotated[dict[Kind, tuple[str, ...]], Field(min_length=len(Kind))]
    operating_point: OperatingPoint = "balanced"
    require_both_eyes: bool = False
    strongly_suspected_from: Probability = 0.15
    scales: dict[str, Scale]
    signs: dict[Sign, Handling] = {}
    change: Change
    simplified_score: SimplifiedScore | None = None

    def is_graded(self, sign: str, kind: Kind) -> bool:
        scales = (scale for scale in self.scales.values() if kind in scale.images)
        return any(sign in (scale.sign, *(rule.sign for rule in scale.rules)) for scale in scales)

    def refers_alone(self, sign: str) -> bool:
        return any(
            rule.sign == sign and not rule.lesions and scale.grade_of(rule).referral
            for scale in self.scales.values()
            for rule in scale.rules
        )

    def handling(self, sign: str) -> Handling:
        """No sign passes unseen because a site's files are older than its models."""
        return self.signs.get(sign) or Handling(present=self.review_referral, possible=self.review_referral)
