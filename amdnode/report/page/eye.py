"""One eye's part of the first page, section by section."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reportlab.platypus import Flowable, Spacer, Table

from amdnode.domain.images import Kind
from amdnode.domain.results import EyeResult, ImageResult
from amdnode.report.figures import legend_of, shown_image
from amdnode.report.page import graphics
from amdnode.report.page.fonts import BOLD
from amdnode.report.page.stored import picture_key
from amdnode.report.page.text import GREY, INK, REFERRAL_COLOURS, RULE, marked_up, markup, words
from amdnode.report.pictures import LAYER_RGB, MAPS
from amdnode.report.wording import EyeWording

HALF, GAP = 262.0, 15.0
FULL = 2 * HALF + GAP
_PANEL_GAP, _LARGEST_PANEL = 6.0, 120.0
_MOST_DETAILS = 4


@dataclass(frozen=True)
class Column:
    result: EyeResult
    wording: EyeWording
    pictures: Mapping[str, bytes]  # JPEG, by `picture_key`
    width: float

    def picture(self, image: ImageResult, name: str, width: float) -> Flowable | None:
        key = picture_key(image, name)
        return graphics.Picture(key, self.pictures[key], width) if key in self.pictures else None


def grid(rows: Sequence[Sequence[Any]], widths: Sequence[float], *styles: tuple[Any, ...], pad: float = 0) -> Table:
    plain: list[Any] = [(f"{side}PADDING", (0, 0), (-1, -1), 0) for side in ("LEFT", "RIGHT")]
    plain += [(f"{side}PADDING", (0, 0), (-1, -1), pad) for side in ("TOP", "BOTTOM")]
    style = [*plain, ("VALIGN", (0, 0), (-1, -1), "TOP"), *styles]
    return Table([list(row) for row in rows], list(widths), style=style, hAlign="LEFT")


def ruled(rows: Sequence[Sequence[Any]], widths: Sequence[float]) -> Table:
    return grid(rows, widths, ("LINEBELOW", (0, 0), (-1, -1), 0.3, RULE), pad=1.8)


def _grades(column: Column) -> Iterator[Flowable]:
    eye, rows = column.wording, []
    prominent = max((grade.referral for grade in eye.grades if grade.main), default=0)
    others = [grade for grade in eye.grades if not grade.main and grade.referral <= prominent]
    for grade in (grade for grade in eye.grades if grade not in others):
        text = words(grade.text, 9, REFERRAL_COLOURS[grade.referral] if grade.referral else INK, bold=True)
        details = [words(detail, 7, GREY) for detail in grade.details[:_MOST_DETAILS]]
        rows.append([words(grade.title, 7, GREY), "", [text, *details]])
    if others:
        also = "; ".join(f"{one.title}: not graded" if one.abnormal is None else one.text for one in others)
        rows.append([words("On other scales", 7, GREY), "", words(also, 7, GREY)])
    if eye.facts:
        rows.append([words("From the clinician", 7, GREY), "", words(eye.facts, 7.5)])
    if rows:
        titles = 0.32 * column.width
        yield ruled(rows, (titles, 4, column.width - titles - 4))
    for reason in eye.reasons:
        yield Spacer(0, 2)
        yield words(reason.text, 8, REFERRAL_COLOURS[reason.referral], bold=True)


def _caption(image: ImageResult, column: Column, title: str, *extra: tuple[str, Sequence[int]]) -> Flowable:
    alike = sum(other.kind == image.kind for other in column.result.images)
    swatch = '<font backColor="#{:02x}{:02x}{:02x}" color="#1b1f24">[&nbsp;&nbsp;]</font>&nbsp;{}'
    keys = [*map(legend_of, image.findings), *extra]
    legend = " &nbsp;".join(swatch.format(*rgb, markup(label).replace(" ", "&nbsp;")) for label, rgb in keys)
    title = markup(f"{title}{f', one of {alike}' if alike > 1 else ''}; quality {image.quality.replace('_', ' ')}.")
    return marked_up(f"{title} &nbsp;{legend}", 6.5, GREY)


def _photograph(column: Column, width: float, side: float) -> Iterator[Flowable]:
    image = shown_image(column.result, Kind.PHOTOGRAPH)
    if image and (picture := column.picture(image, "photograph", side)):
        yield grid([[picture]], [width], ("ALIGN", (0, 0), (0, 0), "CENTER"), ("BACKGROUND", (0, 0), (0, 0), "black"))
        yield Spacer(0, 2)
        yield _caption(image, column, "Photograph")
        yield Spacer(0, 4)


def _bscan(column: Column) -> Iterator[Flowable]:
    image = shown_image(column.result, Kind.OCT)
    if image and (picture := column.picture(image, "bscan", column.width)):
        yield picture
        yield Spacer(0, 2)
        yield _caption(image, column, f"B-scan {image.key_frame}", ("ILM, RPE, Bruch's membrane", LAYER_RGB))
        yield Spacer(0, 4)


def _maps(column: Column, width: float, across: int) -> Iterator[Flowable]:
    """The thickness map, the ETDRS numbers and the other maps, up to `across` in a row."""
    image = shown_image(column.result, Kind.OCT)
    if not (image and image.etdrs and (names := [one for one in MAPS if picture_key(image, one) in column.pictures])):
        return
    across = min(across, len(names) + 1)
    side = min((width + _PANEL_GAP) / across - _PANEL_GAP, _LARGEST_PANEL)
    panels = [[column.picture(image, name, side), graphics.colour_bar(MAPS[name], side)] for name in names]
    numbers = graphics.etdrs(image.etdrs, column.result.laterality, side)
    panels.insert(1, [numbers, words("ILM to RPE, in µm", 6, GREY, align=1)])
    gap = (width - side * across) / (across - 1)
    for start in range(0, len(panels), across):
        cells = [cell for panel in panels[start : start + across] for cell in (panel, "")][:-1]
        yield grid([cells], ([side, gap] * across)[: len(cells)])


def _pictures(column: Column) -> Iterator[Flowable]:
    width, both = column.width, len({image.kind for image in column.result.images}) > 1
    if both and width == FULL and (maps := list(_maps(column, HALF, 3))):
        yield grid([[list(_photograph(column, HALF, 190)), "", maps]], (HALF, GAP, HALF))
        yield from _bscan(column)
    else:
        yield from _photograph(column, width, (190 if width == FULL else 160) if both else min(width, 380))
        yield from _bscan(column)
        yield from _maps(column, width, len(MAPS) + 1)


def _measurements(column: Column) -> Iterator[Flowable]:
    rows = [[words(name, 7.5, GREY), words(value, 7.5, align=2)] for name, value in column.wording.measurements]
    widths, middle = (165, HALF - 165), (len(rows) + 1) // 2
    if column.width == FULL and len(rows) > 1:
        yield grid([[ruled(rows[:middle], widths), "", ruled(rows[middle:], widths)]], (HALF, GAP, HALF))
    elif rows:
        yield ruled(rows, (165, column.width - 165))


def _limits(column: Column) -> Iterator[Flowable]:
    eye = column.wording
    if eye.not_assessed:
        yield marked_up(f'<font name="{BOLD}">Not assessed:</font> {markup("; ".join(eye.not_assessed))}.', 6.5, GREY)
    if eye.notes:
        yield words(" ".join(eye.notes), 6.5, GREY)


Section = Callable[[Column], Iterator[Flowable]]
SECTIONS: tuple[Section, ...] = (_grades, _pictures, _measurements, _limits)
