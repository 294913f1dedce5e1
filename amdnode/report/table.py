"""A study's result as rows of a table: one an eye."""

from collections.abc import Iterable
from typing import get_args

from amdnode.domain.lesions import LESIONS, PHOTOGRAPH_LESIONS, Lesion
from amdnode.domain.results import EyeResult, ImageResult, QualityName, StudyResult
from amdnode.domain.visits import MEASURES

Row = dict[str, object]
SCALES = ("amd", "areds", "retinopathy", "icdr", "maculopathy", "oedema")
_SIDES = ("superior", "nasal", "inferior", "temporal")
_SECTORS = ("centre", *(f"{ring}_{side}" for ring in ("inner", "outer") for side in _SIDES))
_OCT_LESIONS = tuple(lesion for lesion in LESIONS if lesion.scan_value)
_LESION_MEASURES = {
    "photograph": (PHOTOGRAPH_LESIONS, ("count", "area_mm2")),
    "OCT": (_OCT_LESIONS, ("bscan_count", "area_mm2", "volume_mm3")),
}


def columns(scales: Iterable[str] = SCALES) -> tuple[str, ...]:
    """A site's protocol may have other scales than the shipped ones."""
    return (
        *("study_instance_uid", "study_referral", "eye", "referral", "quality"),
        *(f"{scale}_{part}" for scale in scales for part in ("grade", "score")),
        *("neovascular", "neovascular_score", "referable_score", "other_score", "photographs", "scans", "bscans"),
        *(
            _lesion_column(kind, lesion.name, measure)
            for kind, (lesions, measures) in _LESION_MEASURES.items()
            for lesion in lesions
            for measure in measures
        ),
        *(f"thickness_{sector}_um" for sector in _SECTORS),
        *MEASURES,
        *("abstain", "review_reasons", "declined", "notes", "protocol"),
    )


def eye_rows(result: StudyResult) -> list[Row]:
    """A study with no eye has one row too. A column that a row lacks was not assessed, which is not zero."""
    study: Row = {
        "study_instance_uid": result.study_instance_uid,
        "study_referral": result.referral,
        "declined": _joined(item.reason for item in result.declined),
        "protocol": result.made_by.get("protocol"),
    }
    eyes = [_eye(eye) | {"notes": _joined([*eye.notes, *result.notes])} for eye in result.eyes]
    return [study | eye for eye in eyes] or [study | {"study_referral": None, "notes": _joined(result.notes)}]


def _eye(eye: EyeResult) -> Row:
    photographs, scans = ([image for image in eye.images if image.kind == kind] for kind in _LESION_MEASURES)
    row: Row = {
        "eye": eye.laterality,
        "referral": eye.referral,
        "quality": eye.quality,
        "other_score": eye.other_score,
        "photographs": len(photographs),
        "scans": len(scans),
        "bscans": sum(scan.bscans.sent for scan in scans if scan.bscans),
        "abstain": _joined(reason for scale in eye.scales.values() for reason in scale.abstain),
        "review_reasons": _joined(eye.review_reasons),
    }
    for name, scale in eye.scales.items():
        row |= {f"{name}_grade": scale.grade or "not graded", f"{name}_score": scale.score}
    if eye.amd and eye.amd.neovascular_score is not None:
        row |= {"neovascular": eye.amd.neovascular, "neovascular_score": eye.amd.neovascular_score}
    if eye.retinopathy:
        row["referable_score"] = eye.retinopathy.referable_score
    for images in (photographs, scans):
        if usable := [image for image in images if image.quality != "unusable"]:
            row |= _measurements(max(usable, key=_worth), eye)
    return row


def _worth(image: ImageResult) -> tuple[bool, int, int]:
    """Fields overlap, so one image of each kind is measured: of the macula, the best, with the most lesions."""
    return (
        bool(image.etdrs if image.kind == "OCT" else image.fovea and image.fovea.seen),
        -get_args(QualityName.__value__).index(image.quality),
        sum(finding.count or 0 for finding in image.findings),
    )


def _measurements(image: ImageResult, eye: EyeResult) -> Row:
    lesions, measures = _LESION_MEASURES[image.kind]
    found = {finding.lesion: finding for finding in image.findings}
    row: Row = {f"thickness_{name}_um": sector.thickness_um for name, sector in (image.etdrs or {}).items()}
    row |= image.values
    for lesion in (lesion for lesion in lesions if lesion.name in found or _was_looked_for(lesion, image, eye)):
        for measure in measures:
            absent = 0 if image.kind == "photograph" or image.etdrs or measure == "bscan_count" else None
            value = getattr(found[lesion.name], measure) if lesion.name in found else absent
            row[_lesion_column(image.kind, lesion.name, measure)] = value
    return row


def _was_looked_for(lesion: Lesion, image: ImageResult, eye: EyeResult) -> bool:
    """On a photograph, a disease that has no grade has its lesions outlined only as suspicious areas."""
    if image.kind == "photograph":
        return image.grades.get(lesion.sign or "") is not None
    return lesion.label.lower() not in eye.not_assessed


def _lesion_column(kind: str, lesion: str, measure: str) -> str:
    return f"{kind.lower()}_{lesion}_{measure}"


def _joined(sentences: Iterable[str]) -> str:
    return " | ".join(dict.fromkeys(sentences))


COLUMNS = columns()
