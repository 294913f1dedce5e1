"""Tables as spreadsheets save them: reads CSV and xlsx, and writes CSV with no cell that a spreadsheet would run."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import TextIO

from amdnode.support.errors import UserError

MOST_BYTES = 200_000_000  # unpacked
_MOST_TITLE_ROWS = 20
_OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".numbers")
Grid = Iterable[tuple[str, list[str]]]  # each row's place, and its cells


def read_table(path: Path, is_header: Callable[[list[str]], bool], needs: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, and its filled cells by column. Column names come in small letters, with _ between words."""
    found = False
    for grid in _grids(path):
        rows = ((place, [cell.strip() for cell in cells]) for place, cells in grid if "".join(cells).strip())
        headers = (list(map(column_name, cells)) for _, cells in islice(rows, _MOST_TITLE_ROWS))
        if not (header := next(filter(is_header, headers), None)):
            continue
        found = True
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise UserError(f"{path}: the column {repeated[0]} is there twice. Remove one.")
        for place, cells in rows:
            if any(cells[len(header) :]):
                raise UserError(f"{place}: more cells than columns. Put quotes around cells that hold a comma.")
            if list(map(column_name, cells)) != header:  # tables that were pasted together repeat it
                yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}
    if not found:
        raise UserError(f"{path}: no line names the columns. It needs {needs}.")


def column_name(heading: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", heading).lower()))


class CsvWriter:
    """For a table that grows: its rows reach the file as they are written."""

    def __init__(self, file: TextIO, columns: Sequence[str]) -> None:
        self._file, self._columns, self._writer = file, columns, csv.writer(file)
        file.write("\ufeff")
        self._writer.writerow(columns)

    def write(self, rows: Iterable[Mapping[str, object]]) -> None:
        self._writer.writerows([_as_text(row.get(name)) for name in self._columns] for row in rows)
        self._file.flush()


def write_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    CsvWriter(file, columns).write(rows)


def _as_text(value: object) -> str:
    text = "" if value is None else str(value)
    return f"'{text}" if text.lstrip()[:1] in ("=", "+", "-", "@") or text[:1] in ("\t", "\r") else text


def _grids(path: Path) -> Iterator[Grid]:
    """A workbook's sheets, or a text as each delimiter cuts it: only the right one yields a header."""
    if path.suffix.lower() in _OTHER_FORMATS:
        raise UserError(f"{path} is neither CSV nor xlsx. Save it as one of them.")
    _check_size(path, path.stat().st_size)
    if zipfile.is_zipfile(path):
        yield from _sheets(path)
        return
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or as xlsx.") from None
    yield from (_lines(path, text, delimiter) for delimiter in ",;\t")


def _lines(path: Path, text: str, delimiter: str) -> Grid:
    # NULs pad what some systems export. That leaves NUL free to mark the end, which an open quote would swallow.
    marked = text.replace("\0", "") + "\n\0"
    reader = csv.reader(io.StringIO(marked, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 0
    with suppress(csv.Error):
        for cells in reader:
            if cells == ["\0"]:
                return
            if not cells or not cells[-1].endswith("\0"):
                yield f"{path}, line {(line := reader.line_num)}", cells
    raise UserError(f"{path}, line {line + 1}: a quote is never closed.")


def _sheets(path: Path) -> Iterator[Grid]:
    import openpyxl  # it takes a while, and most callers only write

    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(part.file_size for part in archive.infolist()))
    try:
        workbook = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), data_only=True)
    except Exception:  # noqa: BLE001 - openpyxl raises many kinds of error on damaged input
        raise UserError(f"{path} is no readable xlsx workbook. Save it again.") from None
    for sheet in (sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"):
        # Only the cells that exist: one stray format can give a sheet a million rows.
        cells = {place: _cell_text(cell.value) for place, cell in sheet._cells.items() if cell.value is not None}
        for merged in sheet.merged_cells.ranges:  # such as one patient ID beside both eyes
            if top := cells.get((merged.min_row, merged.min_col)):
                cells |= {(row, merged.min_col): top for row in range(merged.min_row, merged.max_row + 1)}
        rows, columns = (sorted({place[axis] for place in cells}) for axis in (0, 1))
        yield [
            (f"{path}, sheet {sheet.title}, row {row}", [cells.get((row, at), "") for at in columns]) for row in rows
        ]


def _cell_text(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d}"
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise UserError(f"{path} holds {size:,} bytes, and the limit for a table is {MOST_BYTES:,}. Split it.")
