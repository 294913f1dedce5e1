"""Tables and progress for a terminal. Text from files and peers is shown as text, never as markup or control codes."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Column, Table

if TYPE_CHECKING:
    from amdnode.domain.results import ScaleResult, StudyResult

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)
if not out.is_terminal:
    out.width = 200
_LINE_SECONDS = 15
_HEADINGS = {"amd": "AMD", "areds": "AREDS", "icdr": "ICDR"}


def plain(value: object) -> str:
    return "" if value is None else "".join(letter if letter.isprintable() else "?" for letter in str(value))


def say(line: str, console: Console = out) -> None:
    console.print(plain(line), soft_wrap=True)


def show_table(title: str, rows: Sequence[Mapping[str, object]]) -> None:
    if rows:
        headings = [Column(name[0].upper() + name[1:].replace("_", " "), overflow="fold") for name in rows[0]]
        table = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False)
        for row in rows:
            table.add_row(*map(plain, row.values()))
        say(title)
        out.print(table)


def show_study(study: StudyResult) -> None:
    def grade(scale: ScaleResult | None) -> str:
        return "not assessed" if scale is None else scale.grade or "NOT GRADED"

    title = f"Study {study.study_instance_uid}: referral {study.referral}"
    scales = dict.fromkeys(name for eye in study.eyes for name in eye.scales)
    rows = [
        {"eye": eye.laterality or "unknown", "referral": eye.referral}
        | {_HEADINGS.get(name, name): grade(eye.scales.get(name)) for name in scales}
        for eye in study.eyes
    ]
    show_table(title, rows) if rows else say(title)
    for eye in study.eyes:
        reasons = [reason for scale in eye.scales.values() for reason in scale.abstain]
        for line in dict.fromkeys([*reasons, *eye.review_reasons, *eye.notes]):
            say(f"  {eye.laterality or '?'}: {line}")
    if (risk := study.simplified_score) and risk.points and risk.five_year_percent:
        line = "  AREDS simplified score {} to {}; five-year risk of late AMD {:g} to {:g}%"
        say(line.format(*risk.points, *risk.five_year_percent))
    for item in study.declined:
        say(f"  Declined {item.sop_instance_uid}: {item.reason}")
    for note in study.notes:
        say(f"  {note}")
    say("")


@contextmanager
def progress(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the amount done. A terminal gets a bar; a log gets a line now and then."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=err, transient=True, disable=not err.is_terminal, redirect_stdout=out.is_terminal
    ) as bar:
        task, last_line = bar.add_task(title, total=total), time.monotonic()

        def update(done: int) -> None:
            nonlocal last_line
            bar.update(task, completed=done)
            if not err.is_terminal and time.monotonic() > last_line + _LINE_SECONDS:
                say(f"{title}: {done}" + (f" of {total}" if total else ""), err)
                last_line = time.monotonic()

        yield update


def track[Item](title: str, items: Iterable[Item], total: int | None = None) -> Iterator[Item]:
    with progress(title, len(items) if isinstance(items, Sequence) else total) as update:
        for done, item in enumerate(items):
            update(done)
            yield item
