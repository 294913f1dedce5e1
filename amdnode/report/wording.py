"""A stored result in words. The page, the console and the messages to a record system all say this, and only this."""

from collections.abc import Iterator
from dataclasses import dataclass

from amdnode.domain.clinical import ClinicalFacts
from amdnode.domain.images import EYE_NAMES, Kind, Laterality
from amdnode.domain.referral import Reason, Referral
from amdnode.domain.results import EyeResult, ScaleResult, StudyResult
from amdnode.domain.signed import SignedEye, SignedGrade
from amdnode.grading.files import MAIN_SCALES, shipped_protocol
from amdnode.grading.protocol import Protocol
from amdnode.grading.signed import signed_grade
from amdnode.report.figures import measurement_rows, shown_image

NOT_CERTIFIED = "amdnode is not a certified medical device."
NOT_GRADED = "Not graded: this is not a normal result"
AUTOMATIC = "Measurements and outlines are automatic; only the grades and referrals were verified."
NOT_IMAGED = "Not imaged"
REFERRAL_TITLES = {
    Referral.NONE: "No referral",
    Referral.ROUTINE: "Routine referral",
    Referral.REVIEW: "Review by a person",
    Referral.URGENT: "Urgent referral",
}
EYE_TITLES: dict[Laterality | None, str] = {"R": "Right eye (OD)", "L": "Left eye (OS)", None: "Side not recorded"}
_CLEAR = "nothing that needs referral was seen in what was imaged and assessed"
Line = Reason


@dataclass(frozen=True)
class GradeWording:
    scale: str
    title: str
    text: str
    details: tuple[str, ...]  # sentences: the rule and confidence, or why there is no grade
    referral: Referral
    main: bool  # else it is a second scale for the same disease, or a site's own
    abnormal: bool | None  # None without a grade


@dataclass(frozen=True)
class EyeWording:
    laterality: Laterality | None
    imaged: bool
    referral: Referral
    headline: str  # the deciding finding first, and then every other
    quality: str = ""
    grades: tuple[GradeWording, ...] = ()
    reasons: tuple[Line, ...] = ()  # most urgent first
    facts: str = ""  # acuity and treatment
    measurements: tuple[tuple[str, str], ...] = ()
    not_assessed: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return EYE_TITLES[self.laterality]

    @property
    def status(self) -> str:
        return REFERRAL_TITLES[self.referral] if self.imaged else NOT_IMAGED


@dataclass(frozen=True)
class StudyWording:
    referral: Referral
    title: str
    banner: tuple[Line, ...]  # most urgent first
    eyes: tuple[EyeWording, ...]  # right, left, and then any of unknown side
    remarks: tuple[str, ...]
    disclaimer: str
    signature: str = ""  # who verified it and when, with their comment

    @property
    def headline(self) -> str:
        return " ".join(line.text for line in self.banner)


def describe(result: StudyResult, signed: SignedGrade | None = None, protocol: Protocol | None = None) -> StudyWording:
    """`protocol` words a person's grades, and the results of earlier releases, which carry no wording."""
    protocol = protocol or shipped_protocol()
    by_side = {eye.laterality: eye for eye in with_signed_eyes(result, signed).eyes}
    sides: list[Laterality | None] = ["R", "L", None] if None in by_side else ["R", "L"]
    eyes = tuple(
        _eye(by_side[side], signed, protocol) if side in by_side else _missing(side, sideless=None in by_side)
        for side in sides
    )
    imaged = [eye for eye in eyes if eye.imaged]
    highest = max((eye.referral for eye in imaged), default=Referral.REVIEW)
    referral = highest if signed else Referral.named(result.referral)
    title = REFERRAL_TITLES[referral] + (", one eye only" if len(imaged) == 1 and None not in by_side else "")
    banner = [Line(sentence(f"{EYE_NAMES[eye.laterality]}: {eye.headline}"), eye.referral) for eye in eyes]
    if not imaged:
        banner = [Line("The study holds no eye image, so nothing was graded.", referral)]
    elif not signed:
        banner += [Line(sentence(one.text), Referral.named(one.referral)) for one in result.reasons]
        if referral > max(line.referral for line in banner):
            banner.append(Line("The findings of an earlier revision still stand.", referral))
    return StudyWording(
        referral,
        title,
        tuple(sorted(banner, key=lambda line: -line.referral)),
        eyes,
        (*([AUTOMATIC] if signed else []), *_remarks(result, with_risk=not signed)),
        f"Grades verified by {signed.grader}. {NOT_CERTIFIED}" if signed else result.disclaimer,
        _signature(signed) if signed else "",
    )


