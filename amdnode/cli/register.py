import json
from pathlib import Path
from typing import Annotated

import typer

from amdnode.cli.options import AsJson


def register(
    photograph: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="In colour; DICOM or a picture.")],
    angiogram: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="One frame; DICOM or a picture.")],
    outline: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="On the angiogram: a mask or a SEG.")],
    out: Annotated[Path, typer.Option(file_okay=False, help="Where mask.png and check.png go.")],
    points: Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="A table of point pairs.")] = None,
    as_json: AsJson = False,
) -> None:
    """Carry an outline from an angiogram to the photograph."""
    from amdnode.cli.display import say
    from amdnode.dataset.angiography import carry_outline
    from amdnode.support import logs

    logs.configure()
    fit = carry_outline(photograph, angiogram, outline, points, out)
    if as_json:
        print(json.dumps({"matrix": fit.matrix.tolist(), "error_px": fit.error_px, "matches": fit.matches}))
        return
    say(f"Scaled by {fit.scale:.3f} and turned by {fit.degrees:.1f} degrees.")
    say(f"{fit.matches} places agree, to {fit.error_px:.1f} pixels.")
    say(f"Look at {out / 'check.png'} before you use {out / 'mask.png'}.")
