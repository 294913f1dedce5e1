from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from amdnode.cli.options import LabelledFolder
from amdnode.support.errors import UserError


def train(
    data: LabelledFolder,
    out: Annotated[Path, typer.Option(file_okay=False, help="Where the bundles go, a folder a model.")],
    model: Annotated[list[str] | None, typer.Option(help="Train only this model; may be repeated.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Steps instead of the usual number.")] = None,
    start: Annotated[Path | None, typer.Option(help="Fine-tune these bundles instead of the shipped ones.")] = None,
    from_scratch: Annotated[bool, typer.Option("--from-scratch", help="Start from ImageNet weights.")] = False,
    further: Annotated[bool, typer.Option("--further", help="Train on by the full recipe; for large folders.")] = False,
    work: Annotated[Path, typer.Option(help="Cache and checkpoints; a run resumes from here.")] = Path("training-work"),
) -> None:
    """Fine-tune the models on a labelled folder. It reads the train split alone, then calibrates and exports them."""
    from amdnode.cli.display import progress, say, show_table, track
    from amdnode.dataset.tables import read_corpus
    from amdnode.nets.bundle import NAMES, SITE, copy_bundle, read_bundle, shipped_models
    from amdnode.training.recipes import TASKS
    from amdnode.training.task import TooFewLabels

    if unknown := set(model or ()) - TASKS.keys():
        raise UserError(f"There is no model {unknown.pop()}. The models are {', '.join(TASKS)}.")
    if from_scratch and (start or further):
        raise UserError("--from-scratch goes with neither --start nor --further.")
    if out.resolve() == (origin := start or shipped_models()).resolve():
        raise UserError(f"{out} holds the bundles to start from. Name another folder for --out.")
    corpus = read_corpus(data)
    try:
        from amdnode.training.run import TrainingRun
    except ModuleNotFoundError as error:
        raise UserError(f'Training needs {error.name}. In the checkout, run: pip install ".[train]"') from None

    work.mkdir(mode=0o700, parents=True, exist_ok=True)
    run, trained = TrainingRun(corpus, None if from_scratch else origin, out, work, steps, further), False
    for name in (name for name in TASKS if name in (model or ((*NAMES, SITE) if corpus.lesions else NAMES))):
        try:
            metadata = run.train(name, partial(progress, f"Training {name}"), partial(track, f"Validating {name}"))
        except TooFewLabels as problem:
            if model or from_scratch or further:
                raise
            say(f"{name} stays as it is. {problem}")
            continue
        trained = True
        rows = [
            {"output": output, "figures": ", ".join(f"{key} {value:g}" for key, value in metrics.items())}
            for output, metrics in metadata.validation.items()
        ]
        show_table(f"{out / name}, on validation patients", rows)
        if not rows:
            say(f"Wrote {out / name}. No validation patient has its labels, so it has not been measured.")
        if only := metadata.recipe["only"]:
            say(f"Only {', '.join(only)} had enough validation labels. The other outputs of {name} are unchanged.")
    if not trained:
        raise UserError("No model could be trained on this folder.")
    for folder in (folder / name for name in TASKS for folder in (origin, shipped_models())):
        if folder.is_dir() and not (out / folder.name).exists():
            copy_bundle(read_bundle(folder), out / folder.name)
    say(
        f"Before you serve them: amdnode evaluate {data} --models {out} --against {start or 'shipped'} --out evaluation"
    )
