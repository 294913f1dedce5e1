import os
from pathlib import Path
from typing import Annotated

import typer

from amdnode.cli.options import DEFAULT_CONFIG, ConfigFile, load_as_owner
from amdnode.support.errors import UserError


def backup(
    folder: Annotated[Path, typer.Argument(file_okay=False, help="A new or empty folder.")],
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Copy the ledger, the images and the results. It is safe while the node runs."""
    from amdnode.config.file import load_config
    from amdnode.node.ledger.backup import back_up

    owner = load_config(config).data_dir.stat()
    folder.mkdir(parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        folder.chmod(0o700)
        if os.geteuid() == 0:  # the copying is done as the node's user
            os.chown(folder, owner.st_uid, owner.st_gid)
    copied, missing = back_up(load_as_owner(config).data_dir, folder)
    print(f"Copied the ledger and {copied} files to {folder}. It holds patient data.")
    if missing:
        raise UserError(f"{missing} files that the ledger names are missing from data_dir, and so from the backup.")


def restore(
    folder: Annotated[Path | None, typer.Argument(file_okay=False, help="What `amdnode backup` wrote.")] = None,
    from_spool: Annotated[
        bool, typer.Option("--from-spool", help="With no backup: start an empty ledger, and analyse the images again.")
    ] = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Replace a lost or damaged ledger. Stop the node first."""
    from amdnode.node.ledger import backup

    if (folder is None) != from_spool:
        raise UserError("Name the backup's folder or, if there is none, give --from-spool.")
    replaced = backup.restore(load_as_owner(config).data_dir, folder)
    print("Restored. When the node starts, it analyses the images in the spool that this ledger does not know.")
    if replaced:
        print(f"The ledger that was there is now {replaced}. It holds patient data: delete it once all is well.")
