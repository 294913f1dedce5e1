"""Text on the page, in any script that a header may hold. It is always text, never markup."""

import re
import unicodedata
from itertools import groupby
from xml.sax.saxutils import escape

from reportlab.lib.colors import Color, HexColor
from reportlab.lib.styles import ParagraphStyle
from reportlab.platypus import Paragraph

from amdnode.domain.referral import Referral
from amdnode.report.page.fonts import BOLD, REGULAR, font_for, load_fonts

INK, GREY, RULE, WHITE = HexColor("#1b1f24"), HexColor("#59626d"), HexColor("#cfd5dc"), HexColor("#ffffff")
REFERRAL_COLOURS = {
    Referral.NONE: HexColor("#46525f"),
    Referral.ROUTINE: HexColor("#0b5cad"),
    Referral.REVIEW: HexColor("#9a5b00"),
    Referral.URGENT: HexColor("#b3122a"),
}
_MOST_LETTERS = 600
# Scripts whose letters change with their neighbours: Hebrew to Myanmar, and Khmer.
_SHAPED = re.compile("[\u0590-\u109f\u1780-\u17ff]")


def words(
    text: str, size: float = 8, colour: Color = INK, *, bold: bool = False, align: int = 0, most: int = _MOST_LETTERS
) -> Paragraph:
    return marked_up(markup(text, most), size, colour, bold=bold, align=align)


def marked_up(xml: str, size: float = 8, colour: Color = INK, *, bold: bool = False, align: int = 0) -> Paragraph:
    load_fonts()
    font = {"fontName": BOLD if bold else REGULAR, "fontSize": size, "leading": 1.25 * size}
    return Paragraph(xml, ParagraphStyle("", textColor=colour, alignment=align, shaping=is_shaped(xml), **font))


def is_shaped(text: str) -> bool:
    return bool(_SHAPED.search(text))


def markup(text: str, most: int = _MOST_LETTERS) -> str:
    """Escaped, in reading order from the left, and with a font for every letter."""
    text = unicodedata.normalize("NFC", text if len(text) <= most else f"{text[:most]}…")
    text = "".join(letter for letter in text if unicodedata.category(letter) != "Cf")  # invisible format marks
    ordered: list[str] = []
    for backward, run in groupby(text.split(), _reads_from_the_right):
        ordered += list(run)[:: -1 if backward else 1]
    parts = []
    for font, letters in groupby(" ".join(ordered), _font_for):
        run_text = escape("".join(letter if font is not None else "?" for letter in letters))
        parts.append(f'<font name="{font}">{run_text}</font>' if font else run_text)
    # ReportLab shapes a whole word with one font, so in shaped text a change of font must start a new word.
    return (" " if is_shaped(text) else "").join(parts)


def _reads_from_the_right(word: str) -> bool:
    return any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in word)


def _font_for(letter: str) -> str | None:
    return font_for(letter) if letter.isprintable() else None
