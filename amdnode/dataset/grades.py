"""A site's spreadsheet of grades, and which of its rows speak of an image."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from amdnode.dataset.headings import IGNORE, Meaning, meanings, parse_mapping
from amdnode.dataset.keywords import plain_keywords
from amdnode.dataset.nhs import is_written_as_nhs, nhs_labels
from amdnode.dataset.vocabulary import COLUMNS, NO, UNKNOWN, VALUES, YES
from amdnode.support.errors import UserError
from amdnode.support.spreadsheet import column_name, read_table

KEYS = ("image", "study", "accession", "patient")  # the narrowest first
_LABELS = ("amd", "dr", "maculopathy", "nhs_r", "nhs_m", "quality", "diagnosis", "keywords")
_NHS_FORMS = {"grade": "a grade such as R1M0,", "nhs_r": "R0, R1, R2, R3", "nhs_m": "M0, M1"}
_OLDEST_YEARS = 130
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NEEDS = (
    "a column image, patient, accession or study, and one more such as eye, amd or dr. "
    'Say what other headings mean, as in --column "Case ref=patient"'
)


@dataclass(eq=False)
class Entry:
    """A row, or of a row with columns for both eyes, one eye's part."""

    place: str
    cells: dict[str, str]
    outlines: dict[str, Path | None]  # by lesion: a picture of it, or None where it is absent
    day: date | None = None

    @property
    def has_labels(self) -> bool:
        return bool(self.outlines) or any(name in self.cells for name in _LABELS)


class Grades:
    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self._by_key: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        for entry in self.entries:
            key = next(key for key in KEYS if key in entry.cells)
            self._by_key[key, loose(key, entry.cells[key])].append(entry)

    def about(self, known: Mapping[str, Collection[str]], taken: date | None) -> list[Entry]:
        """`known` has what an image goes by under each key; a key that it lacks rules no row out."""
        named = [
            entry for key, values in known.items() for value in values for entry in self._by_key[key, loose(key, value)]
        ]
        return [entry for entry in dict.fromkeys(named) if "image" in entry.cells or _fits(entry, known, taken)]


def read_grades(path: Path, lesions: Collection[str], columns: Sequence[str] = ()) -> tuple[list[Entry], set[str]]:
    """A table's entries, and the headings that were not understood. `columns` are the `--column` options."""
    mapping, known = parse_mapping(columns, lesions), {*COLUMNS, *lesions}
    headers: list[dict[str, Meaning]] = []

    def is_header(headings: list[str]) -> bool:
        meant = meanings(headings, mapping)
        names = {meaning.name for meaning in meant.values()}
        if found := bool(names & {*KEYS}) and len(names & known) > 1:
            headers.append(meant)
        return found

    rows = [(place, row, headers[-1]) for place, row in read_table(path, is_header, _NEEDS)]
    if absent := [heading for heading in mapping if not any(heading in header for header in headers)]:
        raise UserError(f"{path} has no column {absent[0]}, which --column names.")
    nhs = {header[key].name for _, row, header in rows for key, cell in row.items() if is_written_as_nhs(cell)}
    if "grade" not in nhs | {meaning.name for meaning in mapping.values()}:
        known.remove("grade")  # such a heading alone does not say which disease, or which scale
    entries, ignored = [], set()
    for place, row, header in rows:
        parts: dict[str | None, list[tuple[str, str]]] = defaultdict(list)
        for heading, cell in row.items():
            name, side = header[heading]
            if name in known:
                parts[side].append((name, cell))
            elif name != IGNORE:
                ignored.add(heading)
        shared = parts.pop(None, [])
        eyes = [[*own, ("eye", str(side))] for side, own in parts.items()]
        for own in eyes or [[]]:
            cells = [*own, *(pair for pair in shared if pair[0] not in dict(own))]
            entry = _entry(place, cells, path.parent, nhs)
            if any(key in entry.cells for key in KEYS):
                entries.append(entry)
            elif entry.has_labels:
                raise UserError(f"{place} has grades, but names no image, patient, accession or study.")
    _settle_dates(entries)
    return entries, ignored


def loose(key: str, value: str) -> str:
    """Spreadsheets drop an ID's leading zeros, and people its case."""
    folded = unicodedata.normalize("NFKC", value).casefold().replace("\\", "/").removeprefix("./")
    return folded.lstrip("0") if key in ("patient", "accession") else folded


def _fits(entry: Entry, known: Mapping[str, Collection[str]], taken: date | None) -> bool:
    stated = {key: loose(key, entry.cells[key]) for key in KEYS if key in entry.cells and known.get(key)}
    agree = all(value in {loose(key, own) for own in known[key]} for key, value in stated.items())
    return agree and ("study" in stated or "accession" in stated or entry.day in (None, taken))


