"""A study's result. The Python API returns it, the JSON is its dump, the ledger stores it and the console shows it.

The ledger holds results from earlier releases, so a new field needs a default.
"""

import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from amdnode.domain.clinical import ClinicalFacts
from amdnode.domain.images import Laterality
from amdnode.domain.referral import ReferralName as ReferralName
from amdnode.domain.visits import Omittable, Technique

type Course = Literal["drier", "the same", "wetter"]
type FluidState = Literal["present", "none", "uncertain"]
type FoveaMethod = Literal["pit", "learnt", "earlier_visit", "centre"]
type QualityName = Literal["usable", "below_standard", "unusable"]


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, from_attributes=True)


class ReasonResult(_FrozenModel):
    text: str
    referral: ReferralName


class FiredRule(_FrozenModel):
    name: str
    image: int  # from 1, in the eye's images
    lesions: list[int]  # numbers in that photograph's lesion table


class ScaleResult(_FrozenModel):
    """One scale's grade for one eye, or the reasons why there is none."""

    grade: str | None
    score: float | None
    confidence: float | None
    rule: FiredRule | None = None
    abstain: list[str]
    title: str = ""  # empty in the results of earlier releases, which lack the next four too
    meaning: str | None = None  # the grade in the protocol's words
    referral: ReferralName = "none"  # that this scale's evidence supports, with or without a grade
    abnormal: bool = False  # the evidence shows this disease
    possible: str | None = None  # a worse grade that is less likely than not, but not ruled out


class AmdResult(ScaleResult):
    neovascular: bool
    neovascular_score: float | None
    form: Literal["dry", "wet"] | None = None


class RetinopathyResult(ScaleResult):
    referable_score: float | None


class ZoneResult(_FrozenModel):
    name: str
    count: int
    largest_diameter_um: float
    area_mm2: float
    volume_mm3: Omittable[float] = None


class LargestLesion(_FrozenModel):
    diameter_um: float
    height_um: float
    section_mm2: float
    volume_mm3: Omittable[float] = None


class FindingResult(_FrozenModel):
    """All of one kind of lesion in one image."""

    lesion: str
    count: Omittable[int] = None
    field_percent: Omittable[float] = None
    bscan_count: Omittable[int] = None
    area_mm2: Omittable[float] = None
    volume_mm3: Omittable[float] = None
    zones: Omittable[list[ZoneResult]] = None
    largest: Omittable[LargestLesion] = None
    label: Omittable[str] = None  # this and the colour only for a site's own lesion
    rgb: Omittable[tuple[int, int, int]] = None


class LesionResult(_FrozenModel):
    """A row of a photograph's lesion table."""

    number: int
    lesion: str
    diameter_um: float
    area_mm2: float | None
    fovea_dd: float | None
    quadrant: str | None
    centre: tuple[float, float] | None


class FoveaResult(_FrozenModel):
    """On a photograph its `centre`; on OCT its `column` and `bscan`."""

    centre: Omittable[tuple[float, float]] = None
    column: Omittable[float] = None
    bscan: Omittable[float] = None
    method: Omittable[FoveaMethod] = None
    seen: bool


class DiscResult(_FrozenModel):
    centre: tuple[float, float]
    diameter_px: float
    seen: bool


class BscanCounts(_FrozenModel):
    sent: int
    left_out: int


class SectorResult(_FrozenModel):
    thickness_um: float
    volume_mm3: float


class ImageResult(_FrozenModel):
    kind: Literal["photograph", "OCT"]
    device: str = ""
    sop_instance_uids: list[str]
    quality: QualityName
    quality_problems: list[str] = []
    grades: dict[str, str | None]
    findings: list[FindingResult]
    fovea: Omittable[FoveaResult] = None
    disc: Omittable[DiscResult] = None
    sizes_estimated_from: Omittable[Literal["disc", "pixel_spacing"]] = None
    lesions: Omittable[list[LesionResult]] = None
    dirt_spots: Omittable[int] = None  # left out of a photograph as dirt in the camera
    bscans: Omittable[BscanCounts] = None
    centre_point_um: Omittable[float] = None
    etdrs: Omittable[dict[str, SectorResult]] = None
    referral: ReferralName = "none"  # the most that it shows or suggests
    values: dict[str, float] = {}  # the measurements that are followed over time
    fluid: Omittable[FluidState] = None
    key_bscan: Omittable[int] = None  # the one on the page, from 0, in the order of their positions
    key_frame: Omittable[str] = None  # the same, as a viewer counts it


class EarlierVisit(_FrozenModel):
    study_instance_uid: str
    date: datetime.date
    not_compared: str | None
    technique: Technique
    grades: dict[str, str]
    fluid: bool | None
    values: dict[str, float]
    signed: bool = False  # its grades are a person's


class StageChangeResult(_FrozenModel):
    scale: str
    before: str
    now: str
    worse: bool
    since: datetime.date | None = None
    signed: bool = False  # the earlier grade is a person's


class DifferenceResult(_FrozenModel):
    measure: str
    before: float
    now: float
    per_year: float | None
    beyond_repeatability: bool
    limit: float | None = None  # of repeatability, if it is known


class ChangeResult(_FrozenModel):
    technique: Technique
    earlier: list[EarlierVisit]
    since: str | None
    stages: list[StageChangeResult]
    differences: list[DifferenceResult]
    new_fluid: bool
    course: Course | None = None
    date: datetime.date | None = None  # this and the next three are this study's
    grades: dict[str, str] = {}
    fluid: bool | None = None
    values: dict[str, float] = {}


class EyeResult(_FrozenModel):
    """Each further scale of the protocol is an attribute too, such as `icdr`."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, ScaleResult] = Field(init=False)

    laterality: Laterality | None
    referral: ReferralName
    quality: QualityName
    amd: Omittable[AmdResult] = None
    retinopathy: Omittable[RetinopathyResult] = None
    maculopathy: Omittable[ScaleResult] = None
    oedema: Omittable[ScaleResult] = None
    other_score: Omittable[float] = None
    review_reasons: list[str]
    notes: list[str]
    not_assessed: list[str]
    images: list[ImageResult]
    change: list[ChangeResult] = []
    reasons: list[ReasonResult] = []  # the review reasons and every other remark, most urgent first
    sign_scores: dict[str, float] = {}
    clinical: Omittable[ClinicalFacts] = None

    @property
    def scales(self) -> dict[str, ScaleResult]:
        """Those that the eye's images can speak to, by name."""
        return {name: value for name, value in self if isinstance(value, ScaleResult)}


class SimplifiedScoreResult(_FrozenModel):
    """Lowest and highest, or the reason why there is no score."""

    points: tuple[int, int] | None
    five_year_percent: tuple[float, float] | None
    reason: str | None


class DeclinedResult(_FrozenModel):
    sop_instance_uid: str
    reason: str
    device: str = ""


class StudyResult(_FrozenModel):
    study_instance_uid: str
    referral: ReferralName
    eyes: list[EyeResult]
    simplified_score: Omittable[SimplifiedScoreResult] = None
    declined: list[DeclinedResult]
    revision: int
    notes: list[str]
    made_by: dict[str, str]
    disclaimer: str
    reasons: list[ReasonResult] = []  # for a referral that is no single eye's

    @property
    def images(self) -> list[ImageResult]:
        return [image for eye in self.eyes for image in eye.images]
