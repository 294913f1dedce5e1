from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from amdnode.cli.options import DEFAULT_CONFIG
from amdnode.support.errors import UserError


def init(
    path: Annotated[Path | None, typer.Argument(dir_okay=False, help="Where to write it.", show_default=False)] = None,
    config: Annotated[Path, typer.Option("--config", "-c", envvar="AMDNODE_CONFIG", help="The same.")] = DEFAULT_CONFIG,
) -> None:
    """Write a commented config file to start from. An existing file is never replaced."""
    path = path or config
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.touch(0o640, exist_ok=False)
    except FileExistsError:
        raise UserError(f"{path} is already there. Edit it, or name another file.") from None
    path.write_bytes((files("amdnode") / "example.toml").read_bytes())
    print(f"Wrote {path}. Name your PACS in it, then run: amdnode check --config {path}")
