"""What is kept of a study after its images are gone, so that later studies can be compared with it."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, Field

from amdnode.domain.images import Laterality
from amdnode.domain.signed import SignedGrade

# No key, and no null. It is no `type` statement, since pydantic would ignore its field settings there.
_Value = TypeVar("_Value")
Omittable = Annotated[_Value | None, Field(exclude_if=lambda value: value is None)]
type Technique = Literal["photograph", "OCT volume", "OCT lines"]
# Each measurement's name in a report, and its unit.
MEASURES = {
    "drusen_area_mm2": ("Drusen area in the macula", "mm²"),
    "lesion_area_mm2": ("Diabetic lesion area in the macula", "mm²"),
    "drusen_volume_mm3": ("Drusen volume in the central 5 mm", "mm³"),
    "detachment_volume_mm3": ("Volume of detachments", "mm³"),
    "fluid_volume_mm3": ("Volume of fluid", "mm³"),
    "central_thickness_um": ("Central subfield thickness", "µm"),
    "centre_point_um": ("Thickness at the fovea", "µm"),
    "central_subfield_bm_um": ("Central subfield thickness to Bruch's membrane", "µm"),
    "centre_point_bm_um": ("Thickness at the fovea to Bruch's membrane", "µm"),
    "intraretinal_fluid_1mm_nl": ("Intraretinal fluid in the central 1 mm", "nl"),
    "intraretinal_fluid_6mm_nl": ("Intraretinal fluid in the central 6 mm", "nl"),
    "subretinal_fluid_1mm_nl": ("Subretinal fluid in the central 1 mm", "nl"),
    "subretinal_fluid_6mm_nl": ("Subretinal fluid in the central 6 mm", "nl"),
    "detachment_1mm_nl": ("Detachment in the central 1 mm", "nl"),
    "detachment_6mm_nl": ("Detachment in the central 6 mm", "nl"),
    "atrophy_area_mm2": ("Area of atrophy", "mm²"),
    "atrophy_root_mm": ("Square root of the area of atrophy", "mm"),
    "atrophy_fovea_mm": ("Distance from atrophy to the fovea", "mm"),
}


class Patient(BaseModel, frozen=True):
    """Two studies are of one patient only if all three agree."""

    id: str
    issuer: str
    birth_date: str

    @property
    def is_identified(self) -> bool:
        return bool(self.id and self.birth_date)


class EyeRecord(BaseModel, frozen=True):
    """One eye, as one device saw it by one technique."""

    laterality: Laterality | None  # an eye of unknown side is remembered, but never compared
    technique: Technique
    device: str
    models: str  # a digest of the bundles that read it
    protocol: str
    grades: dict[str, str]  # by scale; one that was withheld is left out
    confidence: dict[str, float]
    fluid: bool | None  # None where the images cannot say, or it is uncertain
    values: dict[str, float]  # by the keys of MEASURES
    withheld: Omittable[dict[str, str]] = None  # grades of disease that the evidence showed, but were not stated
    fovea_offset_mm: Omittable[tuple[float, float]] = None  # from the centre of a volume, where the fovea was seen
    urgent: Omittable[tuple[str, ...]] = None  # the scales whose evidence was urgent; None in earlier releases
    bscan: Omittable[str] = None  # of a scan with lesions, its key B-scan as a small JPEG in base 64

    @property
    def subject(self) -> tuple[str | None, str, str]:
        """A visit has one record for each."""
        return self.laterality, self.technique, self.device

    def unlike(self, other: EyeRecord) -> str | None:
        """Why its figures cannot be set against those of another record of the same eye and technique."""
        if self.device != other.device:
            return "another device"
        return "another model version" if self.models != other.models else None


class Visit(BaseModel, frozen=True):
    study_uid: str
    patient: Patient
    taken: datetime
    source: tuple[str, str, str]  # one of its images, to refer to: class, series and instance UID
    records: tuple[EyeRecord, ...]
    signed: Omittable[SignedGrade] = None

    @property
    def sides(self) -> set[Laterality | None]:
        """The eyes that it may show."""
        sides = {record.laterality for record in self.records}
        sides |= {eye.laterality for eye in self.signed.eyes} if self.signed else set()
        return {"R", "L", None} if None in sides else sides

    def earlier_among(self, visits: Iterable[Visit]) -> tuple[Visit, ...]:
        """Those of the same patient that were taken before this one and show one of its eyes, oldest first."""
        history = history_of(self.patient, self.study_uid, self.taken, visits)
        found = [visit for visit in history if visit.taken < self.taken and self.sides & visit.sides]
        return tuple(sorted(found, key=lambda visit: (visit.taken, visit.study_uid)))


def history_of(patient: Patient, study_uid: str, taken: datetime | None, visits: Iterable[Visit]) -> list[Visit]:
    """The patient's other visits that may have come before this study. Without its date, any may have."""
    return [
        visit
        for visit in visits
        if patient.is_identified
        and visit.patient == patient
        and visit.study_uid != study_uid
        and (taken is None or visit.taken <= taken)
    ]
