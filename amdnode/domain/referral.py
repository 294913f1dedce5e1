"""How soon an eye should be seen."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

type ReferralName = Literal["none", "routine", "review", "urgent"]


class Referral(IntEnum):
    NONE = 0
    ROUTINE = 1
    REVIEW = 2
    URGENT = 3

    def __str__(self) -> str:
        return self.name.lower()

    @classmethod
    def named(cls, name: object) -> Referral:
        if str(name).upper() not in cls.__members__:
            raise ValueError(f"use one of {', '.join(map(str, cls))}")
        return cls[str(name).upper()]


@dataclass(frozen=True)
class Reason:
    """Something that a reader must be told, and the referral that it calls for."""

    text: str
    referral: Referral
