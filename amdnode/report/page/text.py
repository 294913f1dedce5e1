"""Text on the page, in any script that a header may hold. It is always text, never markup."""

import unicodedata
from functools import cache
from io import BytesIO
from itertools import groupby
from xml.sax.saxutils import escape

import pymupdf_fonts
from reportlab.lib.colors import Color, HexColor
from reportlab.lib.styles import ParagraphStyle
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.platypus import Paragraph

from amdnode.domain.referral import Referral

REGULAR, BOLD = "figo", "figbo"  # FiraGO: Latin, Cyrillic, Greek, Arabic, Hebrew, Devanagari, Thai, Georgian
INK, GREY, RULE, WHITE = HexColor("#1b1f24"), HexColor("#59626d"), HexColor("#cfd5dc"), HexColor("#ffffff")
REFERRAL_COLOURS = {
    Referral.NONE: HexColor("#46525f"),
    Referral.ROUTINE: HexColor("#0b5cad"),
    Referral.REVIEW: HexColor("#9a5b00"),
    Referral.URGENT: HexColor("#b3122a"),
}
# PDF readers bring these themselves. The first whose encoding has a letter sets it.
_EAST_ASIAN = {
    "STSong-Light": "gb2312",
    "HeiseiMin-W3": "shift_jis",
    "HYSMyeongJo-Medium": "euc_kr",
    "MSung-Light": "big5",
}
_MOST_LETTERS = 600


@cache
def load_fonts() -> frozenset[int]:
    """Returns the letters that the embedded fonts have."""
    fonts = [TTFont(name, BytesIO(pymupdf_fonts.myfont(name))) for name in (REGULAR, BOLD)]
    for font in (*fonts, *map(UnicodeCIDFont, _EAST_ASIAN)):
        pdfmetrics.registerFont(font)
    return frozenset(fonts[0].face.charToGlyph)


def words(text: str, size: float = 8, colour: Color = INK, *, bold: bool = False, align: int = 0) -> Paragraph:
    return marked_up(markup(text), size, colour, bold=bold, align=align)


def marked_up(xml: str, size: float = 8, colour: Color = INK, *, bold: bool = False, align: int = 0) -> Paragraph:
    load_fonts()
    joined = any("\u0590" <= letter <= "\u0eff" for letter in xml)  # scripts whose letters change with their place
    font = {"fontName": BOLD if bold else REGULAR, "fontSize": size, "leading": 1.25 * size, "shaping": joined}
    return Paragraph(xml, ParagraphStyle("", textColor=colour, alignment=align, **font))


def markup(text: str) -> str:
    """Escaped, in reading order from the left, and with a font for every letter."""
    text = unicodedata.normalize("NFC", text if len(text) <= _MOST_LETTERS else f"{text[:_MOST_LETTERS]}…")
    ordered: list[str] = []
    for backward, run in groupby(text.split(), _reads_from_the_right):
        ordered += list(run)[:: -1 if backward else 1]
    parts = []
    for font, letters in groupby(" ".join(ordered), _font_for):
        run_text = escape("".join(letter if font is not None else "?" for letter in letters))
        parts.append(f'<font name="{font}">{run_text}</font>' if font else run_text)
    return "".join(parts)


def _reads_from_the_right(word: str) -> bool:
    return any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in word)


def _font_for(letter: str) -> str | None:
    """Empty for the page's own font; None if no font has the letter."""
    if ord(letter) in load_fonts() and letter.isprintable():
        return ""
    fonts = (font for font, encoding in _EAST_ASIAN.items() if letter.encode(encoding, "ignore"))
    return next(fonts, None) if letter.isprintable() else None
