from pathlib import Path
from typing import Annotated

import typer

from amdnode.cli.options import ModelsFolder
from amdnode.support.errors import UserError


def explain(
    paths: Annotated[list[Path], typer.Argument(exists=True, help="OCT as DICOM files or folders, or as pictures.")],
    out: Annotated[Path, typer.Option(file_okay=False, help="Where the files go, a folder a scan.")],
    bscan: Annotated[list[int] | None, typer.Option(min=1, help="Map only this B-scan; may be repeated.")] = None,
    models: ModelsFolder = None,
) -> None:
    """Save an OCT scan's layers and activation maps."""
    from amdnode.cli.display import say, track
    from amdnode.nets.engine import Models
    from amdnode.support import logs

    try:
        from amdnode.training.explain import Explainer, scans_in
    except ModuleNotFoundError as error:
        raise UserError(f'Activation maps need {error.name}. In the checkout, run: pip install ".[train]"') from None

    logs.configure()
    explainer, number = Explainer(Models(models)), 0
    for number, (name, scan) in enumerate(scans_in(paths), 1):
        if bscan and max(bscan) > len(scan.frames):
            raise UserError(f"{name} has only {len(scan.frames)} B-scans.")
        explainer.save(scan, track("Mapping", bscan or range(1, len(scan.frames) + 1)), out / f"scan-{number}")
        say(f"{out / f'scan-{number}'}: {name}")
    if not number:
        raise UserError("Found no OCT scan there.")
