"""Puts the page together: patient, referral, then the right eye on the left, as one faces the patient."""

from collections.abc import Callable, Iterator, Sequence
from io import BytesIO

from reportlab import rl_config
from reportlab.lib.pagesizes import A4
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Flowable, Frame, KeepInFrame, Spacer

from amdnode import __version__
from amdnode.domain.images import EYE_NAMES, Laterality
from amdnode.domain.referral import Referral
from amdnode.grading.eyes import Eye
from amdnode.grading.files import MAIN_SCALES
from amdnode.ingest.header import day, text
from amdnode.report.codes import REFERRALS
from amdnode.report.common import DISCLAIMER
from amdnode.report.outcome import Outcome
from amdnode.report.page.change import over_time
from amdnode.report.page.eye import SECTIONS, WIDTH, grid, sentence
from amdnode.report.page.text import GREY, INK, REFERRAL_COLOURS, REGULAR, RULE, WHITE, load_fonts, words

rl_config.useA85 = 0  # pictures go in as they are, a quarter smaller and many times faster
_GAP, _FOOT = 15.0, 50.0
_FULL = 2 * WIDTH + _GAP
_MARGIN = (A4[0] - _FULL) / 2
_MOST_DECLINED = 4
_TITLES: dict[Laterality | None, str] = {"R": "Right eye (OD)", "L": "Left eye (OS)", None: "Side not recorded"}
Section = Callable[[Eye, Outcome], Iterator[Flowable]]


def render(outcome: Outcome) -> bytes:
    load_fonts()
    sides = {eye.laterality for eye in outcome.eyes}
    first: list[Laterality | None] = [None] if sides == {None} else ["R", "L"]
    pages = [[*_banner(outcome), *_columns(outcome, first, SECTIONS), *_remarks(outcome)], []]
    if any(outcome.trends.values()):
        legend = "Filled points are alike in device and model version; open ones are shown, not compared. "
        legend += "The band is the method's repeatability."
        pages[1] += [words("Change over time", 13, bold=True), words(legend, 7.5, GREY), Spacer(0, 6)]
        pages[1] += _columns(outcome, first, [over_time])
    if None in sides and None not in first:
        pages[1] += _columns(outcome, [None], SECTIONS)
    pages = [page for page in pages if page]

    file = BytesIO()
    canvas = Canvas(file, A4, initialFontName=REGULAR)
    canvas.setTitle("amdnode retinal report")
    canvas.setAuthor("amdnode")
    for number, page in enumerate(pages, 1):
        _fill(canvas, [*_patient(outcome), *page], _FOOT + 6, A4[1] - _FOOT - 6 - _MARGIN)
        _fill(canvas, _footer(outcome, f"Page {number} of {len(pages)}"), 16, _FOOT - 16)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def _fill(canvas: Canvas, content: list[Flowable], bottom: float, height: float) -> None:
    """What is too much for its frame shrinks; nothing is dropped."""
    Frame(_MARGIN, bottom, _FULL, height, 0, 0, 0, 0).addFromList(
        [KeepInFrame(_FULL, height, content, hAlign="CENTER")], canvas
    )


def _patient(outcome: Outcome) -> Iterator[Flowable]:
    subject = outcome.edition.subject
    header, born, taken = subject.header, day(subject.header, "PatientBirthDate"), subject.taken
    spellings = [" ".join(filter(None, group.split("^"))) for group in text(header, "PatientName").split("=")]
    facts = {
        "Patient ID": text(header, "PatientID"),
        "Born": born and f"{born} ({subject.age_years} y)",
        "Sex": text(header, "PatientSex"),
        "Study date": taken and f"{taken:%Y-%m-%d}",
        "Accession": text(header, "AccessionNumber"),
    }
    name = words(" / ".join(filter(None, spellings)) or "Name not recorded", 13, bold=True)
    yield grid([[name, words("Automated retinal report", 9, GREY, align=2)]], (_FULL - 110, 110))
    yield Spacer(0, 3)
    cells = [[words(label, 6.5, GREY), words(value or "not recorded", 8.5)] for label, value in facts.items()]
    yield grid([cells], (150, 110, 64, 80, _FULL - 404))
    yield Spacer(0, 7)


