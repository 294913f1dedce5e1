"""Puts the page together: patient, referral, then the right eye on the left, as one faces the patient."""

from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO

from reportlab import rl_config
from reportlab.lib.pagesizes import A4
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Flowable, Frame, KeepInFrame, Spacer

from amdnode.domain.results import StudyResult
from amdnode.ingest.header import Instance, day, text
from amdnode.report.page.change import over_time
from amdnode.report.page.eye import FULL, GAP, HALF, SECTIONS, Column, Section, grid
from amdnode.report.page.fonts import REGULAR, load_fonts
from amdnode.report.page.text import GREY, INK, REFERRAL_COLOURS, RULE, WHITE, words
from amdnode.report.wording import EyeWording, StudyWording

rl_config.useA85 = 0  # pictures go in as they are, a quarter smaller and many times faster
_FOOT = 50.0
_MARGIN = (A4[0] - FULL) / 2
_LONGEST_STATEMENT = 4000  # letters; a banner line or a grader's comment is not cut as a header's text is
_CHANGE_LEGEND = (
    "Filled points are alike in device and model version; open ones are shown, not compared. "
    "The band is the method's repeatability, and a tick under the plot is an injection."
)


def render(result: StudyResult, wording: StudyWording, subject: Instance, pictures: Mapping[str, bytes]) -> bytes:
    """Two eyes share the sheet, and one has it all. Images of unknown side beside them go on the second page."""
    load_fonts()
    imaged = [(eye, next(one for one in wording.eyes if one.laterality == eye.laterality)) for eye in result.eyes]
    first = [pair for pair in imaged if pair[0].laterality] or imaged
    columns = [Column(*pair, pictures, FULL if len(first) == 1 else HALF) for pair in first]
    front = [*_banner(wording), *_columns(columns, SECTIONS)]
    if len(imaged) == 1 and imaged[0][0].laterality:
        front += [part for eye in wording.eyes if not eye.imaged for part in _not_imaged(eye)]
    front += [words(remark, 7, GREY) for remark in wording.remarks]
    back: list[Flowable] = []
    if any(eye.change for eye in result.eyes):
        back += [words("Change over time", 13, bold=True), words(_CHANGE_LEGEND, 7.5, GREY), Spacer(0, 6)]
        back += _columns(columns, [over_time])
    for pair in imaged[len(first) :]:
        back += _columns([Column(*pair, pictures, FULL)], SECTIONS)
    pages = [front, back] if back else [front]

    file = BytesIO()
    canvas = Canvas(file, A4, initialFontName=REGULAR)
    canvas.setTitle("amdnode retinal report")
    canvas.setAuthor("amdnode")
    for number, page in enumerate(pages, 1):
        _fill(canvas, [*_patient(subject, wording), *page], _FOOT + 6, A4[1] - _FOOT - 6 - _MARGIN)
        _fill(canvas, _footer(result, wording, f"Page {number} of {len(pages)}"), 16, _FOOT - 16)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def _fill(canvas: Canvas, content: list[Flowable], bottom: float, height: float) -> None:
    """What is too much for its frame shrinks; nothing is dropped."""
    whole = grid([[content]], [FULL])  # of a fixed width, so that text and tables shrink alike
    Frame(_MARGIN, bottom, FULL, height, 0, 0, 0, 0).addFromList(
        [KeepInFrame(FULL, height, [whole], hAlign="CENTER")], canvas
    )


def _patient(subject: Instance, wording: StudyWording) -> Iterator[Flowable]:
    header, born, taken = subject.header, day(subject.header, "PatientBirthDate"), subject.taken
    spellings = [" ".join(filter(None, group.split("^"))) for group in text(header, "PatientName").split("=")]
    facts = {
        "Patient ID": text(header, "PatientID"),
        "Born": born and f"{born}" + ("" if subject.age_years is None else f" ({subject.age_years} y)"),
        "Sex": text(header, "PatientSex"),
        "Study date": f"{taken:%Y-%m-%d}" if taken else str(day(header, "StudyDate") or ""),
        "Accession": text(header, "AccessionNumber"),
    }
    name = words(" / ".join(filter(None, spellings)) or "Name not recorded", 13, bold=True)
    kind = words(f"{'Verified' if wording.signature else 'Automated'} retinal report", 9, GREY, align=2)
    yield grid([[name, kind]], (FULL - 110, 110))
    yield Spacer(0, 3)
    cells = [[words(label, 6.5, GREY), words(value or "not recorded", 8.5)] for label, value in facts.items()]
    yield grid([cells], (150, 110, 64, 80, FULL - 404))
    yield Spacer(0, 7)


def _banner(wording: StudyWording) -> Iterator[Flowable]:
    lines = [words(line.text, 8.5, WHITE, most=_LONGEST_STATEMENT) for line in wording.banner]
    whole = ((0, 0), (-1, -1))
    styles = [("BACKGROUND", *whole, REFERRAL_COLOURS[wording.referral]), ("VALIGN", *whole, "MIDDLE")]
    styles += [("LEFTPADDING", *whole, 10), ("RIGHTPADDING", *whole, 6)]
    referral, *limits = wording.title.split(", ")
    title = [words(referral, 16, WHITE, bold=True), *(words(limit, 11, WHITE, bold=True) for limit in limits)]
    yield grid([[title, lines]], (170, FULL - 170), *styles, pad=8)
    if wording.signature:
        yield Spacer(0, 4)
        yield words(wording.signature, 9, most=_LONGEST_STATEMENT)
    yield Spacer(0, 8)


def _columns(columns: Sequence[Column], sections: Sequence[Section]) -> Iterator[Flowable]:
    rows = [[[_title(column.wording, column.width)] for column in columns]]
    rows += [[list(section(column)) for column in columns] for section in sections]
    for row in filter(any, rows):
        yield grid([[row[0], "", row[1]]], (HALF, GAP, HALF)) if len(row) > 1 else grid([row], [FULL])
        yield Spacer(0, 5)


def _not_imaged(eye: EyeWording) -> Iterator[Flowable]:
    yield _title(eye, FULL)
    yield Spacer(0, 3)
    yield words("No image of this eye was received. It is not assessed.", 9, GREY)
    yield Spacer(0, 5)


def _title(eye: EyeWording, width: float) -> Flowable:
    colour = REFERRAL_COLOURS[eye.referral]
    cells = [words(eye.title, 11, INK, bold=True), words(eye.status, 10, colour, bold=True, align=2)]
    return grid([cells], (width / 2, width / 2), ("LINEBELOW", (0, 0), (-1, -1), 1.5, colour), pad=2)


def _footer(result: StudyResult, wording: StudyWording, page: str) -> list[Flowable]:
    made_by = dict(result.made_by)
    software, protocol = made_by.pop("software", ""), made_by.pop("protocol", "")
    point = f" Operating point: {made_by.pop('operating_point')}." if "operating_point" in made_by else ""
    models = ", ".join(f"{name} {identity.partition(':')[2][:8]}" for name, identity in made_by.items())
    top = [words(wording.disclaimer, 8, bold=True), words(f"Revision {result.revision}. {page}", 7, GREY, align=2)]
    small_print = words(f"amdnode {software}. Protocol: {protocol}.{point} Models: {models}.", 5.5, GREY)
    return [grid([top], (FULL - 120, 120), ("LINEABOVE", (0, 0), (-1, 0), 0.5, RULE), pad=2), small_print]
