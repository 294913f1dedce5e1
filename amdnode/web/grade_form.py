"""The form on which a grade is signed: what it offers for each eye, and how its answers are read."""

from collections.abc import Mapping
from dataclasses import dataclass

from amdnode.domain.images import EYE_NAMES, Laterality
from amdnode.domain.referral import Referral
from amdnode.domain.results import EyeResult, StudyResult
from amdnode.domain.signed import SignedEye
from amdnode.grading.files import MAIN_SCALES
from amdnode.grading.protocol import Protocol
from amdnode.grading.signed import referral_for
from amdnode.support.errors import UserError

MOST_COMMENT_LETTERS = 500
# A grade of a protocol has no backslash, so neither of these can be one.
_UNGRADABLE, _DRY = "\\U", "\\dry"
_SIDES: tuple[Laterality | None, ...] = ("R", "L", None)


@dataclass(frozen=True)
class Option:
    value: str
    label: str
    hint: str
    referral: str


@dataclass(frozen=True)
class ScaleField:
    scale: str
    title: str
    options: list[Option]
    chosen: str | None
    main: bool
    required: bool


@dataclass(frozen=True)
class EyeFields:
    laterality: Laterality | None
    scales: list[ScaleField]
    referral: str | None
    required: bool

    @property
    def prefix(self) -> str:
        return f"{self.laterality or 'unknown'}."


def fields(
    result: StudyResult | None, protocol: Protocol, start: tuple[SignedEye, ...], *, blind: bool, set_aside: bool
) -> list[EyeFields]:
    """Filled in with the grade that is being changed, or else with the node's unless the grading is blind.

    What the node could not analyse, the grader reads in the PACS: then either eye may be graded, on any scale.
    """
    eyes = {eye.laterality: eye for eye in result.eyes} if result else {}
    started, found = {eye.laterality: eye for eye in start}, []
    unread = _SIDES[:2] if set_aside or not eyes else ()
    for side in [side for side in _SIDES if side in eyes or side in unread]:
        eye = eyes.get(side)
        given = started.get(side) or (_as_signed(eye) if eye and not blind else None)
        kinds = {image.kind for image in eye.images} if eye else set()
        scales = []
        for name, scale in protocol.scales.items():
            is_shown = any(kind.value in kinds for kind in scale.images)
            if is_shown or not kinds or set_aside:
                main = name in MAIN_SCALES
                # The node leaves out a scale that another finding makes pointless, such as oedema in wet AMD.
                required = main and is_shown and (blind or bool(eye and name in eye.scales))
                scales.append(
                    ScaleField(name, scale.title, _options(name, protocol), _chosen(given, name), main, required)
                )
        found.append(EyeFields(side, scales, given.referral if given else None, required=side in eyes))
    return found


def read(form: Mapping[str, str], offered: list[EyeFields], protocol: Protocol) -> tuple[SignedEye, ...]:
    eyes = []
    for eye in offered:
        if signed := _read_eye(form, eye, protocol):
            eyes.append(signed)
        elif eye.required:
            raise UserError(f"Give the {EYE_NAMES[eye.laterality]} a grade, or U if it cannot be graded.")
    if not eyes:
        raise UserError("Grade at least one eye.")
    return tuple(eyes)


def comment(form: Mapping[str, str]) -> str:
    if len(text := " ".join(form.get("comment", "").split())) > MOST_COMMENT_LETTERS:
        raise UserError(f"The comment may have at most {MOST_COMMENT_LETTERS} characters.")
    return "".join(letter for letter in text if letter >= " ")


def _read_eye(form: Mapping[str, str], eye: EyeFields, protocol: Protocol) -> SignedEye | None:
    name, answers = EYE_NAMES[eye.laterality], {}
    for field in eye.scales:
        if (value := form.get(f"{eye.prefix}grade.{field.scale}", "")) in {option.value for option in field.options}:
            answers[field.scale] = value
        elif value or field.required:
            raise UserError(f"Choose a grade for the {name}: {field.title}.")
    if not answers:
        return None
    grades = {scale: None if value == _UNGRADABLE else value.removesuffix(_DRY) for scale, value in answers.items()}
    atrophic = any(value.endswith(_DRY) for value in answers.values())
    implied = referral_for(grades, protocol, atrophic)
    if (referral := form.get(f"{eye.prefix}referral") or str(implied)) not in map(str, Referral):
        raise UserError(f"Choose a referral for the {name}.")
    is_unchanged = referral == eye.referral and all(answers.get(one.scale) == one.chosen for one in eye.scales)
    if Referral.named(referral) < implied and not is_unchanged and not comment(form):
        raise UserError(f"The grades of the {name} call for {implied} referral. Say in the comment why it needs less.")
    return SignedEye.model_validate(
        {"laterality": eye.laterality, "grades": grades, "referral": referral, "atrophic": atrophic}
    )


def _options(name: str, protocol: Protocol) -> list[Option]:
    def option(value: str, label: str, hint: str, grade: str | None) -> Option:
        return Option(value, label, hint, str(referral_for({name: grade}, protocol, value.endswith(_DRY))))

    grades = protocol.scales[name].grades
    options = [option(one.grade, one.grade, one.meaning, one.grade) for one in grades]
    if name == "amd":
        late = grades[-1].grade
        options[-1:] = [
            option(late + _DRY, f"{late}, dry", "Geographic atrophy", late),
            option(late, f"{late}, wet", "Neovascular AMD", late),
        ]
    return [*options, option(_UNGRADABLE, "U", "Ungradable", None)]


def _as_signed(eye: EyeResult) -> SignedEye:
    """What agreeing with the node means. Where it withheld a grade, the grader must choose."""
    grades: dict[str, str | None] = {
        name: one.grade for name, one in eye.scales.items() if name in MAIN_SCALES and one.grade
    }
    atrophic = bool(eye.amd and eye.amd.form == "dry")
    return SignedEye(laterality=eye.laterality, grades=grades, referral=eye.referral, atrophic=atrophic)


def _chosen(given: SignedEye | None, scale: str) -> str | None:
    if not given or scale not in given.grades:
        return None
    if not (grade := given.grades[scale]):
        return _UNGRADABLE
    return grade + _DRY if scale == "amd" and given.atrophic and grade == "late" else grade