def _banner(outcome: Outcome) -> Iterator[Flowable]:
    referral = outcome.referral
    lines = [f"{EYE_NAMES[eye.laterality]}: {_why(eye)}" for eye in outcome.eyes if eye.referral]
    if referral > max(eye.referral for eye in outcome.eyes):
        lines.insert(0, "the findings of an earlier revision still stand")
    lines = lines or ["nothing that needs referral was seen in what was imaged and assessed"]
    cells = [
        words(REFERRALS[referral].meaning, 16, WHITE, bold=True),
        [words(sentence(line), 8.5, WHITE) for line in lines],
    ]
    whole = ((0, 0), (-1, -1))
    styles = [("BACKGROUND", *whole, REFERRAL_COLOURS[referral]), ("VALIGN", *whole, "MIDDLE")]
    yield grid([cells], (170, _FULL - 170), *styles, ("LEFTPADDING", *whole, 10), ("RIGHTPADDING", *whole, 6), pad=8)
    yield Spacer(0, 8)


def _why(eye: Eye) -> str:
    verdicts = [eye.verdicts[name] for name in MAIN_SCALES if name in eye.verdicts]
    found = [v.grade.meaning for v in sorted(verdicts, key=lambda v: -v.supported) if v.grade and v.supported]
    found += ["signs of neovascular AMD"] * (eye.neovascular and not eye.verdicts["amd"].grade)
    found += ["not fully graded"] * any(verdict.abstain for verdict in eye.verdicts.values())
    return "; ".join(dict.fromkeys([*found, *eye.concerns[:1]]))


def _columns(outcome: Outcome, sides: Sequence[Laterality | None], sections: Sequence[Section]) -> Iterator[Flowable]:
    eyes = [next((eye for eye in outcome.eyes if eye.laterality == side), None) for side in sides]
    rows: list[list[list[Flowable]]] = [[[_title(side, eye)] for side, eye in zip(sides, eyes, strict=True)]]
    rows += [[list(section(eye, outcome)) if eye else [] for eye in eyes] for section in sections]
    for column, eye in enumerate(eyes):
        if not eye:
            rows[1][column].append(words("No image of this eye was received. It is not assessed.", 9, GREY))
    for row in filter(any, rows):
        yield grid([[row[0], "", row[1] if len(row) > 1 else ""]], (WIDTH, _GAP, WIDTH))
        yield Spacer(0, 5)


def _title(side: Laterality | None, eye: Eye | None) -> Flowable:
    colour = REFERRAL_COLOURS[eye.referral if eye else Referral.NONE]
    cells = [
        words(_TITLES[side], 11, INK, bold=True),
        words(REFERRALS[eye.referral].meaning if eye else "Not imaged", 10, colour, bold=True, align=2),
    ]
    return grid([cells], (WIDTH / 2, WIDTH / 2), ("LINEBELOW", (0, 0), (-1, -1), 1.5, colour), pad=2)


def _remarks(outcome: Outcome) -> Iterator[Flowable]:
    if (risk := outcome.simplified_score) and risk.points and risk.five_year_percent:
        line = "AREDS simplified score {} to {} (pigment not assessed); five-year risk of late AMD {:g} to {:g}%."
        yield words(line.format(*risk.points, *risk.five_year_percent), 7.5)
    if reasons := list(dict.fromkeys(item.reason for item in outcome.declined)):
        yield words(f"{len(outcome.declined)} object(s) not graded: {' | '.join(reasons[:_MOST_DECLINED])}.", 6.5, GREY)
    yield from (words(note, 6.5, GREY) for note in outcome.notes)


def _footer(outcome: Outcome, page: str) -> list[Flowable]:
    edition = outcome.edition
    models = ", ".join(f"{name} {identity.split(':')[1][:8]}" for name, identity in edition.models.items())
    top = [words(DISCLAIMER, 8, bold=True), words(f"Revision {edition.revision}. {page}", 7, GREY, align=2)]
    made_by = words(f"amdnode {__version__}. Protocol: {edition.protocol.identity}. Models: {models}.", 5.5, GREY)
    return [grid([top], (_FULL - 120, 120), ("LINEABOVE", (0, 0), (-1, 0), 0.5, RULE), pad=2), made_by]
