"""What a person's grades mean under the protocol."""

from collections.abc import Mapping

from amdnode.domain.referral import Referral
from amdnode.grading.protocol import Grade, Protocol, Scale


def signed_grade(scale: Scale, name: str, *, atrophic: bool) -> Grade | None:
    """None if the scale has no such grade, as after an edit of the protocol."""
    if atrophic and (rules := [rule for rule in scale.rules if (rule.sign, rule.grade) == ("atrophy", name)]):
        return scale.grade_of(rules[0])
    return next((grade for grade in scale.grades if grade.grade == name), None)


def referral_for(grades: Mapping[str, str | None], protocol: Protocol, atrophic: bool = False) -> Referral:
    """The referral that the protocol gives an eye with these grades. An ungradable eye is never cleared."""
    found = [
        signed_grade(protocol.scales[scale], name, atrophic=atrophic) if name and scale in protocol.scales else None
        for scale, name in grades.items()
    ]
    referrals = (grade.referral if grade else protocol.review_referral for grade in found)
    return max(referrals, default=protocol.review_referral)
