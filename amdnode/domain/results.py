"""A study's result. The Python API returns it, the JSON is its dump, the ledger stores it and the console shows it.

The ledger holds results from earlier releases, so a new field needs a default.
"""

from datetime import date
from typing import Annotated, Literal, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from amdnode.domain.images import Laterality
from amdnode.domain.visits import Technique

Value = TypeVar("Value")
Omittable: TypeAlias = Annotated[Value | None, Field(exclude_if=lambda value: value is None)]  # no key, and no null
ReferralName: TypeAlias = Literal["none", "routine", "review", "urgent"]
QualityName: TypeAlias = Literal["usable", "below_standard", "unusable"]


class _Result(BaseModel):
    model_config = ConfigDict(frozen=True, from_attributes=True)


class FiredRule(_Result):
    name: str
    image: int  # from 1, in the eye's images
    lesions: list[int]  # numbers in that photograph's lesion table


class ScaleResult(_Result):
    """One scale's grade for one eye, or the reasons why there is none."""

    grade: str | None
    score: float | None
    confidence: float | None
    rule: FiredRule | None = None
    abstain: list[str]


class AmdResult(ScaleResult):
    neovascular: bool
    neovascular_score: float | None
    form: Literal["dry", "wet"] | None = None


class RetinopathyResult(ScaleResult):
    referable_score: float | None


class ZoneResult(_Result):
    name: str
    count: int
    largest_diameter_um: float
    area_mm2: float
    volume_mm3: Omittable[float] = None


class LargestLesion(_Result):
    diameter_um: float
    height_um: float
    section_mm2: float
    volume_mm3: Omittable[float] = None


class FindingResult(_Result):
    """All of one kind of lesion in one image."""

    lesion: str
    count: Omittable[int] = None
    field_percent: Omittable[float] = None
    bscan_count: Omittable[int] = None
    area_mm2: Omittable[float] = None
    volume_mm3: Omittable[float] = None
    zones: Omittable[list[ZoneResult]] = None
    largest: Omittable[LargestLesion] = None


class LesionResult(_Result):
    """A row of a photograph's lesion table."""

    number: int
    lesion: str
    diameter_um: float
    area_mm2: float | None
    fovea_dd: float | None
    quadrant: str | None
    centre: tuple[float, float] | None


class FoveaResult(_Result):
    """On a photograph its `centre`; on OCT its `column` and `bscan`."""

    centre: Omittable[tuple[float, float]] = None
    column: Omittable[float] = None
    bscan: Omittable[float] = None
    seen: bool


class DiscResult(_Result):
    centre: tuple[float, float]
    diameter_px: float
    seen: bool


class BscanCounts(_Result):
    sent: int
    left_out: int


class SectorResult(_Result):
    thickness_um: float
    volume_mm3: float


class ImageResult(_Result):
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
    bscans: Omittable[BscanCounts] = None
    centre_point_um: Omittable[float] = None
    etdrs: Omittable[dict[str, SectorResult]] = None


class EarlierVisit(_Result):
    study_instance_uid: str
    date: date
    not_compared: str | None
    technique: Technique
    grades: dict[str, str]
    fluid: bool | None
    values: dict[str, float]


class StageChangeResult(_Result):
    scale: str
    before: str
    now: str
    worse: bool


class DifferenceResult(_Result):
    measure: str
    before: float
    now: float
    per_year: float | None
    beyond_repeatability: bool


class ChangeResult(_Result):
    technique: Technique
    earlier: list[EarlierVisit]
    since: str | None
    stages: list[StageChangeResult]
    differences: list[DifferenceResult]
    new_fluid: bool


class EyeResult(_Result):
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

    @property
    def scales(self) -> dict[str, ScaleResult]:
        """Those that the eye's images can speak to, by name."""
        return {name: value for name, value in self if isinstance(value, ScaleResult)}


class SimplifiedScoreResult(_Result):
    """Lowest and highest, or the reason why there is no score."""

    points: tuple[int, int] | None
    five_year_percent: tuple[float, float] | None
    reason: str | None


class DeclinedResult(_Result):
    sop_instance_uid: str
    reason: str
    device: str = ""


class StudyResult(_Result):
    study_instance_uid: str
    referral: ReferralName
    eyes: list[EyeResult]
    simplified_score: Omittable[SimplifiedScoreResult] = None
    declined: list[DeclinedResult]
    revision: int
    notes: list[str]
    made_by: dict[str, str]
    disclaimer: str

    @property
    def images(self) -> list[ImageResult]:
        return [image for eye in self.eyes for image in eye.images]
