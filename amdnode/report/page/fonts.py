"""An embedded font for every letter that a header may hold."""

from functools import cache
from importlib.resources import files
from io import BytesIO
from pathlib import Path

import pymupdf_fonts
import uharfbuzz as hb
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont

REGULAR, BOLD = "figo", "figbo"  # FiraGO: Latin, Cyrillic, Greek, Arabic, Hebrew, Devanagari, Thai, Georgian
_EAST_ASIAN_WEIGHT = 500


@cache
def load_fonts() -> frozenset[int]:
    """Registers the page's own fonts, and returns their letters."""
    fonts = [TTFont(name, BytesIO(pymupdf_fonts.myfont(name))) for name in (REGULAR, BOLD)]
    for font in fonts:
        pdfmetrics.registerFont(font)
    return frozenset(fonts[0].face.charToGlyph)


@cache
def font_for(letter: str) -> str | None:
    """The name of a registered font that has the letter: empty for the page's own, and None if there is none."""
    if ord(letter) in load_fonts():
        return ""
    if _east_asian().get_nominal_glyph(ord(letter)):
        return _east_asian_letter(letter)
    return next((_registered(path) for path, letters in _other_scripts().items() if ord(letter) in letters), None)


@cache
def _other_scripts() -> dict[Path, frozenset[int]]:
    paths = sorted(Path(str(files("manimgx_fonts"))).rglob("NotoSans*.ttf"), key=lambda path: "Italic" in path.name)
    return {path: frozenset(hb.Face(hb.Blob.from_file_path(path)).unicodes) for path in paths}


@cache
def _registered(path: Path) -> str:
    name = path.name.partition("[")[0]
    pdfmetrics.registerFont(TTFont(name, path))
    return name


@cache
def _east_asian() -> hb.Font:
    (path,) = Path(str(files("manimgx_fonts_cjk"))).rglob("*.ttc")
    font = hb.Font(hb.Face(hb.Blob.from_file_path(path)))
    font.set_variations({"wght": _EAST_ASIAN_WEIGHT})
    return font


def _east_asian_letter(letter: str) -> str:
    """Noto Sans CJK has PostScript outlines and ReportLab embeds only TrueType, so each letter becomes a font."""
    from fontTools.fontBuilder import FontBuilder
    from fontTools.pens.cu2quPen import Cu2QuPen
    from fontTools.pens.ttGlyphPen import TTGlyphPen

    source, name, pen = _east_asian(), f"NotoSansCJK-{ord(letter):X}", TTGlyphPen(None)
    glyph_id = source.get_nominal_glyph(ord(letter))
    source.draw_glyph_with_pen(glyph_id, Cu2QuPen(pen, max_err=1, reverse_direction=True))
    glyphs, advance = {".notdef": TTGlyphPen(None).glyph(), "letter": pen.glyph()}, source.get_glyph_h_advance(glyph_id)
    builder, file = FontBuilder(source.face.upem), BytesIO()
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap({ord(letter): "letter"})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics({key: (advance, getattr(glyph, "xMin", 0)) for key, glyph in glyphs.items()})
    builder.setupHorizontalHeader(ascent=880, descent=-120)
    builder.setupNameTable({"familyName": name, "styleName": "Regular", "psName": name})
    builder.setupOS2(fsType=0, sTypoAscender=880, sTypoDescender=-120)
    builder.setupPost()
    builder.save(file)
    pdfmetrics.registerFont(TTFont(name, BytesIO(file.getvalue())))
    return name
