"""One eye's part of the second page: what has changed."""

from collections.abc import Iterator, Mapping

from reportlab.platypus import Flowable, Spacer

from amdnode.domain.images import Kind
from amdnode.domain.results import ChangeResult, DifferenceResult
from amdnode.domain.visits import MEASURES
from amdnode.report.figures import compared_with, figure, shown_image
from amdnode.report.page import graphics
from amdnode.report.page.eye import GAP, HALF, Column, grid, ruled
from amdnode.report.page.stored import earlier_name
from amdnode.report.page.text import GREY, words

_LISTED = 5
_PLOTTED = 24
_TEXT_WIDTH = 112


def over_time(column: Column) -> Iterator[Flowable]:
    if not column.result.change:
        yield words("No earlier study of this eye.", 8, GREY)
    yield from _then_and_now(column)
    for change in column.result.change:
        since = compared_with(change)
        against = f"against {since}" if since else "no earlier study is alike"
        course = f", {change.course}" if change.course else ""
        yield words(f"{change.technique[0].upper()}{change.technique[1:]}: {against}{course}", 9, bold=True)
        rows = []
        for one in change.earlier[-_LISTED:]:
            remarks = (" (signed)" if one.signed else "") + (
                f" (not compared: {one.not_compared})" if one.not_compared else ""
            )
            rows.append([words(str(one.date), 7.5), words(_summary(one.grades, one.fluid) + remarks, 7.5, GREY)])
        if change.date:
            today = _summary(change.grades, change.fluid)
            rows.append([words("This study", 7.5, bold=True), words(today, 7.5, GREY)])
        if rows:
            yield ruled(rows, (52, column.width - 52))
        for name in change.values:
            yield from _measure(name, change, column)
        yield Spacer(0, 8)


def _then_and_now(column: Column) -> Iterator[Flowable]:
    """Side by side on a whole sheet, and one above the other on half of it."""
    if not (scan := shown_image(column.result, Kind.OCT)):
        return
    dates = {one.study_instance_uid: one.date for change in column.result.change for one in change.earlier}
    for study_uid, day in dates.items():
        then, now = (column.picture(scan, name, HALF) for name in (earlier_name(study_uid), "bscan"))
        if then and now:
            cells = [[then, words(f"The key B-scan of {day}", 7, GREY)], [now, words("That of this study", 7, GREY)]]
            wide = column.width > HALF
            yield (
                grid([[cells[0], "", cells[1]]], (HALF, GAP, HALF)) if wide else grid([[one] for one in cells], [HALF])
            )
            yield Spacer(0, 6)


def _summary(grades: Mapping[str, str], fluid: bool | None) -> str:
    parts = [
        f"AMD {grade}" if name == "amd" else grade
        for name, grade in grades.items()
        if name in ("amd", "retinopathy", "maculopathy")
    ]
    if fluid is not None:
        parts.append("fluid" if fluid else "no fluid")
    return ", ".join(parts) or "not graded"


def _measure(name: str, change: ChangeResult, column: Column) -> Iterator[Flowable]:
    assert change.date
    points = [(one.date, one.values[name], not one.not_compared) for one in change.earlier if name in one.values]
    points = [*points[-_PLOTTED:], (change.date, change.values[name], True)]
    if len(points) < 2 or not any(value for _, value, _ in points):
        return
    label, unit = MEASURES[name]
    text = [words(label, 7.5, GREY), words(f"{figure(points[-1][1])} {unit}", 9, bold=True)]
    difference = next((one for one in change.differences if one.measure == name), None)
    if difference:
        text.append(words(_verdict(difference, unit), 7.5, bold=difference.beyond_repeatability))
    injections = column.result.clinical.injections if column.result.clinical else ()
    plot = graphics.trend(points, (difference and difference.limit) or 0, injections, column.width - _TEXT_WIDTH)
    yield Spacer(0, 5)
    yield grid([[text, plot]], (_TEXT_WIDTH, column.width - _TEXT_WIDTH))


def _verdict(difference: DifferenceResult, unit: str) -> str:
    change = f"{figure(difference.now - difference.before, '+')} {unit}"
    if difference.limit is not None and not difference.beyond_repeatability:
        return f"No change shown: {change} is within repeatability"
    rate = "" if difference.per_year is None else f", or {figure(difference.per_year, '+')} a year"
    return change + rate + ("; repeatability is not known" if difference.limit is None else "")