def with_signed_eyes(result: StudyResult, signed: SignedGrade | None) -> StudyResult:
    """A person may grade an eye that the analysis could not read, or whose side it did not know."""
    known = {eye.laterality for eye in result.eyes}
    blank = {"referral": "review", "quality": "unusable", "review_reasons": [], "notes": [], "not_assessed": []}
    added = [
        EyeResult.model_validate(blank | {"laterality": eye.laterality, "images": []})
        for eye in (signed.eyes if signed else ())
        if eye.laterality not in known
    ]
    eyes = sorted([*result.eyes, *added], key=lambda eye: list(EYE_NAMES).index(eye.laterality))
    return result.model_copy(update={"eyes": eyes})


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."


def _missing(side: Laterality | None, *, sideless: bool) -> EyeWording:
    headline = "no image is known to be of this eye" if sideless else "not imaged, and so not assessed"
    return EyeWording(side, imaged=False, referral=Referral.NONE, headline=headline)


def _eye(eye: EyeResult, signature: SignedGrade | None, protocol: Protocol) -> EyeWording:
    signed = signature.eye(eye.laterality) if signature else None
    referral, grades = Referral.named(eye.referral), tuple(_grades(eye, protocol))
    reasons = [Line(one.text, Referral.named(one.referral)) for one in eye.reasons]
    reasons = reasons or [Line(text, Referral.REVIEW) for text in eye.review_reasons]
    # Once one scale states a disease's urgent grade, why another scale withholds its own is no news.
    settled = {_disease(one.scale, protocol) for one in grades if one.abnormal and one.referral is Referral.URGENT}
    open_ = [scale for name, scale in eye.scales.items() if _disease(name, protocol) not in settled]
    abstentions = list(dict.fromkeys(text for scale in open_ for text in scale.abstain))
    unsaid = [text for text in abstentions if all(text != reason.text for reason in reasons)]
    lines = [Line(f"not fully graded: {'; '.join(unsaid)}", Referral.REVIEW)] if unsaid else []
    if eye.amd and eye.amd.neovascular and not eye.amd.grade and not eye.reasons:
        lines.append(Line("signs of neovascular AMD", referral))
    if signed:
        referral, grades, reasons = Referral.named(signed.referral), tuple(_signed(signed, grades, protocol)), []
        lines = [Line("not fully graded", Referral.REVIEW)] if None in signed.grades.values() else []
    suspected = any(scale.possible and scale.referral == "urgent" for scale in eye.scales.values())
    deciding = [reason for reason in reasons if suspected and reason.referral is Referral.URGENT]
    lines = sorted([*deciding, *_findings(grades, protocol), *lines, *reasons], key=lambda line: -line.referral)
    parts = list(dict.fromkeys(line.text for line in lines))
    if referral is Referral.NONE:
        parts = [*parts, "no referral is needed; screen again at the usual interval"] if parts else [_CLEAR]
    if signature and not signed:
        parts.append("this eye's result is automatic, and was not verified")
    return EyeWording(
        eye.laterality,
        True,
        referral,
        "; ".join(parts) or "referred by the grader",
        eye.quality.replace("_", " ") if eye.images or not signed else "",
        grades,
        tuple(Line(sentence(reason.text), reason.referral) for reason in reasons),
        _facts(eye.clinical) if eye.clinical else "",
        tuple(measurement_rows(eye)),
        tuple(eye.not_assessed),
        tuple(map(sentence, eye.notes)),
    )


def _disease(scale: str, protocol: Protocol) -> str:
    return protocol.scales[scale].sign if scale in protocol.scales else scale


def _findings(grades: tuple[GradeWording, ...], protocol: Protocol) -> Iterator[Line]:
    """A second scale is named only where it refers more urgently than the main scale of its disease."""
    main = {_disease(grade.scale, protocol): grade.referral for grade in grades if grade.main and grade.abnormal}
    for grade in grades:
        if grade.abnormal and (grade.main or grade.referral > main.get(_disease(grade.scale, protocol), Referral.NONE)):
            yield Line(grade.text, grade.referral)


