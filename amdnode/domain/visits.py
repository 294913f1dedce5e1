"""What is kept of a study after its images are gone, so that later studies can be compared with it."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, TypeAlias

from pydantic import BaseModel

from amdnode.domain.images import Laterality

Technique: TypeAlias = Literal["photograph", "OCT volume", "OCT lines"]
# Each measurement's name in a report, and its unit.
MEASURES = {
    "drusen_area_mm2": ("Drusen area in the macula", "mm²"),
    "lesion_area_mm2": ("Diabetic lesion area in the macula", "mm²"),
    "drusen_volume_mm3": ("Drusen volume in the central 5 mm", "mm³"),
    "detachment_volume_mm3": ("Volume of detachments", "mm³"),
    "fluid_volume_mm3": ("Volume of fluid", "mm³"),
    "central_thickness_um": ("Central subfield thickness", "µm"),
    "centre_point_um": ("Thickness at the fovea", "µm"),
}


class Patient(BaseModel, frozen=True):
    """Two studies are of one patient only if all three agree."""

    id: str
    issuer: str
    birth_date: str

    @property
    def is_identified(self) -> bool:
        return bool(self.id and self.birth_date)


class Record(BaseModel, frozen=True):
    """One eye, as one device saw it by one technique."""

    laterality: Laterality
    technique: Technique
    device: str
    models: str  # a digest of the bundles that read it
    protocol: str
    grades: dict[str, str]  # by scale; one that was withheld is left out
    confidence: dict[str, float]
    fluid: bool | None  # None where the images cannot say
    values: dict[str, float]  # by the keys of MEASURES

    @property
    def subject(self) -> tuple[str, str, str]:
        """A visit has one record for each."""
        return self.laterality, self.technique, self.device

    def unlike(self, other: "Record") -> str | None:
        """Why its figures cannot be set against those of another record of the same eye and technique."""
        if self.device != other.device:
            return "another device"
        return "another model version" if self.models != other.models else None


class Visit(BaseModel, frozen=True):
    study_uid: str
    patient: Patient
    taken: datetime
    source: tuple[str, str, str]  # one of its images, to refer to: class, series and instance UID
    records: tuple[Record, ...]

    def earlier_among(self, visits: Iterable["Visit"]) -> tuple["Visit", ...]:
        """Those of the same patient that were taken before this one and show one of its eyes, oldest first."""
        sides = {record.laterality for record in self.records}
        found = [
            visit
            for visit in visits
            if self.patient.is_identified
            and visit.patient == self.patient
            and visit.study_uid != self.study_uid
            and visit.taken < self.taken
            and sides & {record.laterality for record in visit.records}
        ]
        return tuple(sorted(found, key=lambda visit: (visit.taken, visit.study_uid)))