def _entry(place: str, cells: list[tuple[str, str]], folder: Path, nhs_columns: set[str]) -> Entry:
    entry = Entry(place, {}, {})
    implied: dict[str, str] = {}
    for name, cell in cells:
        if name not in COLUMNS:
            entry.outlines |= _outline(place, name, cell, folder)
            continue
        labels = nhs_labels(name, cell, column_is_nhs=name in nhs_columns)
        # An ICDR grade in a column of its own outweighs the one that R0 or R3 implies.
        implied |= {"dr": labels.pop("dr")} if "dr" in labels else {}
        for label, value in (labels or _labels(place, name, cell)).items():
            if entry.cells.setdefault(label, value) != value:
                raise UserError(
                    f"{place}: two columns give {label}, and they differ. Leave one out with --column HEADING={IGNORE}."
                )
    entry.cells = implied | entry.cells
    return entry


def _labels(place: str, name: str, cell: str) -> dict[str, str]:
    word = column_name(cell)
    if name in VALUES and word in VALUES[name] and not re.search(r"^-|[<>≤≥?+]", cell):
        return {name: VALUES[name][word]}
    if word in UNKNOWN and name not in KEYS:
        return {}
    if name in _NHS_FORMS:
        raise UserError(f"{place}: {name} is {cell!r}. Use {_NHS_FORMS[name]} or U, or leave the cell empty.")
    if name in VALUES:
        forms = [*dict.fromkeys(VALUES[name].values()), *(["or an NHS grade"] if name in ("dr", "maculopathy") else [])]
        raise UserError(f"{place}: {name} is {cell!r}. Use {', '.join(forms)}.")
    if name == "keywords":
        return {name: terms} if (terms := plain_keywords(cell)) else {}
    return {name: _plain(place, name, cell)}


def _outline(place: str, lesion: str, cell: str, folder: Path) -> dict[str, Path | None]:
    if (word := column_name(cell)) in NO:
        return {lesion: None}
    if word in UNKNOWN or word in YES:  # present but not outlined teaches nothing
        return {}
    if not (file := folder / cell.replace("\\", "/")).is_file():
        raise UserError(f"{place}: {lesion} is {cell!r}. Give yes, no, or a mask's path from the table's folder.")
    return {lesion: file}


def _plain(place: str, name: str, cell: str) -> str:
    if name in ("age", "frame"):
        if not (number := re.fullmatch(r"(\d{1,4})([.,]\d+)? ?(y|years)?", cell, re.IGNORECASE)):
            raise UserError(f"{place}: {name} is {cell!r}. Give a number.")
        if name == "age" and int(number[1]) > _OLDEST_YEARS:
            raise UserError(f"{place}: age is {cell!r}. Give it in years.")
        return str(int(number[1]))
    if name in KEYS and re.fullmatch(r"\d[.,]\d+E\+\d+", cell, re.IGNORECASE):
        raise UserError(f"{place}: the spreadsheet has rounded the {name} to {cell}. Format that column as text.")
    return cell.removesuffix(".0") if name in KEYS and re.fullmatch(r"\d+\.0", cell) else cell


def _settle_dates(entries: list[Entry]) -> None:
    """Day first or month first: the whole column must leave only one."""
    dated = [entry for entry in entries if "date" in entry.cells]
    readings = {order: [_day(entry.cells["date"], order) for entry in dated] for order in ("dmy", "mdy")}
    for entry, *days in zip(dated, *readings.values(), strict=True):
        if not any(days):
            raise UserError(f"{entry.place}: date is {entry.cells['date']!r}. Write it as 2026-03-31.")
    possible = {tuple(days) for days in readings.values() if all(days)}
    if len(possible) != 1:
        raise UserError(
            f"{dated[0].place}: the dates do not show whether the day comes first. Write them as 2026-03-31."
        )
    for entry, day in zip(dated, possible.pop(), strict=True):
        entry.day = day


def _day(cell: str, order: str) -> date | None:
    if (named := re.match(r"(\d\d?)\W([a-z]{3})[a-z]*\W(\d{4})", cell.lower())) and named[2] in _MONTHS:
        cell = f"{named[3]}-{_MONTHS.index(named[2]) + 1}-{named[1]}"
    written = re.match(r"(?P<y>\d{4})\D?(?P<m>\d\d?)\D?(?P<d>\d\d?)(?!\d)", cell) or re.match(
        rf"(?P<{order[0]}>\d\d?)\D(?P<{order[1]}>\d\d?)\D(?P<y>\d{{4}})(?!\d)", cell
    )
    try:
        return date(*map(int, written.group("y", "m", "d"))) if written else None
    except ValueError:
        return None
