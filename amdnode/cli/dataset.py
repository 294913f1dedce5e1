import shutil
from collections import Counter
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Annotated

import typer

from amdnode.cli.options import DEFAULT_CONFIG, ConfigFile, open_ledger, operator, private_file
from amdnode.support.errors import UserError

if TYPE_CHECKING:
    from amdnode.dataset.grades import Entry
    from amdnode.node.ledger.database import Ledger

_EXAMPLES = 3


def dataset(
    out: Annotated[Path, typer.Option(file_okay=False, help="The labelled folder to make.")],
    paths: Annotated[
        list[Path] | None, typer.Argument(exists=True, help="DICOM, SEG, JPEG, PNG or TIFF files, or folders.")
    ] = None,
    signed: Annotated[bool, typer.Option("--signed", help="Take the node's signed grades, and their images.")] = False,
    grades: Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="A CSV or xlsx table.")] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="HEADING=MEANING", help="What a column of that table holds; may be repeated."),
    ] = None,
    lesion: Annotated[
        list[str] | None, typer.Option(help="A new kind of lesion on photographs; may be repeated.")
    ] = None,
    name: Annotated[str, typer.Option(help="What reports call this dataset.")] = "site",
    test_percent: Annotated[float, typer.Option(min=0, max=100, help="The share of patients kept for testing.")] = 30,
    key: Annotated[Path | None, typer.Option(dir_okay=False, help="The pseudonyms' secret; made if missing.")] = None,
    log: Annotated[Path | None, typer.Option(dir_okay=False, help="A CSV file of what became of every input.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Build a labelled folder from a site's own images. It holds grades and outlines, and no identifiers."""
    from amdnode.cli.display import say, show_table, track
    from amdnode.dataset.build import Plan, build
    from amdnode.dataset.privacy import Pseudonyms
    from amdnode.dataset.vocabulary import declare_lesions
    from amdnode.support import logs
    from amdnode.support.spreadsheet import write_csv

    if not paths and not signed:
        raise UserError("Name the files or folders that hold the images, or add --signed.")
    if column and not grades:
        raise UserError("--column speaks of a table. Name it with --grades.")
    ledger = open_ledger(config)[1] if signed else None
    key = key or (ledger.data_dir if ledger else Path(typer.get_app_dir("amdnode"))) / "dataset.key"
    if out.exists() and any(out.iterdir()):
        raise UserError(f"{out} is not empty. Name a new folder: each patient keeps their split and pseudonym.")
    if inside := [file for file in (key, log) if file and file.resolve().is_relative_to(out.resolve())]:
        raise UserError(f"{inside[0]} leads back to the patients, so it must lie outside {out}.")
    logs.configure()
    lesions, pseudonyms = declare_lesions(lesion or []), Pseudonyms(key)
    try:
        out.absolute().parent.mkdir(parents=True, exist_ok=True)
        unfinished = Path(mkdtemp(prefix=f".{out.name}-", dir=out.absolute().parent))
    except PermissionError:
        who = "the node's user" if signed else "you"
        raise UserError(f"{out} cannot be made. Name a folder inside one that {who} may write to.") from None
    try:
        entries, spooled = _signed(ledger) if ledger else ([], [])
        plan = Plan(name, test_percent, lesions, pseudonyms, column or [], entries)
        account = build([*(paths or []), *spooled], grades, unfinished, plan, partial(track, "Reading images"))
        if account.items:
            unfinished.rename(out)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)

    notes = [
        {
            "count": len(places),
            "why": problem,
            "where": ", ".join(places[:_EXAMPLES]) + (", ..." if len(places) > _EXAMPLES else ""),
        }
        for problem, places in account.notes.items()
    ]
    show_table("Not used", notes)
    copies = [dict(zip(("image", "copy", "outcome"), found, strict=True)) for found in account.duplicates]
    show_table("Duplicates", copies)
    if log:
        rows = [{"input": item.source, "outcome": item.rows[0]["image"]} for item in account.items]
        rows += [{"input": place, "outcome": problem} for problem, places in account.notes.items() for place in places]
        rows += [{"input": copy, "outcome": f"a copy of {first}; {fate}"} for first, copy, fate in account.duplicates]
        with private_file(log) as file:
            write_csv(file, ("input", "outcome"), rows)
    if not account.items:
        raise UserError("No image has a grade or an outline, so no folder was made.")
    for split in ("train", "test"):
        items = [item for item in account.items if item.rows[0]["split"] == split]
        kinds, masks = Counter(item.kind.value for item in items), sum("mask" in row for i in items for row in i.rows)
        patients = len({item.rows[0]["patient"] for item in items})
        say(f"{split}: {patients} patients, {kinds['photograph']} photographs, {kinds['OCT']} scans, {masks} masks")
    say(f"Next: amdnode evaluate {out} --out evaluation")


def _signed(ledger: Ledger) -> tuple[list[Entry], list[Path]]:
    """The grades, and those of their images that the node still holds."""
    from amdnode.dataset.signed import signed_entries
    from amdnode.node.review.labels import signed_studies

    entries: list[Entry] = []
    files = []
    for study in signed_studies(ledger):
        entries += signed_entries(study.signed, study.result)
        files += study.files
    if not entries:
        raise UserError("No study has a final signed grade yet. Grade some in the console.")
    with ledger.writing() as session:
        session.add(ledger.event("exported signed grades", operator(), None))
    return entries, files
