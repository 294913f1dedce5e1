"""What the pipeline said of an eye or of a whole visit, in the terms that are scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from amdnode.domain.evidence import Call, Quality, Reading, Score
from amdnode.domain.referral import Referral
from amdnode.grading.eyes import Eye
from amdnode.grading.protocol import Protocol

UNGRADED = "U"
_NOT_REFERABLE = ("R0", "R1", "M0", "none", "mild", "early")


@dataclass(frozen=True)
class Prediction:
    """The defaults are those of an eye with no image accepted."""

    referral: Referral
    quality: Quality = Quality.UNUSABLE
    grades: Mapping[str, str | None] = field(default_factory=dict)  # by scale; None if it was withheld
    ruled_out: frozenset[str] = frozenset()  # the scales that have their lowest grade
    scores: Mapping[str, Score] = field(default_factory=dict)  # by sign
    neovascular: bool = False
    abstained: bool = True
    lesions: frozenset[str] = frozenset()  # the kinds that are outlined
    reasons: tuple[str, ...] = ()  # for abstaining, or for review

    def probability(self, sign: str) -> float:
        """An eye that no model could score is referred, so it counts as the most suspicious."""
        return self.scores[sign].probability if sign in self.scores else 1

    def suspects(self, sign: str) -> bool:
        """Whether the sign is present or in doubt."""
        return sign in self.scores and self.scores[sign].call > Call.ABSENT

    def diagnoses(self, scale: str) -> bool:
        """Whether it gives a grade of disease."""
        return bool(self.grades.get(scale)) and scale not in self.ruled_out


def of_eye(eye: Eye, readings: Sequence[Reading], protocol: Protocol) -> Prediction:
    abstentions = [reason for verdict in eye.verdicts.values() for reason in verdict.abstain]
    return Prediction(
        eye.referral,
        eye.quality,
        {name: verdict.grade.grade if verdict.grade else None for name, verdict in eye.verdicts.items()},
        frozenset(name for name, verdict in eye.verdicts.items() if verdict.grade == protocol.scales[name].grades[0]),
        dict(sorted(eye.scores.items())),
        eye.neovascular,
        bool(abstentions),
        frozenset(finding.lesion.name for reading in readings for finding in reading.findings),
        tuple(dict.fromkeys([*abstentions, *eye.concerns])),
    )


def of_visit(eyes: Sequence[Prediction], referral: Referral, protocol: Protocol) -> Prediction:
    """The worse eye's on each count, with the study's own referral."""
    grades = {
        scale: worst_grade([eye.grades.get(scale) or UNGRADED for eye in eyes], scale, protocol)
        for scale in {scale for eye in eyes for scale in eye.grades}
    }
    signs = set.intersection(*(set(eye.scores) for eye in eyes))
    return Prediction(
        referral,
        min(eye.quality for eye in eyes),
        {scale: None if grade == UNGRADED else grade for scale, grade in grades.items()},
        frozenset.intersection(*(eye.ruled_out for eye in eyes)),
        {sign: max(eye.scores[sign] for eye in eyes) for sign in signs},
        any(eye.neovascular for eye in eyes),
        any(eye.abstained for eye in eyes),
        frozenset.union(*(eye.lesions for eye in eyes)),
    )


def worst_grade(grades: Sequence[str], scale: str, protocol: Protocol) -> str:
    """As screening programmes grade a visit: referable disease in one eye outranks no grade in the other, and no
    grade outranks disease that is not referable."""
    order = [grade.grade for grade in protocol.scales[scale].grades]

    def gravity(grade: str) -> tuple[bool, bool, int]:
        referable = grade not in (*_NOT_REFERABLE, UNGRADED)
        return referable, grade == UNGRADED, order.index(grade) if grade in order else 0

    return max(grades, key=gravity)
