"""What the signs outside the grading scales, such as a suspected detachment, mean for an eye."""

from collections.abc import Iterator

from amdnode.domain.evidence import SIGN_TABLE, Call, Quality, Reading
from amdnode.domain.referral import Reason, Referral
from amdnode.grading.protocol import Protocol


def sign_reasons(reading: Reading, protocol: Protocol) -> Iterator[Reason]:
    """A general sign, such as another abnormality, is worded by the names that are suspected under it."""
    found = {name: referral for name, referral in _referrals(reading, protocol).items() if referral is not None}
    for name, referral in found.items():
        sign, present = SIGN_TABLE[name], reading.call(name) is Call.PRESENT
        named = [one for one in found if SIGN_TABLE[one].under == name]
        if any(found[one] >= referral for one in named) or (sign.under and not present and not referral):
            continue
        if reading.quality is Quality.BELOW_STANDARD and protocol.handling(name).mimicked_by_poor_image:
            yield Reason(f"the {reading.kind.value} is of poor quality, so {sign.label} cannot be ruled out", referral)
        elif present and not referral:
            yield Reason(f"signs of {sign.label}", referral)
        elif referral:
            examples = f", such as {' or '.join(SIGN_TABLE[one].label for one in named)}" if named else ""
            yield Reason(f"{sign.label} is {'suspected' if present else 'possible'}{examples}", referral)


def _referrals(reading: Reading, protocol: Protocol) -> dict[str, Referral | None]:
    """By sign; None for one that is absent, or that an unusable image could have caused."""
    referrals: dict[str, Referral | None] = {}
    for name in SIGN_TABLE:
        if (call := reading.call(name)) is Call.ABSENT or protocol.is_graded(name, reading.kind):
            continue
        handling = protocol.handling(name)
        excused = reading.quality_problem and (handling.mimicked_by_poor_image or call is Call.UNSURE)
        referrals[name] = None if excused else handling.present if call is Call.PRESENT else handling.possible
    return referrals
