"""What the quality model's scores mean for a photograph."""

import cv2

from amdnode.domain.evidence import Call, Landmarks, Quality, Score
from amdnode.domain.images import EYE_NAMES, OUTER_EYE, Laterality, Refusal
from amdnode.fundus.field import Field

FAULTS = {
    "dark": "too dark to grade; dilate the pupil or raise the flash",
    "blurred": "too blurred or hazy to grade; refocus",
    "glare": "washed out by glare; realign the camera",
}
_SMALLEST_FIELD_PX = 300
_SURE_TO_INFER, _SURE_TO_DISPUTE = 0.9, 0.99
_CLEAR_OF_EDGE_DD = 0.75


def refuse_other_pictures(checks: dict[str, Score]) -> None:
    if checks["not_fundus"].call is not Call.PRESENT:
        return
    if checks["anterior"].probability > 0.5:
        raise Refusal(OUTER_EYE)
    raise Refusal("the pixels show no colour fundus photograph, but a scan, a report or something else")


def quality_problem(checks: dict[str, Score], field_px: int) -> str | None:
    if field_px < _SMALLEST_FIELD_PX:
        return f"the fundus is under {_SMALLEST_FIELD_PX} pixels across; send the full-size photograph"
    if checks["ungradable"].call is Call.PRESENT:
        return (
            f"the photograph is {FAULTS[max(FAULTS, key=lambda fault: checks[fault].probability)]}, then take it again"
        )
    if checks["not_fundus"].call is Call.UNSURE:
        return "this may not be a colour fundus photograph; look at the image"
    return None


def macula_problem(checks: dict[str, Score], field: Field, landmarks: Landmarks) -> str | None:
    inside_px = cv2.pointPolygonTest(field.outline, landmarks.fovea, measureDist=True)
    if checks["no_macula"].call is Call.PRESENT or inside_px < _CLEAR_OF_EDGE_DD * landmarks.disc_diameter_px:
        return "there is no clear view of the macula; take a macula-centred photograph"
    return None


def overall_quality(checks: dict[str, Score], problem: str | None) -> Quality:
    if problem:
        return Quality.UNUSABLE
    return Quality.BELOW_STANDARD if checks["imperfect"].probability > 0.5 else Quality.USABLE


def _seen_side(checks: dict[str, Score], sureness: float) -> Laterality | None:
    left = checks["left"].probability
    return "L" if left >= sureness else "R" if 1 - left >= sureness else None


def settle_side(
    stated: Laterality | None, checks: dict[str, Score], *, trusted: bool
) -> tuple[Laterality | None, str | None]:
    """The eye that the photograph is filed under, and what is wrong with that, if anything."""
    if not stated:
        return _seen_side(checks, _SURE_TO_INFER) if trusted else None, None
    if trusted and (seen := _seen_side(checks, _SURE_TO_DISPUTE)) and seen != stated:
        return stated, f"the header says {EYE_NAMES[stated]} but the photograph shows a {EYE_NAMES[seen]}; check it"
    return stated, None
