"""Waits that are stored as times of day, and must end even if the system clock is set back."""

from typing import Any

DAY = 86400


def is_due(at: Any, now: float, longest_wait: float) -> Any:
    """For a number or a column. A time further ahead than the longest wait was written before the clock went back."""
    return (at <= now) | (at > now + longest_wait + 1)


def back_off(failures: int, longest_wait: float) -> float:
    """1, 2, 4 ... seconds."""
    return min(2.0 ** min(failures - 1, 16), longest_wait)
