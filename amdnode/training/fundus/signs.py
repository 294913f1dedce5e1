"""What a labelled photograph teaches each output of the staging model. A new output is a row of `LABELS`.

A label between 0 and 1 is a guess from the kind of collection. It is trained on, but never validated against.
"""

from collections.abc import Callable
from functools import partial

from amdnode.dataset.keywords import ABNORMAL, ATROPHY, OTHER
from amdnode.dataset.tables import PhotoRow
from amdnode.domain.lesions import DIABETIC

_AMD = {"none": 0, "drusen": 0.7, "dry": 1, "wet": 1, "unspecified": 1}
_MAY_BE_LATE_AMD = ("macular scar",)
_SELDOM, _RARELY = 0.03, 0.003


def _has_ungraded_retinopathy(row: PhotoRow) -> bool:
    outlined = any(lesion.photo_value in row.mask_values for lesion in DIABETIC)
    return row.dr is None and (outlined or row.mentions(("diabetic retinopathy",)))


def _retinopathy(least: int, if_ungraded: float | None, row: PhotoRow) -> float | None:
    """Whether the ICDR grade is `least` or worse."""
    if row.dr is not None:
        return row.dr >= least
    if _has_ungraded_retinopathy(row):
        return if_ungraded
    return _SELDOM / least**2 if row.keywords or row.amd else None


def _amd(row: PhotoRow) -> float | None:
    return _AMD[row.amd] if row.amd else None if row.mentions((*_MAY_BE_LATE_AMD, ATROPHY)) else _SELDOM


def _neovascular(row: PhotoRow) -> float | None:
    if row.amd == "unspecified" or row.mentions(_MAY_BE_LATE_AMD):
        return None
    return row.amd == "wet" if row.amd else _RARELY


def _atrophy(row: PhotoRow) -> float | None:
    if row.mentions((ATROPHY,)):
        return 1
    if row.amd not in (None, "none") or row.mentions((*_MAY_BE_LATE_AMD, "myopia", OTHER)):
        return _SELDOM if row.amd == "drusen" else None
    return 0 if row.is_normal else _RARELY


def _maculopathy(row: PhotoRow) -> float | None:
    if row.maculopathy is not None:
        return row.maculopathy
    return 0 if row.dr in (0, 1) else None


def _other(row: PhotoRow) -> float | None:
    if not row.keywords:
        return None if row.dr is None else _SELDOM
    # Glaucoma is diagnosed from more than a photograph, and many such discs look healthy.
    return 1 if row.mentions(ABNORMAL - {"glaucoma"}) else 0.75 if row.other_abnormality else 0


def _named(term: str, row: PhotoRow) -> float | None:
    if row.mentions((term,)):
        return 1
    return 0 if row.keywords and not row.mentions((OTHER,)) else _RARELY


LABELS: dict[str, Callable[[PhotoRow], float | None]] = {
    "amd": _amd,
    "neovascular": _neovascular,
    "atrophy": _atrophy,
    "retinopathy": partial(_retinopathy, 1, 0.97),
    "referable": partial(_retinopathy, 2, 0.85),
    "severe": partial(_retinopathy, 3, None),
    "proliferative": partial(_retinopathy, 4, None),
    "maculopathy": _maculopathy,
    "other": _other,
    **{
        term.replace(" ", "_"): partial(_named, term)
        for term in (
            "glaucoma",
            "myopia",
            "cataract",
            "macular scar",
            "vein occlusion",
            "disc oedema",
            "retinal detachment",
        )
    },
}
