"""How soon an eye should be seen."""

from enum import IntEnum


class Referral(IntEnum):
    NONE = 0
    ROUTINE = 1
    REVIEW = 2
    URGENT = 3

    def __str__(self) -> str:
        return self.name.lower()

    @classmethod
    def named(cls, name: object) -> "Referral":
        if str(name).upper() not in cls.__members__:
            raise ValueError(f"use one of {', '.join(map(str, cls))}")
        return cls[str(name).upper()]
