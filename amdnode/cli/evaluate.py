from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from amdnode.cli.options import AsJson, DeviceName, LabelledFolder, ModelsFolder, ProtocolsFolder
from amdnode.support.errors import UserError

if TYPE_CHECKING:
    from amdnode.evaluation.confusion import Matrix
    from amdnode.evaluation.metrics import Estimate
    from amdnode.evaluation.report import Evaluation


def evaluate(
    data: LabelledFolder,
    split: Annotated[
        Literal["test", "train", "validation", "all"],
        typer.Option(help="validation is the part of train that is held out; all is for a site that trains nothing."),
    ] = "test",
    dataset: Annotated[list[str] | None, typer.Option(help="Only this dataset; may be repeated.")] = None,
    out: Annotated[Path | None, typer.Option(file_okay=False, help="Where report.html and evaluation.json go.")] = None,
    against: Annotated[Path | None, typer.Option(help="Compare with these bundles, or with `shipped`.")] = None,
    sensitivity: Annotated[float | None, typer.Option(min=0.5, max=1, help="Propose thresholds for it.")] = None,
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
    from amdnode.evaluation.report import Evaluation, Run
    from amdnode.evaluation.scoring import run_studies
    from amdnode.evaluation.thresholds import write_bundles
    from amdnode.grading.files import load_protocol
    from amdnode.nets.bundle import site_lesion_names
    from amdnode.nets.engine import Models

    studies, missing = find_studies(read_corpus(data).select(split), dataset or [])
    if missing:
        say(f"{missing} images in the tables are not in the folder, and are left out.", err)
    protocol = load_protocol(protocols, site_lesion_names(models))
    folders = [models]
    if against:
        folders.append(None if against == Path("shipped") else against)
    if out:
        out.mkdir(mode=0o700, parents=True, exist_ok=True)  # the report shows patients' images
        if sensitivity and models and models.resolve() == (out / "models").resolve():
            raise UserError(f"{models} would be overwritten. Name another folder for --out.")
    with ExitStack() as stack:
        wrap = None
        try:
            if not no_cache:
                wrap = stack.enter_context(caching(cache or default_folder(), device))
        except OSError as error:
            say(f"Nothing is cached: {error.filename}: {error.strerror}. Name another folder with --cache.", err)
        runs = []
        for loaded in [Models(folder, device, wrap=wrap) for folder in folders]:
            scored = track("Evaluating", run_studies(studies, loaded, protocol), len(studies))
            runs.append(Run(loaded, protocol, [result for results in scored for result in results]))
    run, *other = runs
    evaluation = Evaluation(split, missing, run, other[0] if other else None, sensitivity)
    print(evaluation.as_json()) if as_json else _show(evaluation)
    if sensitivity and split in ("test", "all"):
        say("Thresholds chosen on the test split flatter it. Choose them with --split train, then measure here.", err)
    if not out:
        say("For a report with plots and the worst errors, add --out FOLDER.", err)
        return
    evaluation.write(out)
    say(f"Wrote {out / 'report.html'} and {out / 'evaluation.json'}.", err)
    if any(proposal.proposed for proposal in evaluation.proposals):
        write_bundles(run.models.bundles, evaluation.proposals, out / "models")
        say(f"{out / 'models'} holds the bundles with the proposed thresholds.", err)


def _show(evaluation: "Evaluation") -> None:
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
    rows = [
        {"model": proposal.model, "sign": proposal.sign, "which": which}
        | {"threshold": f"{point.threshold:.4f}" if point else "too few sick eyes"}
        | {name: _written(getattr(point, name, None)) for name in ("sensitivity", "specificity")}
        for proposal in evaluation.proposals
        for which, point in (("now", proposal.now), ("proposed", proposal.proposed))
    ]
    show_table(f"Thresholds for a sensitivity of {evaluation.sensitivity}", rows)


def _matrix_rows(matrix: "Matrix") -> list[dict[str, object]]:
    return [
        {"graders, against amdnode": grade, **dict(zip(matrix.amdnode, counts, strict=True))}
        for grade, counts in zip(matrix.reference, matrix.counts, strict=True)
    ]


def _written(figure: "Estimate | None") -> str:
    if not figure:
        return ""
    return f"{figure.value:.3f}" + (" ({:.3f} to {:.3f})".format(*figure.interval) if figure.interval else "")
