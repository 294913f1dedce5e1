"""Grades as NHS screening programmes write them: R1M0, R3A M1 P1, R2L, M0 or U."""

import re

from amdnode.support.spreadsheet import column_name

_GRADE = re.compile(r"(?:r(?P<r>[01u]|2[lh]?|3[as]?))?(?:m(?P<m>[01u]))?(?:p[01]?)?")
_UNGRADABLE = ("u", "ungradable", "ungradeable", "unassessable", "inadequate")
_SCALES = {"grade": "rm", "dr": "r", "nhs_r": "r", "maculopathy": "m", "nhs_m": "m"}  # that a column speaks of
_ICDR = {"0": "0", "3": "4", "3a": "4"}  # R1 and R2 each span two of its grades, and R3S has been treated


def is_written_as_nhs(cell: str) -> bool:
    return bool(_parts(cell))


def nhs_labels(column: str, cell: str, *, column_is_nhs: bool) -> dict[str, str]:
    """What a cell says, by the columns of a labelled folder: nothing if it holds no NHS grade."""
    if column not in _SCALES:
        return {}
    parts = _parts(cell)
    if column.startswith("nhs_"):  # there the letter may be left out
        parts = parts or _parts(_SCALES[column] + cell.removesuffix(".0"))
    if column_name(cell) in _UNGRADABLE and (column_is_nhs or column not in ("dr", "maculopathy")):
        parts = dict.fromkeys(_SCALES[column], "u")
    labels = {f"nhs_{scale}": "U" if part == "u" else f"{scale.upper()}{part[0]}" for scale, part in parts.items()}
    if parts.get("r") in _ICDR:
        labels["dr"] = _ICDR[parts["r"]]
    if parts.get("m", "u") != "u":
        labels["maculopathy"] = parts["m"]
    return labels


def _parts(cell: str) -> dict[str, str]:
    found = _GRADE.fullmatch(re.sub(r"[\s,/;]|(?<=\w)[-_](?=[mp])", "", cell.lower()))
    return {scale: part for scale, part in found.groupdict().items() if part} if found else {}
