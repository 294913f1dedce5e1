"""What the labels say of an eye or of a whole visit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from functools import reduce
from operator import or_

from amdnode.dataset.keywords import ABNORMAL
from amdnode.dataset.tables import PhotoRow, ScanRow

AMD_BY_GRAVITY = ("none", "drusen", "unspecified", "dry", "wet")
_DIAGNOSES_BY_GRAVITY = ("no_dme", "normal", "drusen", "dme", "wet")
_OTHER_FINDINGS = frozenset(
    {"epiretinal_membrane", "macular_hole", "lamellar_hole", "vitreomacular_traction"}
    | {"vein_occlusion", "artery_occlusion"}
)


class Condition(Flag):
    """The groups of eyes whose referrals are counted."""

    HEALTHY = auto()  # graded, with no disease by any label, keyword or outline
    MILD = auto()  # ICDR 1 or R1, and nothing else
    SICK = auto()  # AMD, referable retinopathy, or on OCT drusen or oedema
    REFERABLE = auto()  # ICDR 2 or more, R2 or more, or maculopathy
    GRAVE = auto()  # ICDR 3 or 4, R3, or wet AMD
    PROLIFERATIVE = auto()
    WET = auto()
    AMD = auto()
    OTHER = auto()  # another abnormality
    OTHER_BUT_GLAUCOMA = auto()
    UNGRADABLE = auto()  # U, by a grader


@dataclass(frozen=True)
class Truth:
    """None means not labelled."""

    conditions: Condition
    abnormalities: frozenset[str] = frozenset()  # the other ones, by name
    amd: str | None = None
    icdr: int | None = None
    retinopathy: bool | None = None
    maculopathy: bool | None = None
    other: bool | None = None
    diagnosis: str | None = None  # on OCT


def of_photographs(rows: Sequence[PhotoRow], *, outlined: bool) -> Truth:
    """Where an eye's images differ in a label, the gravest counts."""
    amd = _gravest((row.amd for row in rows), AMD_BY_GRAVITY)
    icdr = _gravest((row.dr for row in rows), range(5))
    nhs = _gravest((row.nhs_r for row in rows if row.nhs_r != "U"), ("R0", "R1", "R2", "R3"))
    terms = frozenset(term for row in rows for term in (row.keywords or "").split(","))
    named = True if "diabetic retinopathy" in terms else None
    retinopathy = _any_labelled([None if icdr is None else icdr > 0, None if nhs is None else nhs != "R0", named])
    maculopathy = _any_labelled(
        [*(row.maculopathy for row in rows), *(row.nhs_m == "M1" for row in rows if row.nhs_m in ("M0", "M1"))]
    )
    abnormalities, has_amd = terms & ABNORMAL, amd in ("unspecified", "dry", "wet")
    referable = (icdr or 0) >= 2 or nhs in ("R2", "R3") or bool(maculopathy)
    ungradable = any("U" in (row.nhs_r, row.nhs_m) for row in rows)
    diseased = outlined or retinopathy or maculopathy or any(row.diseased for row in rows)
    graded = amd == "none" or retinopathy is False or any(row.is_normal for row in rows)
    more_than_mild = referable or abnormalities or ungradable or amd not in (None, "none")
    conditions = {
        Condition.HEALTHY: graded and not diseased and not ungradable,
        Condition.MILD: (icdr == 1 or nhs == "R1") and not more_than_mild,
        Condition.SICK: has_amd or referable,
        Condition.REFERABLE: referable,
        Condition.GRAVE: amd == "wet" or (icdr or 0) >= 3 or nhs == "R3",
        Condition.PROLIFERATIVE: icdr == 4 or nhs == "R3",
        Condition.WET: amd == "wet",
        Condition.AMD: has_amd,
        Condition.OTHER: abnormalities,
        Condition.OTHER_BUT_GLAUCOMA: abnormalities - {"glaucoma"},
        Condition.UNGRADABLE: ungradable,
    }
    other = _any_labelled(row.other_abnormality for row in rows)
    return Truth(_all_that_hold(conditions), abnormalities, amd, icdr, retinopathy, maculopathy, other)


def of_scan(rows: Sequence[ScanRow], *, outlined: bool) -> Truth:
    diagnosis = _gravest((row.diagnosis for row in rows), _DIAGNOSES_BY_GRAVITY)
    findings = frozenset(row.finding for row in rows if row.finding)
    conditions = {
        Condition.HEALTHY: diagnosis == "normal" and not outlined and not findings,
        Condition.SICK: diagnosis in ("drusen", "wet", "dme") or "atrophy" in findings,
        Condition.GRAVE | Condition.WET: diagnosis == "wet",
        Condition.OTHER: findings & _OTHER_FINDINGS,
    }
    return Truth(_all_that_hold(conditions), findings & _OTHER_FINDINGS, diagnosis=diagnosis)


def of_visit(eyes: Sequence[Truth]) -> Truth:
    """The worse eye's. A visit is healthy only if every eye is, and has a label only if every eye has it."""

    def worst[Label](labels: list[Label | None], order: Sequence[Label]) -> Label | None:
        return None if None in labels else _gravest(labels, order)

    conditions = reduce(or_, (eye.conditions for eye in eyes))
    if not all(Condition.HEALTHY in eye.conditions for eye in eyes):
        conditions &= ~Condition.HEALTHY
    if not all(eye.conditions & (Condition.HEALTHY | Condition.MILD) for eye in eyes):
        conditions &= ~Condition.MILD
    return Truth(
        conditions,
        frozenset.union(*(eye.abnormalities for eye in eyes)),
        worst([eye.amd for eye in eyes], AMD_BY_GRAVITY),
        worst([eye.icdr for eye in eyes], range(5)),
        worst([eye.retinopathy for eye in eyes], (False, True)),
        worst([eye.maculopathy for eye in eyes], (False, True)),
        worst([eye.other for eye in eyes], (False, True)),
        worst([eye.diagnosis for eye in eyes], _DIAGNOSES_BY_GRAVITY),
    )


def _gravest[Label](labels: Iterable[Label | None], order: Sequence[Label]) -> Label | None:
    return max((label for label in labels if label is not None), key=order.index, default=None)


def _any_labelled(labels: Iterable[bool | None]) -> bool | None:
    return _gravest(labels, (False, True))


def _all_that_hold(conditions: dict[Condition, object]) -> Condition:
    return reduce(or_, (condition for condition, holds in conditions.items() if holds), Condition(0))
