"""Writes a benchmark's table into its marked region of the manual, so that no figure is copied by hand."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def markdown(header, rows):
    lines = ["| " + " | ".join(str(cell).replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def write_table(page, name, header, rows, note=""):
    """Replaces all between `<!-- table: NAME -->` and `<!-- end -->` in a page of the manual, and prints the table."""
    table = "\n\n".join(filter(None, (markdown(header, rows), note)))
    print(table, end="\n\n", flush=True)
    start, end, file = f"<!-- table: {name} -->", "<!-- end -->", DOCS / page
    region = re.compile(f"{re.escape(start)}.*?{end}", re.DOTALL)
    text, count = region.subn(lambda _: f"{start}\n{table}\n{end}", file.read_text(encoding="utf-8"))
    if count != 1:
        raise SystemExit(f"{file} must have one region from {start} to {end}, and has {count}.")
    file.write_text(text, encoding="utf-8")
