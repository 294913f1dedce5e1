from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from amdnode.cli.options import AsJson, DeviceName, LabelledFolder, ModelsFolder, ProtocolsFolder
from amdnode.support.errors import UserError

if TYPE_CHECKING:
    from amdnode.evaluation.confusion import Matrix
    from amdnode.evaluation.metrics import Estimate
    from amdnode.evaluation.report import Evaluation
    from amdnode.evaluation.summary import Table


def evaluate(
    data: LabelledFolder,
    split: Annotated[
        Literal["test", "train", "validation", "all"],
        typer.Option(help="validation is the part of train that is held out; all is for a site that trains nothing."),
    ] = "test",
    dataset: Annotated[list[str] | None, typer.Option(help="Only this dataset; may be repeated.")] = None,
    out: Annotated[Path | None, typer.Option(file_okay=False, help="Where report.html and evaluation.json go.")] = None,
    against: Annotated[Path | None, typer.Option(help="Compare with these bundles, or with `shipped`.")] = None,
    sensitivity: Annotated[
        float | None, typer.Option(min=0.5, max=1, help="Refit the thresholds to catch this share of sick eyes.")
    ] = None,
    each_point: Annotated[bool, typer.Option("--each-point", help="Measure every named operating point too.")] = False,
    cache: Annotated[
        Path | None, typer.Option(file_okay=False, help="Where the networks' outputs are kept, instead of ~/.cache.")
    ] = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Run every network, and keep nothing.")] = False,
    as_json: AsJson = False,
    models: ModelsFolder = None,
    protocols: ProtocolsFolder = None,
    device: DeviceName = "auto",
) -> None:
    """Measure the pipeline on a labelled folder."""
    from amdnode.cli.display import err, say, track
    from amdnode.dataset.tables import read_corpus
    from amdnode.evaluation.cache import caching, default_folder
    from amdnode.evaluation.cases import find_studies
    from amdnode.evaluation.report import Evaluation, Refit, Run
    from amdnode.evaluation.scoring import CaseResult, at_each_point, run_studies
    from amdnode.evaluation.thresholds import refit_thresholds, write_bundles
    from amdnode.grading.files import load_protocol
    from amdnode.grading.protocol import Protocol
    from amdnode.nets.bundle import site_lesion_names
    from amdnode.nets.engine import Models

    studies, missing = find_studies(read_corpus(data).select(split), dataset or [])
    if missing:
        say(f"{missing} images in the tables are not in the folder, and are left out.", err)
    protocol = load_protocol(protocols, site_lesion_names(models))
    if out:
        out.mkdir(mode=0o700, parents=True, exist_ok=True)  # the report shows patients' images
        if sensitivity and models and models.resolve() == (out / "models").resolve():
            raise UserError(f"{models} would be overwritten. Name another folder for --out.")

    def measure(title: str, loaded: Models, *protocols: Protocol) -> list[list[CaseResult]]:
        return run_studies(track(title, studies), loaded, protocols)

    with ExitStack() as stack:
        wrap, other, refit = None, None, None
        try:
            if not no_cache:
                wrap = stack.enter_context(caching(cache or default_folder(), device))
        except OSError as error:
            say(f"Nothing is cached: {error.filename}: {error.strerror}. Name another folder with --cache.", err)
        ours = Models(models, device, wrap=wrap)
        theirs = against and Models(None if against == Path("shipped") else against, device, wrap=wrap)
        chosen = at_each_point(protocol, ours.bundles.values() if each_point else ())
        points = dict(zip(chosen, measure("Evaluating", ours, *chosen.values()), strict=True))
        run = Run(ours, protocol, points[protocol.operating_point])
        if theirs:
            other = Run(theirs, protocol, *measure("Evaluating the other bundles", theirs, protocol))
        if sensitivity:
            thresholds, results = refit_thresholds(run.results, ours.bundles, protocol, sensitivity), []
            if any(threshold.proposed for threshold in thresholds):
                folder = (out or Path(stack.enter_context(TemporaryDirectory()))) / "models"
                write_bundles(ours.bundles, thresholds, protocol, folder)
                (results,) = measure("Measuring the new thresholds", Models(folder, device, wrap=wrap), protocol)
            refit = Refit(sensitivity, thresholds, results)
    evaluation = Evaluation(split, missing, run, other, points if each_point else {}, refit)
    print(evaluation.as_json()) if as_json else _show(evaluation)
    if failures := [failure for result in run.results for failure in result.failures]:
        say(f"The analysis failed {len(failures)} times, which counts as review. The first: {failures[0]}", err)
    if sensitivity and split in ("test", "all"):
        say("Thresholds chosen on the test split flatter it. Choose them with --split train, then measure here.", err)
    if not out:
        say("For a report with plots and the worst errors, add --out FOLDER.", err)
        return
    evaluation.write(out)
    say(f"Wrote {out / 'report.html'} and {out / 'evaluation.json'}.", err)
    if refit and refit.results:
        say(f"{out / 'models'} holds the bundles with the proposed thresholds.", err)


def _show(evaluation: Evaluation) -> None:
    from amdnode.cli.display import say, show_table

    against = evaluation.content.get("against")
    rows = [
        {"dataset": name, "figure": key, "value (95% interval)": _written(figure), "count": figure.count}
        | ({"less the other's": _written(against["differences"].get(name, {}).get(key))} if against else {})
        for name, found in evaluation.run.datasets.items()
        for key, figure in found.items()
    ]
    show_table("The whole folder" if evaluation.split == "all" else f"The {evaluation.split} split", rows)
    for dataset, units in evaluation.content["confusion"].items():
        for scale in units["eyes"]:
            for unit, matrices in units.items():
                if matrix := matrices.get(scale):
                    show_table(f"{dataset}: {scale}, {unit}", _matrix_rows(matrix))
    if against:
        say("The same in both: " + "; ".join(f"{name} {_written(one)}" for name, one in against["same"].items()))
    if points := evaluation.content.get("operating_points"):
        show_table("At each operating point", _side_by_side(points))
    if refit := evaluation.refit:
        rows = [
            {"model": one.model, "sign": one.sign, "sick_eyes": one.sick_eyes, "now": f"{one.now:.4f}"}
            | {"proposed": f"{one.proposed:.4f}" if one.proposed else "too few eyes"}
            for one in refit.thresholds
        ]
        show_table(f"Thresholds for a sensitivity of {refit.sensitivity}", rows)
        show_table("What they give on these eyes", _side_by_side(evaluation.content["thresholds"]["figures"]))


def _side_by_side(tables: Mapping[str, Table]) -> list[dict[str, object]]:
    return [
        {"images": kind, "figure": name, "count": figure.count}
        | {title: _written(table.get(kind, {}).get(name)) for title, table in tables.items()}
        for kind, figures in next(iter(tables.values())).items()
        for name, figure in figures.items()
    ]


def _matrix_rows(matrix: Matrix) -> list[dict[str, object]]:
    return [
        {"graders, against amdnode": grade, **dict(zip(matrix.amdnode, counts, strict=True))}
        for grade, counts in zip(matrix.reference, matrix.counts, strict=True)
    ]


def _written(figure: Estimate | None) -> str:
    if not figure:
        return ""
    return f"{figure.value:.3f}" + (" ({:.3f} to {:.3f})".format(*figure.interval) if figure.interval else "")
