"""What several commands share."""

import getpass
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from amdnode.nets.device import Device

if TYPE_CHECKING:
    from amdnode.config.settings import Config
    from amdnode.node.ledger.database import Ledger

DAYS = ["%Y-%m-%d", "%Y%m%d"]
DEFAULT_CONFIG = Path("/etc/amdnode/amdnode.toml")
ConfigFile = Annotated[Path, typer.Option("--config", "-c", envvar="AMDNODE_CONFIG", help="The TOML config file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]
LabelledFolder = Annotated[Path, typer.Argument(help="A folder with photos.csv, bscans.csv or both.")]
ModelsFolder = Annotated[Path | None, typer.Option("--models", help="Bundles to use instead of the shipped ones.")]
DeviceName = Annotated[
    Device,
    typer.Option(
        metavar="auto|cpu|cuda|reference", help="auto is cuda if there is a GPU; reference is float32 MONAI, and slow."
    ),
]
ProtocolsFolder = Annotated[Path | None, typer.Option("--protocols", help="The site's own protocol files.")]


def load_as_owner(config: Path) -> Config:
    """As root, the command goes on as the data folder's owner: it then sees what the node sees, and writes what the
    node can read."""
    from amdnode.config.file import load_config

    settings = load_config(config)
    os.umask(0o077)
    if os.geteuid() == 0 and settings.data_dir.exists() and (owner := settings.data_dir.stat()).st_uid:
        os.setgroups([])
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)
    return settings


def open_ledger(config: Path) -> tuple[Config, Ledger]:
    from amdnode.node.ledger.database import Ledger

    settings = load_as_owner(config)
    return settings, Ledger.existing(settings.data_dir)


def operator() -> str:
    return os.environ.get("SUDO_USER") or getpass.getuser()


def private_file(path: Path) -> TextIO:
    """For UTF-8 text that names patients. `-` is standard output."""
    if str(path) == "-":
        return open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False)
    return open(path, "w", encoding="utf-8", newline="", opener=lambda name, flags: os.open(name, flags, 0o600))