def _grades(eye: EyeResult, protocol: Protocol) -> Iterator[GradeWording]:
    said: set[str] = set()
    for name, stored in eye.scales.items():
        scale = stored if stored.title else _worded(name, stored, protocol)
        referral, details = Referral.named(scale.referral), [text for text in scale.abstain if text not in said]
        said |= {*scale.abstain}
        if scale.rule and scale.abnormal:
            confidence = f"; confidence {min(scale.confidence, 0.99):.0%}" if scale.confidence else ""
            details.append(scale.rule.name + confidence)
        if scale.possible and scale.grade:
            details.append(f"possibly {scale.possible}, which is less likely than not")
        shown = [image for kind in Kind if (image := shown_image(eye, kind)) and name in image.grades]
        if len({image.grades[name] for image in shown}) > 1:
            details.append("; ".join(f"{image.kind}: {image.grades[name] or 'not graded'}" for image in shown))
        yield GradeWording(
            name,
            scale.title,
            scale.meaning or NOT_GRADED,
            tuple(map(sentence, details)),
            referral if scale.grade else max(referral, Referral.REVIEW),
            name in MAIN_SCALES,
            scale.abnormal if scale.grade else None,
        )


def _worded(name: str, stored: ScaleResult, protocol: Protocol) -> ScaleResult:
    """An earlier release's grade, in the words of today's protocol."""
    scale = protocol.scales.get(name)
    grade = signed_grade(scale, stored.grade or "", atrophic=False) if scale else None
    wording = {
        "title": scale.title if scale else name,
        "meaning": grade.meaning if grade else stored.grade,
        "referral": str(grade.referral if grade else Referral.NONE),
        "abnormal": grade != scale.grades[0] if scale and grade else bool(stored.rule),
    }
    return stored.model_copy(update=wording)


def _signed(eye: SignedEye, automatic: tuple[GradeWording, ...], protocol: Protocol) -> Iterator[GradeWording]:
    """A person's grade is exact, so it is not worded as a lower bound."""
    suggested = {grade.scale: grade.text for grade in automatic}
    for name in dict.fromkeys([*(name for name in protocol.scales if name in eye.grades), *eye.grades]):
        value = eye.grades[name]
        scale = protocol.scales.get(name)
        grade = signed_grade(scale, value or "", atrophic=eye.atrophic) if scale else None
        meaning = grade.meaning if grade else value or NOT_GRADED
        exact = meaning.removeprefix("At least ")
        differs = name in suggested and suggested[name] != meaning
        yield GradeWording(
            name,
            scale.title if scale else name,
            exact[:1].upper() + exact[1:],
            (f"The automatic result was: {suggested[name]}.",) if differs else (),
            min(grade.referral if grade else Referral.REVIEW, Referral.named(eye.referral)),
            name in MAIN_SCALES,
            (not scale or grade != scale.grades[0]) if value else None,
        )


def _signature(signed: SignedGrade) -> str:
    amended = f", amendment {signed.version - 1}" if signed.version > 1 else ""
    comment = f" Comment: {signed.comment}" if signed.comment.strip() else ""
    return f"Graded and signed by {signed.grader}, {signed.signed:%Y-%m-%d %H:%M %Z}{amended}.{comment}"


def _facts(facts: ClinicalFacts) -> str:
    parts = []
    if facts.acuity_logmar is not None:
        parts.append(f"acuity {facts.acuity_logmar:.2f} logMAR (6/{6 * 10**facts.acuity_logmar:.0f})")
    if facts.under_treatment:
        parts.append("under treatment")
    if facts.injections:
        parts.append(f"{len(facts.injections)} injection(s), the last on {max(facts.injections)}")
    return sentence("; ".join(parts)) if parts else ""


def _remarks(result: StudyResult, *, with_risk: bool) -> Iterator[str]:
    if with_risk and (risk := result.simplified_score) and risk.points and risk.five_year_percent:
        line = "AREDS simplified score {} to {} (pigment not assessed); five-year risk of late AMD {:g} to {:g}%."
        if any(eye.amd and eye.amd.grade != "none" for eye in result.eyes):  # earlier releases scored healthy eyes too
            yield line.format(*risk.points, *risk.five_year_percent)
    if reasons := list(dict.fromkeys(item.reason for item in result.declined)):
        yield f"{len(result.declined)} object(s) not graded: {' | '.join(reasons)}."
    yield from result.notes
