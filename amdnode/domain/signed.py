"""The final grades that a person gave a study."""

from datetime import datetime

from pydantic import BaseModel

from amdnode.domain.images import Laterality
from amdnode.domain.referral import Referral, ReferralName


class SignedEye(BaseModel, frozen=True):
    laterality: Laterality | None
    grades: dict[str, str | None]  # by scale; None if the grader found the eye ungradable on it
    referral: ReferralName
    atrophic: bool = False  # its late AMD is dry


class SignedGrade(BaseModel, frozen=True):
    version: int  # from 1; each amendment is the next
    revision: int  # of the result that the grader saw
    grader: str
    signed: datetime
    eyes: tuple[SignedEye, ...]
    comment: str = ""
    organization: str = ""

    @property
    def referral(self) -> Referral:
        return max((Referral.named(eye.referral) for eye in self.eyes), default=Referral.REVIEW)

    def eye(self, laterality: Laterality | None) -> SignedEye | None:
        return next((eye for eye in self.eyes if eye.laterality == laterality), None)
