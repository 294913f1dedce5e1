import json
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from amdnode import __version__
from amdnode.cli.options import AsJson, DeviceName, ModelsFolder, ProtocolsFolder, private_file
from amdnode.support.errors import UserError

if TYPE_CHECKING:
    from amdnode.api.batch import Batch, Report
    from amdnode.api.journal import Journal


def analyze(
    paths: Annotated[
        list[Path], typer.Argument(exists=True, help="DICOM files, pictures, OCT exports, or folders to search.")
    ],
    out: Annotated[Path | None, typer.Option(file_okay=False, help="Where each study's result objects go.")] = None,
    csv: Annotated[Path | None, typer.Option(dir_okay=False, help="Write a table with a row an eye.")] = None,
    as_json: AsJson = False,
    png: Annotated[bool, typer.Option("--png", help="Also write the overlays as PNG.")] = False,
    pdf: Annotated[bool, typer.Option("--pdf", help="Also write the report as a plain PDF.")] = False,
    images: Annotated[bool, typer.Option("--images", help="Also write the overlays as Secondary Capture.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Keep what the last run of this command finished.")] = False,
    lines: Annotated[bool, typer.Option("--lines", help="Numbered B-scan pictures are not one volume.")] = False,
    spacing_mm: Annotated[
        tuple[float, float, float] | None,
        typer.Option(metavar="ROW COLUMN BSCAN", help="The spacing of B-scans that are plain pictures."),
    ] = None,
    models: ModelsFolder = None,
    protocols: ProtocolsFolder = None,
    device: DeviceName = "auto",
) -> None:
    """Analyse files as the node would, with no PACS. A patient's studies are compared with one another."""
    from amdnode.api.batch import Batch, Options
    from amdnode.config.settings import AnalysisSettings
    from amdnode.grading.files import load_protocol, shipped_protocol
    from amdnode.nets.bundle import read_bundles, site_lesion_names
    from amdnode.nets.device import require_device
    from amdnode.workers.local import Worker

    bundles = read_bundles(models)
    require_device(device)
    protocol = load_protocol(protocols, site_lesion_names(models)) if protocols else None
    to_stdout, journal_path = str(csv) == "-", _journal_path(out, csv)
    if resume and not journal_path:
        raise UserError("--resume needs the --out or --csv of the run that it continues.")
    if as_json and to_stdout:
        raise UserError("--json and `--csv -` would both print. Give --csv a file.")
    if csv and csv.is_file() and csv.stat().st_size and not _is_table(csv):
        # `--csv *.jpg` is easily typed.
        raise UserError(f"--csv would replace {csv}, which is no CSV file. Name another file.")
    with ExitStack() as stack:
        worker = stack.enter_context(
            closing(Worker(AnalysisSettings(models_dir=models, device=device), protocol, fork=True))
        )
        # The worker has inherited the modules above, and loads its own while these load.
        from amdnode.api.journal import Journal
        from amdnode.cli.display import err, say, show_study
        from amdnode.report.table import columns
        from amdnode.support import logs
        from amdnode.support.spreadsheet import CsvWriter

        logs.configure()
        options, protocol = Options(out, images, png, pdf, lines, spacing_mm), protocol or shipped_protocol()
        batch = Batch(paths, options, worker.analyse, _say_skipped, [csv] if csv else [])
        if not batch.inputs:
            raise UserError("Found no DICOM image, JPEG, PNG or TIFF picture, or OCT export to analyse.")
        journal = table = None
        if journal_path:
            journal_path.parent.mkdir(parents=True, exist_ok=True)
            settings = __version__, [one.identity for one in bundles.values()], protocol.identity, device, options
            journal = stack.enter_context(closing(Journal(journal_path, settings, resume=resume)))
        if csv:
            csv.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(private_file(csv))
            file.reconfigure(errors="backslashreplace")  # type: ignore[attr-defined]
            table = CsvWriter(file, ("source", *columns(protocol.scales)))
        failed: list[Path] = []
        studies = 0
        for report in _reports(batch, journal, failed):
            studies += 1
            if table:
                table.write(report.rows())
            if as_json:
                sources = list(dict.fromkeys(map(str, report.sources.values())))
                print(json.dumps(report.result.model_dump(mode="json") | {"sources": sources}), flush=True)
            elif not table:
                say(str(next(iter(report.sources.values()))))
                show_study(report.result)
        for name in batch.dirty_devices():
            say(f"The camera{name and ' '}{name} shows dirt, which was left out where it was known. Clean it.", err)
        if table and not to_stdout:
            say(f"Wrote {csv}. Studies: {studies}.", err)
    raise typer.Exit(1 if failed or not studies else 0)


def _reports(batch: Batch, journal: Journal | None, failed: list[Path]) -> Iterator[Report]:
    from amdnode.cli.display import err, progress, say
    from amdnode.workers.local import AnalysisFailed, OutOfService

    with progress("Analysing", len(batch.inputs)) as update:
        for done, one in enumerate(batch.inputs):
            update(done)
            if one.is_stack:
                say(f"Took {len(one.files)} B-scans in {one.name} as one volume. If they are not, add --lines.", err)
            key = journal.key(one.files, batch.visits_before(one)) if journal else b""
            if journal and (reports := journal.recall(key, one.patient)):
                batch.remember(reports)
                yield from reports
                continue
            try:
                reports = batch.run(one)
            except OutOfService as failure:
                raise UserError(f"Stopped at {one.name}: {failure}. Mend that, then add --resume.") from None
            except AnalysisFailed as failure:
                say(f"{one.name} could not be analysed: {failure}.", err)
                failed.append(one.name)
                continue
            if journal and reports and not any(report.failures for report in reports):
                journal.record(key, reports)
            yield from reports


def _is_table(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() == ".csv" or b"study_instance_uid" in file.read(64)


def _journal_path(out: Path | None, csv: Path | None) -> Path | None:
    if out:
        return out / ".progress"
    return csv.with_name(f".{csv.name}.progress") if csv and str(csv) != "-" else None


def _say_skipped(path: Path, reason: str) -> None:
    from amdnode.cli.display import err, say

    say(f"Skipped {path}: {reason}.", err)
