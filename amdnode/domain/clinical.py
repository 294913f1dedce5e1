"""What a clinician knows of an eye, and no image shows."""

from datetime import date

from pydantic import BaseModel

from amdnode.domain.images import Laterality
from amdnode.domain.visits import Patient


class ClinicalFacts(BaseModel, frozen=True, allow_inf_nan=False):
    """As they stood at one visit."""

    laterality: Laterality
    acuity_logmar: float | None = None  # 6/12 is 0.3, and higher is worse
    under_treatment: bool = False
    injections: tuple[date, ...] = ()
    patient: Patient | None = None  # if given, the facts apply to no other patient's study
