"""A site's spreadsheet of grades, and which of its rows speak of an image."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from amdnode.dataset.keywords import plain_keywords
from amdnode.dataset.vocabulary import COLUMNS, NO, SIDES, UNKNOWN, VALUES, YES, lesion_name
from amdnode.support.errors import UserError
from amdnode.support.spreadsheet import column_name, read_table

KEYS = ("image", "study", "accession", "patient")  # the narrowest first
_LABELS = ("amd", "dr", "maculopathy", "quality", "diagnosis", "keywords")
_OLDEST_YEARS = 130
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NEEDS = "a column image, patient, accession or study, and one more such as eye, amd or dr"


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
    def __init__(self, path: Path | None, lesions: Collection[str]) -> None:
        self.ignored: set[str] = set()
        self.entries = list(self._read(path, lesions)) if path else []
        _settle_dates(self.entries)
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

    def _read(self, path: Path, lesions: Collection[str]) -> Iterator[Entry]:
        def is_header(names: list[str]) -> bool:
            meant = {_split(name)[0] for name in names}
            return bool(meant & {*KEYS}) and len(meant & {*COLUMNS, *lesions}) > 1

        for place, row in read_table(path, is_header, _NEEDS):
            parts: dict[str | None, dict[str, str]] = defaultdict(dict)
            for heading, cell in row.items():
                name, side = _split(heading)
                if name not in COLUMNS and name not in lesions:
                    self.ignored.add(heading)
                elif parts[side].setdefault(name, cell) != cell:
                    raise UserError(f"{place}: two columns give {name}, and they differ. Remove one.")
            shared = parts.pop(None, {})
            for cells in [shared | own | {"eye": str(side)} for side, own in parts.items()] or [shared]:
                entry = _entry(place, cells, path.parent)
                if any(key in entry.cells for key in KEYS):
                    yield entry
                elif entry.has_labels:
                    raise UserError(f"{place} has grades, but names no image, patient, accession or study.")


def loose(key: str, value: str) -> str:
    """Spreadsheets drop an ID's leading zeros, and people its case."""
    folded = unicodedata.normalize("NFKC", value).casefold().replace("\\", "/").removeprefix("./")
    return folded.lstrip("0") if key in ("patient", "accession") else folded


def _fits(entry: Entry, known: Mapping[str, Collection[str]], taken: date | None) -> bool:
    stated = {key: loose(key, entry.cells[key]) for key in KEYS if key in entry.cells and known.get(key)}
    agree = all(value in {loose(key, own) for own in known[key]} for key, value in stated.items())
    return agree and ("study" in stated or "accession" in stated or entry.day in (None, taken))


def _split(heading: str) -> tuple[str, str | None]:
    """A column's meaning, and the eye that its heading names."""
    for side in sorted(SIDES, key=len, reverse=True):
        if (bare := heading.removeprefix(f"{side}_").removesuffix(f"_{side}")) != heading:
            return COLUMNS.get(bare, lesion_name(bare)), SIDES[side]
    return COLUMNS.get(heading, lesion_name(heading)), None


def _entry(place: str, cells: dict[str, str], folder: Path) -> Entry:
    entry = Entry(place, {}, {})
    for name, cell in cells.items():
        word = column_name(cell)
        if name in VALUES and word in VALUES[name] and not re.search(r"^-|[<>≤≥?+]", cell):
            entry.cells[name] = VALUES[name][word]
        elif word in UNKNOWN and name not in KEYS:
            continue
        elif name in VALUES:
            nhs = " R1 and R2 each span two of these." * (word in ("r1", "r2"))
            raise UserError(f"{place}: {name} is {cell!r}. Use {', '.join(dict.fromkeys(VALUES[name].values()))}.{nhs}")
        elif name == "keywords":
            if terms := plain_keywords(cell):
                entry.cells[name] = terms
        elif name in COLUMNS:
            entry.cells[name] = _plain(place, name, cell)
        elif word in NO:
            entry.outlines[name] = None
        elif word not in YES:  # present but not outlined teaches nothing
            entry.outlines[name] = file = folder / cell.replace("\\", "/")
            if not file.is_file():
                raise UserError(f"{place}: {name} is {cell!r}. Give yes, no, or a mask's path from the table's folder.")
    return entry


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
