"""The AREDS simplified score: one figure for both eyes, with its five-year risk of late AMD."""

from collections.abc import Sequence
from dataclasses import dataclass

from amdnode.domain.evidence import Reading
from amdnode.domain.images import Kind
from amdnode.grading.eyes import Eye
from amdnode.grading.protocol import Criterion, Protocol

_PIGMENT_POINTS = 2  # one an eye, and never assessed


@dataclass(frozen=True)
class Risk:
    """Lowest and highest, or the reason why there is no score."""

    points: tuple[int, int] | None = None
    five_year_percent: tuple[float, float] | None = None
    reason: str | None = None


def _is_late(eye: Eye, protocol: Protocol) -> bool:
    amd = eye.verdicts.get("amd")
    return bool(amd and amd.seen and amd.seen.grade == protocol.scales["amd"].grades[-1].grade)


def simplified_score(
    eyes: Sequence[Eye], readings: Sequence[Reading], protocol: Protocol, age_years: int | None
) -> Risk | None:
    """None if the protocol has no such score, or the study no photograph."""
    rules = protocol.simplified_score
    photographs = [reading for reading in readings if reading.kind is Kind.PHOTOGRAPH]
    if not rules or not photographs:
        return None
    if any(eye.neovascular or _is_late(eye, protocol) for eye in eyes):
        return Risk(reason="an eye already has late AMD")
    if age_years is not None and age_years < protocol.youngest_amd_years:
        return Risk(reason=f"it does not apply under the age of {protocol.youngest_amd_years}")
    verdicts = [eye.verdicts.get(rules.scale) for eye in eyes if eye.laterality]
    if sum(bool(verdict and verdict.grade and not verdict.doubts) for verdict in verdicts) < 2:
        return Risk(reason="it needs a graded photograph of each eye")
    clear = [reading for reading in photographs if not (reading.quality_problem or reading.macula_problem)]

    def eyes_with(criterion: Criterion) -> int:
        return len({reading.laterality for reading in clear if criterion.met_by(reading)} - {None})

    least = eyes_with(rules.large) or eyes_with(rules.medium) // 2
    if not least and not any(verdict and verdict.seen for verdict in verdicts):
        return Risk(reason="neither eye has AMD")
    most = least + _PIGMENT_POINTS
    return Risk((least, most), (rules.five_year_risk_percent[least], rules.five_year_risk_percent[most]))
