"""What the columns of a site's table mean, by their headings."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from amdnode.dataset.vocabulary import COLUMNS, SIDES, lesion_name
from amdnode.support.errors import UserError
from amdnode.support.spreadsheet import column_name

IGNORE = "ignore"
# Sheets often hold these beside the column that is meant, so the first of them counts, and only in its absence.
_SECOND_CHOICES = {
    "patient": ("hospital_no", "hosp_no", "hospital_id", "unit_no", "unit_number", "nhs_no", "nhs_number"),
    "date": ("screening_date", "date_of_screening", "date_screened", "screen_date", "appointment_date"),
}
_LONGEST_FIRST = sorted(SIDES, key=len, reverse=True)


class Meaning(NamedTuple):
    name: str
    side: str | None = None


def parse_mapping(options: Sequence[str], lesions: Collection[str]) -> dict[str, Meaning]:
    """From each `--column HEADING=MEANING`."""
    mapping = {}
    for option in options:
        heading, _, meant = option.rpartition("=")
        meaning = _meaning(column_name(meant), r_is_right=False)
        if not column_name(heading) or meaning.name not in {*COLUMNS, *lesions, IGNORE}:
            known = ", ".join(dict.fromkeys(COLUMNS.values()))
            raise UserError(
                f"--column {option}: write HEADING=MEANING. A meaning is {IGNORE}, a lesion, or one of {known}; "
                "right or left may stand before it."
            )
        mapping[column_name(heading)] = meaning
    return mapping


def meanings(header: Sequence[str], mapping: Mapping[str, Meaning]) -> dict[str, Meaning]:
    """`R grade` is the right eye's beside a column for the left, and otherwise the grade of retinopathy."""
    if "maculopathy_m" in header:
        mapping = {"retinopathy_r": Meaning("nhs_r"), **mapping}
    both_eyes = any((mapping.get(heading) or _meaning(heading, r_is_right=True)).side == "L" for heading in header)
    found = {heading: mapping.get(heading) or _meaning(heading, r_is_right=both_eyes) for heading in header}
    for name, choices in _SECOND_CHOICES.items():
        spare = [heading for heading in choices if heading in found and heading not in mapping]
        if spare and all(meaning.name != name for meaning in found.values()):
            found[spare[0]] = Meaning(name)
    return found


def _meaning(heading: str, *, r_is_right: bool) -> Meaning:
    if heading in COLUMNS and not (r_is_right and heading in ("r", "r_grade")):
        return Meaning(COLUMNS[heading])
    if heading in SIDES:
        return Meaning("grade", SIDES[heading])
    bare = [(heading.removeprefix(f"{side}_"), side) for side in _LONGEST_FIRST]
    bare += [(heading.removesuffix(f"_{side}"), side) for side in _LONGEST_FIRST]
    sided = [(rest, SIDES[side]) for rest, side in bare if rest != heading]
    rest, side = max(sided, key=lambda pair: pair[0] in COLUMNS, default=(heading, None))
    return Meaning(COLUMNS.get(rest, lesion_name(rest)), side)
