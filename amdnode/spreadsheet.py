"""Writes CSV that a spreadsheet opens as it is meant: UTF-8, and no cell that it would run."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from typing import TextIO


def write_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    file.write("\ufeff")
    writer = csv.writer(file)
    writer.writerow(columns)
    writer.writerows([_as_text(row[name]) for name in columns] for row in rows)


def _as_text(value: object) -> str:
    text = "" if value is None else str(value)
    return f"'{text}" if text.lstrip()[:1] in ("=", "+", "-", "@") or text[:1] in ("\t", "\r") else text
