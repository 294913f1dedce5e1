from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from amdnode.cli.options import LabelledFolder
from amdnode.errors import UserError


def train(
    data: LabelledFolder,
    out: Annotated[Path, typer.Option(file_okay=False, help="Where the bundles go, a folder a model.")],
    model: Annotated[list[str] | None, typer.Option(help="Train only this model; may be repeated.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Steps instead of the recipe's.")] = None,
    start: Annotated[Path | None, typer.Option(help="Fine-tune the bundles in this folder.")] = None,
    work: Annotated[Path, typer.Option(help="Cache and checkpoints; a run resumes from here.")] = Path("training-work"),
) -> None:
    """Train, calibrate and export the models on a labelled folder's train split."""
    from amdnode.cli.display import progress, show_table, track
    from amdnode.nets.bundle import read_bundle, shipped_models
    from amdnode.training.recipes import TASKS
    from amdnode.training.tables import read_corpus

    if unknown := set(model or ()) - TASKS.keys():
        raise UserError(f"There is no model {unknown.pop()}. The models are {', '.join(TASKS)}.")
    corpus = read_corpus(data)
    try:
        from amdnode.training.export import export
        from amdnode.training.fit import fit
    except ModuleNotFoundError as error:
        raise UserError(f'Training needs {error.name}. In the checkout, run: pip install ".[train]"') from None

    work.mkdir(parents=True, exist_ok=True)
    others = (out, start or shipped_models())
    for name in (name for name in TASKS if not model or name in model):
        fitting, validation = (
            TASKS[name](corpus.select(part), work / "cache", others) for part in ("fit", "validation")
        )
        total = steps or fitting.steps
        with progress(f"Training {name}", total) as update:
            net = fit(fitting, total, work / f"{name}.pt", update, read_bundle(start / name) if start else None)
        metadata = export(net, validation, total, out / name, partial(track, f"Validating {name}"))
        rows = [
            {"output": output, "figures": ", ".join(f"{key} {value:g}" for key, value in figures.items())}
            for output, figures in metadata.validation.items()
        ]
        show_table(f"{out / name}, on validation patients", rows)
