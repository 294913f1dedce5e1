"""One eye's column of the first page, section by section."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from reportlab.platypus import Flowable, Spacer, Table

from amdnode.domain.evidence import Reading
from amdnode.domain.images import Kind
from amdnode.domain.lesions import DRUSEN
from amdnode.domain.referral import Referral
from amdnode.domain.visits import MEASURES
from amdnode.grading.eyes import Eye
from amdnode.grading.files import MAIN_SCALES
from amdnode.grading.records import measured
from amdnode.report.codes import NOT_GRADED
from amdnode.report.outcome import ImageOutcome, Outcome
from amdnode.report.page import graphics
from amdnode.report.page.graphics import figure
from amdnode.report.page.text import GREY, INK, REFERRAL_COLOURS, RULE, marked_up, markup, words
from amdnode.report.pictures import LAYER_RGB, MAPS

WIDTH = 262.0
_PANEL = 83.0
_MOST_REASONS = 3


def grid(rows: Sequence[Sequence[Any]], widths: Sequence[float], *styles: tuple[Any, ...], pad: float = 0) -> Table:
    plain: list[Any] = [(f"{side}PADDING", (0, 0), (-1, -1), 0) for side in ("LEFT", "RIGHT")]
    plain += [(f"{side}PADDING", (0, 0), (-1, -1), pad) for side in ("TOP", "BOTTOM")]
    return Table(
        [list(row) for row in rows], list(widths), style=[*plain, ("VALIGN", (0, 0), (-1, -1), "TOP"), *styles]
    )


def ruled(rows: Sequence[Sequence[Any]], widths: Sequence[float]) -> Table:
    return grid(rows, widths, ("LINEBELOW", (0, 0), (-1, -1), 0.3, RULE), pad=1.8)


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:].removesuffix('.')}."


def _grades(eye: Eye, outcome: Outcome) -> Iterator[Flowable]:
    scales, rows, said = outcome.edition.protocol.scales, [], set()
    for name, verdict in ((name, verdict) for name, verdict in eye.verdicts.items() if name in MAIN_SCALES):
        colour = REFERRAL_COLOURS[verdict.supported if verdict.grade else max(verdict.supported, Referral.REVIEW)]
        meaning = verdict.grade.meaning if verdict.grade else NOT_GRADED.meaning
        cell = [words(meaning, 9, INK if verdict.grade and not verdict.supported else colour, bold=True)]
        details = [reason for reason in verdict.abstain if reason not in said][:_MOST_REASONS]
        said |= {*verdict.abstain}
        if verdict.grounds and verdict.supported:
            details.append(f"{verdict.grounds.rule.name}; confidence {min(verdict.confidence or 0, 0.99):.0%}")
        if len({*(by_kind := _by_kind(eye, name, outcome)).values()}) > 1:
            details.append("; ".join(f"{kind}: {grade}" for kind, grade in by_kind.items()))
        rows.append([words(scales[name].title, 7, GREY), "", cell + [words(sentence(d), 7, GREY) for d in details]])
    others = [
        verdict.grade.meaning if verdict.grade else f"{scales[name].title}: not graded"
        for name, verdict in eye.verdicts.items()
        if name not in MAIN_SCALES
    ]
    kinds = {kind.value for name in eye.verdicts.keys() - MAIN_SCALES for kind in scales[name].images}
    rows += [[words(f"Also, by {' or '.join(sorted(kinds))}", 7, GREY), "", words("; ".join(others), 7, GREY)]] * bool(
        others
    )
    yield ruled(rows, (82, 4, WIDTH - 86))
    for concern in eye.concerns:
        yield Spacer(0, 2)
        yield words(sentence(concern), 8, REFERRAL_COLOURS[max(eye.referral, Referral.REVIEW)], bold=True)


def _by_kind(eye: Eye, scale: str, outcome: Outcome) -> dict[str, str]:
    shown = [image for kind in Kind if (image := _shown(eye, kind, outcome)) and scale in image.verdicts]
    return {one.reading.kind.value: (g.grade if (g := one.verdicts[scale].grade) else "not graded") for one in shown}


def _shown(eye: Eye, kind: Kind, outcome: Outcome) -> ImageOutcome | None:
    """The image of this kind that matters most, and among equals the best."""

    def weight(image: ImageOutcome) -> tuple[Any, ...]:
        reading, urgency = image.reading, max(max(v.supported, v.suspected) for v in image.verdicts.values())
        return urgency, not reading.macula_problem, len(image.pictures), reading.quality, len(reading.spots)

    return max((image for image in outcome.images_of(eye) if image.reading.kind is kind), key=weight, default=None)


def _caption(
    image: ImageOutcome, eye: Eye, outcome: Outcome, title: str, *extra: tuple[str, Sequence[int]]
) -> Flowable:
    alike = sum(other.reading.kind is image.reading.kind for other in outcome.images_of(eye))
    quality = image.reading.quality.name.lower().replace("_", " ")
    keys = [*((found.lesion.label, found.lesion.rgb) for found in image.reading.findings), *extra]
    swatch = '<font backColor="#{:02x}{:02x}{:02x}" color="#1b1f24">[&nbsp;&nbsp;]</font>&nbsp;{}'
    legend = " &nbsp;".join(swatch.format(*rgb, markup(label).replace(" ", "&nbsp;")) for label, rgb in keys)
    return marked_up(f"{title}{f', one of {alike}' if alike > 1 else ''}; quality {quality}. &nbsp;{legend}", 6.5, GREY)


def _photograph(eye: Eye, outcome: Outcome) -> Iterator[Flowable]:
    if image := _shown(eye, Kind.PHOTOGRAPH, outcome):
        crowded = any(other.reading.kind is Kind.OCT for other in outcome.images_of(eye))
        picture = graphics.picture(image.pictures["photograph"], 160 if crowded else WIDTH)
        yield grid([[picture]], [WIDTH], ("ALIGN", (0, 0), (0, 0), "CENTER"), ("BACKGROUND", (0, 0), (0, 0), "black"))
        yield Spacer(0, 2)
        yield _caption(image, eye, outcome, "Photograph")
        yield Spacer(0, 4)


def _scan(eye: Eye, outcome: Outcome) -> Iterator[Flowable]:
    if not (image := _shown(eye, Kind.OCT, outcome)):
        return
    yield graphics.picture(image.pictures["bscan"], WIDTH)
    yield Spacer(0, 2)
    yield _caption(image, eye, outcome, f"B-scan {image.key_frame}", ("ILM, RPE, Bruch's membrane", LAYER_RGB))
    if "thickness" in image.pictures and (macula := image.reading.macula):
        maps = [
            [graphics.picture(image.pictures[name], _PANEL), graphics.colour_bar(MAPS[name], _PANEL)] for name in MAPS
        ]
        numbers = [
            graphics.etdrs(macula.sectors, eye.laterality, _PANEL),
            words("ILM to RPE. All in µm", 6, GREY, align=1),
        ]
        gap = (WIDTH - 3 * _PANEL) / 2
        yield Spacer(0, 4)
        yield grid([[maps[0], "", numbers, "", maps[1]]], (_PANEL, gap, _PANEL, gap, _PANEL))


def _pictures(eye: Eye, outcome: Outcome) -> Iterator[Flowable]:
    yield from _photograph(eye, outcome)
    yield from _scan(eye, outcome)


def _measurements(eye: Eye, outcome: Outcome) -> Iterator[Flowable]:
    rows = []
    for image in filter(None, (_shown(eye, kind, outcome) for kind in Kind)):
        about = "about " if image.reading.kind is Kind.PHOTOGRAPH else ""
        for name, value in measured(image.reading, image.verdicts).items():
            if value:
                rows.append((MEASURES[name][0], f"{about}{figure(value)} {MEASURES[name][1]}"))
        rows += _lesion_rows(image.reading)
    if rows:
        yield ruled([[words(name, 7.5, GREY), words(value, 7.5, align=2)] for name, value in rows], (150, WIDTH - 150))


def _lesion_rows(reading: Reading) -> Iterator[tuple[str, str]]:
    if reading.kind is Kind.PHOTOGRAPH:
        if widths := [
            z.largest_diameter_um for f in reading.findings for z in f.zones if z.name == "macula" and z.count
        ]:
            yield "Largest druse in the macula", f"about {widths[0]:.0f} µm"
        yield from (
            (f"{one.lesion.label}, count", str(one.count)) for one in reading.findings if one.lesion is not DRUSEN
        )
        return
    for found in reading.findings:
        if largest := found.largest:
            yield f"{found.lesion.label}, largest", f"{largest.diameter_um:.0f} µm wide, {largest.height_um:.0f} high"
        for zone in found.zones:
            if zone.name == "central_3mm" and zone.volume_mm3:
                yield "Drusen volume in the central 3 mm", f"{figure(zone.volume_mm3)} mm³"


def _limits(eye: Eye, _outcome: Outcome) -> Iterator[Flowable]:
    yield marked_up(f'<font name="figbo">Not assessed:</font> {markup("; ".join(eye.not_assessed))}.', 6.5, GREY)
    if eye.notes:
        yield words(" ".join(map(sentence, eye.notes)), 6.5, GREY)


SECTIONS: tuple[Callable[[Eye, Outcome], Iterator[Flowable]], ...] = (
    _grades,
    _pictures,
    _measurements,
    _limits,
)
