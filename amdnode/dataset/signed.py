"""Grades that were signed in the console, as rows of a table of grades."""

from collections.abc import Iterator

from amdnode.dataset.grades import Entry
from amdnode.dataset.keywords import ATROPHY, NORMAL
from amdnode.dataset.nhs import nhs_labels
from amdnode.dataset.vocabulary import VALUES
from amdnode.domain.results import StudyResult
from amdnode.domain.signed import SignedEye, SignedGrade

_CLEAR = ("none", "R0", "M0", "absent")


def signed_entries(signed: SignedGrade, seen: StudyResult) -> Iterator[Entry]:
    """`seen` is the result that the grader had. It says whose an image is, even if its header names no side."""
    study = seen.study_instance_uid
    for eye in signed.eyes:
        cells = _labels(eye) | ({"eye": eye.laterality} if eye.laterality else {})
        images = [image for one in seen.eyes if one.laterality == eye.laterality for image in one.images]
        for image in images:
            yield Entry(f"study {study}", cells | {"image": image.sop_instance_uids[0]}, {})
        if not images and eye.laterality:
            yield Entry(f"study {study}", cells | {"study": study}, {})


def _labels(eye: SignedEye) -> dict[str, str]:
    """A grade that only a site's own protocol knows gives no label."""
    grades = eye.grades
    labels: dict[str, str] = {}
    for scale, column in (("retinopathy", "nhs_r"), ("maculopathy", "nhs_m")):
        if scale in grades:
            labels |= nhs_labels(column, grades[scale] or "U", column_is_nhs=True)
    if (icdr := grades.get("icdr")) in VALUES["dr"]:
        labels["dr"] = VALUES["dr"][icdr]
    if (amd := grades.get("amd")) == "late":
        labels |= {"amd": "dry", "keywords": ATROPHY} if eye.atrophic else {"amd": "wet"}
    elif amd in VALUES["amd"]:
        labels["amd"] = VALUES["amd"][amd]
    healthy = (
        eye.referral == "none"
        and amd == "none"
        and all(grade in _CLEAR for scale, grade in grades.items() if scale != "areds")
    )
    if healthy:
        labels |= {"keywords": NORMAL, "diagnosis": "normal"}
    elif grades.get("oedema") == "present" and labels.get("amd") != "wet":
        labels["diagnosis"] = "dme"
    elif grades.get("oedema") == "absent" and labels.get("amd") in (None, "none"):
        labels["diagnosis"] = "no_dme"
    return labels
