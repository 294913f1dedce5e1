"""The page's pictures, ETDRS diagram, colour bars and trend plots."""

from collections.abc import Mapping, Sequence
from datetime import date
from io import BytesIO

import numpy as np
from reportlab.graphics.shapes import Circle, Drawing, Line, PolyLine, Rect, String
from reportlab.lib.colors import Color, HexColor
from reportlab.lib.utils import ImageReader
from reportlab.platypus import Flowable

from amdnode.domain.images import Laterality
from amdnode.domain.results import SectorResult
from amdnode.report.figures import figure
from amdnode.report.page.fonts import BOLD, REGULAR
from amdnode.report.page.text import GREY, INK, RULE, WHITE
from amdnode.report.pictures import MapStyle

_LINE = HexColor("#0b5cad")
_BAR_STEPS = 32


class Picture(Flowable):  # type: ignore[misc]
    """A JPEG in a form of its own name, so that it can be found again."""

    def __init__(self, key: str, jpeg: bytes, width: float) -> None:
        super().__init__()
        self._key, self._image = key, ImageReader(BytesIO(jpeg))
        columns, rows = self._image.getSize()
        self.width, self.height = width, width * rows / columns

    def draw(self) -> None:
        if not self.canv.hasForm(self._key):
            self.canv.beginForm(self._key)
            self.canv.drawImage(self._image, 0, 0, 1, 1)
            self.canv.endForm()
        self.canv.scale(self.width, self.height)
        self.canv.doForm(self._key)


def colour_bar(style: MapStyle, width: float) -> Drawing:
    drawing = Drawing(width, 14)
    for step, rgb in enumerate(style.paint(np.linspace(style.low, style.high, _BAR_STEPS)[None])[0] / 255):
        drawing.add(Rect(step * width / _BAR_STEPS, 9, width / _BAR_STEPS, 4, fillColor=Color(*rgb), strokeColor=None))
    for x, text, anchor in (
        (0, style.low, "start"),
        (width / 2, style.title, "middle"),
        (width, style.high, "end"),
    ):
        drawing.add(_label(x, 2, str(text), anchor, 6))
    return drawing


def etdrs(sectors: Mapping[str, SectorResult], laterality: Laterality | None, side: float) -> Drawing:
    """Mean thickness by sector, as the fundus is seen. The rings are widened to hold their numbers."""
    drawing, middle = Drawing(side, side), side / 2
    radii = [share * (middle - 0.5) for share in (0.24, 0.62, 1)]
    for radius in reversed(radii):
        drawing.add(Circle(middle, middle, radius, fillColor=WHITE, strokeColor=GREY, strokeWidth=0.5))
    nasal = 1 if laterality == "R" else -1
    directions = {"superior": (0, 1), "inferior": (0, -1), "nasal": (nasal, 0), "temporal": (-nasal, 0), "": (0, 1)}
    if any("_" in name for name in sectors):
        for x, y in np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)]) / np.sqrt(2):
            ends = [middle + radius * part for radius in (radii[0], radii[2]) for part in (x, y)]
            drawing.add(Line(*ends, strokeColor=GREY, strokeWidth=0.5))
        for letter, sign in (("N", nasal), ("T", -nasal)):
            drawing.add(_label(middle + sign * (middle - 3), 1, letter, "middle", 6))
    reach = {"centre": 0, "inner": (radii[0] + radii[1]) / 2, "outer": (radii[1] + radii[2]) / 2}
    for name, sector in sectors.items():
        ring, _, quadrant = name.partition("_")
        if ring in reach:
            x, y = middle + reach[ring] * np.array(directions[quadrant])
            font = BOLD if ring == "centre" else REGULAR
            drawing.add(_label(x, y - 2.4, f"{sector.thickness_um:.0f}", "middle", 7, INK, font))
    return drawing


def trend(
    points: Sequence[tuple[date, float, bool]],
    limit: float,
    injections: Sequence[date],
    width: float,
    height: float = 52,
) -> Drawing:
    """Date, value and whether it is alike, today's last. The band is what the last alike value could vary by."""
    drawing, left, bottom = Drawing(width, height), 26, 10
    alike = [(when, value) for when, value, same in points if same]
    band = [max(alike[-2][1] - limit, 0), alike[-2][1] + limit] if len(alike) > 1 else []
    low, high = (extreme([value for _, value, _ in points] + band) for extreme in (min, max))
    first, last = points[0][0], points[-1][0]

    def place(when: date, value: float) -> tuple[float, float]:
        rise = (value - low) / (high - low) if high > low else 0.5
        along = (when - first) / (last - first) if last > first else 0.5
        return left + 4 + (width - left - 8) * along, bottom + 3 + (height - bottom - 7) * rise

    if band:
        (x, floor), (_, ceiling) = (place(alike[-2][0], edge) for edge in band)
        drawing.add(Rect(x, floor, width - x, ceiling - floor, fillColor=HexColor("#e4edf7"), strokeColor=None))
        drawing.add(PolyLine([part for point in alike for part in place(*point)], strokeColor=_LINE, strokeWidth=1))
    drawing.add(PolyLine([left, height, left, bottom, width, bottom], strokeColor=RULE, strokeWidth=0.5))
    for when, value, same in points:
        drawing.add(
            Circle(*place(when, value), 2, fillColor=_LINE if same else WHITE, strokeColor=_LINE if same else GREY)
        )
    for x in (place(when, low)[0] for when in injections if first <= when <= last):
        drawing.add(Line(x, bottom - 2, x, bottom + 3, strokeColor=INK, strokeWidth=1))
    for value in {low, high}:
        drawing.add(_label(left - 2, place(first, value)[1] - 2, figure(value), "end", 6))
    drawing.add(_label(left, 2, f"{first:%Y-%m-%d}", "start", 6))
    drawing.add(_label(width, 2, f"{last:%Y-%m-%d}", "end", 6))
    return drawing


def _label(
    x: float, y: float, text: str, anchor: str, size: float, colour: Color = GREY, font: str = REGULAR
) -> String:
    return String(x, y, text, textAnchor=anchor, fontName=font, fontSize=size, fillColor=colour)
