import shutil
from pathlib import Path
from typing import Annotated

import typer

from amdnode.cli.options import ModelsFolder


def protocols(
    folder: Annotated[Path, typer.Argument(file_okay=False, help="A folder for the site's own files.")],
    models: ModelsFolder = None,
) -> None:
    """Copy the grading protocols for editing, and check them."""
    from amdnode.cli.display import say
    from amdnode.grading.files import SHIPPED, load_protocol, outdated_copies
    from amdnode.nets.bundle import site_lesion_names

    folder.mkdir(parents=True, exist_ok=True)
    present = {path.name.lower() for path in folder.iterdir()}
    for file in sorted(SHIPPED.glob("*.toml")):
        if file.name not in present:
            say(f"Wrote {shutil.copyfile(file, folder / file.name)}")
    say(f"The protocols are valid: {load_protocol(folder, site_lesion_names(models)).identity}")
    for own, shipped in outdated_copies(folder).items():
        say(f"{own} keeps the rules of an earlier release. Delete it, or carry your edits over to a copy of {shipped}")
