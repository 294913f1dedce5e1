"""One eye's column of the second page: what has changed."""

from collections.abc import Iterator

from reportlab.platypus import Flowable, Spacer

from amdnode.domain.visits import MEASURES, Record
from amdnode.grading.change import Difference, Trend
from amdnode.grading.eyes import Eye
from amdnode.grading.protocol import Protocol
from amdnode.report.outcome import Outcome
from amdnode.report.page import graphics
from amdnode.report.page.eye import WIDTH, grid, ruled
from amdnode.report.page.graphics import figure
from amdnode.report.page.text import GREY, words

_LISTED = 5
_PLOTTED = 24
_TEXT_WIDTH = 112


def over_time(eye: Eye, outcome: Outcome) -> Iterator[Flowable]:
    protocol = outcome.edition.protocol
    if not (trends := outcome.trends.get(eye.laterality)):
        yield words("No earlier study of this eye.", 8, GREY)
    for trend in trends or ():
        since = f"against {trend.since.visit.taken:%Y-%m-%d}" if trend.since else "no earlier study is alike"
        yield words(f"{trend.technique[0].upper()}{trend.technique[1:]}: {since}", 9, bold=True)
        visits = [(f"{one.visit.taken:%Y-%m-%d}", one.record, one.unlike) for one in trend.earlier[-_LISTED:]]
        rows = [
            [words(when, 7.5, bold=record is trend.record), words(_summary(record, unlike), 7.5, GREY)]
            for when, record, unlike in (*visits, ("This study", trend.record, None))
        ]
        yield ruled(rows, (52, WIDTH - 52))
        for name in trend.record.values:
            yield from _measure(name, trend, protocol)
        yield Spacer(0, 8)


def _summary(record: Record, unlike: str | None) -> str:
    grades = [
        f"AMD {grade}" if name == "amd" else grade
        for name, grade in record.grades.items()
        if name in ("amd", "retinopathy", "maculopathy")
    ]
    grades += [] if record.fluid is None else ["fluid" if record.fluid else "no fluid"]
    return (", ".join(grades) or "not graded") + (f" (not compared: {unlike})" if unlike else "")


def _measure(name: str, trend: Trend, protocol: Protocol) -> Iterator[Flowable]:
    points = [
        (one.visit.taken, one.record.values[name], not one.unlike) for one in trend.earlier if name in one.record.values
    ]
    points = [*points[-_PLOTTED:], (trend.taken, trend.record.values[name], True)]
    if len(points) < 2 or not any(value for _, value, _ in points):
        return
    label, unit = MEASURES[name]
    text = [words(label, 7.5, GREY), words(f"{figure(points[-1][1])} {unit}", 9, bold=True)]
    limit = 0.0
    if difference := next((one for one in trend.differences if one.measure == name), None):
        text.append(words(_verdict(difference, unit), 7.5, bold=difference.beyond_repeatability))
        limit = protocol.change.repeatability[name].limit(difference.before, difference.now)
    yield Spacer(0, 5)
    yield grid([[text, graphics.trend(points, limit, WIDTH - _TEXT_WIDTH)]], (_TEXT_WIDTH, WIDTH - _TEXT_WIDTH))


def _verdict(difference: Difference, unit: str) -> str:
    change = f"{figure(difference.now - difference.before, '+')} {unit}"
    if not difference.beyond_repeatability:
        return f"No change shown: {change} is within repeatability"
    return change + ("" if difference.per_year is None else f", or {figure(difference.per_year, '+')} a year")
