"""Copies the data folder while the node runs, and puts a copy back."""

import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from amdnode.node.ledger import integrity, spool
from amdnode.node.ledger.database import FILE_NAME, Ledger, LedgerFault
from amdnode.support.durable import sync
from amdnode.support.errors import UserError

_UNFINISHED = f"{FILE_NAME}.part"
_NAMED_FILES = "SELECT file FROM instances WHERE file NOTNULL UNION SELECT file FROM results WHERE file NOTNULL"
_PASSES = 3


def back_up(data_dir: Path, folder: Path) -> tuple[int, int]:
    """The ledger at one instant, and the files that it names. Gives the counts of files copied and of files missing.

    The ledger gets its name last, so a backup that was cut short cannot be taken for a whole one.
    """
    if folder.resolve().is_relative_to(data_dir.resolve()):
        raise UserError(f"{folder} is inside data_dir, and would be lost with it. Name a folder elsewhere.")
    if any(folder.iterdir()):
        raise UserError(f"{folder} is not empty. Name a new folder for each backup.")
    integrity.require_whole(data_dir)
    for _ in range(_PASSES):  # the node may purge or replace a file after the snapshot; the next one knows of that
        named = _snapshot(data_dir, folder)
        if not (missing := _copy_files(named, data_dir, folder)):
            break
    (folder / _UNFINISHED).rename(folder / FILE_NAME)
    sync(folder, folder.parent)
    return len(named) - missing, missing


def restore(data_dir: Path, folder: Path | None) -> Path | None:
    """From a backup, or with None to an empty ledger. Gives where the ledger that was there has been moved.

    Images in the spool that the restored ledger does not know are taken up when the node starts.
    """
    if folder and not (folder / FILE_NAME).exists():
        raise UserError(f"{folder} holds no finished backup. Name a folder that `amdnode backup` wrote.")
    with spool.occupy(data_dir):
        if folder:
            integrity.require_whole(folder)
            _copy_files(_snapshot(folder, data_dir), folder, data_dir)
        elif _is_whole(data_dir):
            raise UserError(f"The ledger in {data_dir} is whole, and an empty one would lose its history. Keep it.")
        kept = _move_aside(data_dir)
        if folder:
            (data_dir / _UNFINISHED).rename(data_dir / FILE_NAME)
        with closing(Ledger(data_dir)) as ledger:
            ledger.migrate()
        sync(data_dir)
    return kept


def _snapshot(source: Path, target: Path) -> list[str]:
    """Copies the ledger, and gives the files that the copy names."""
    (target / _UNFINISHED).unlink(missing_ok=True)
    with integrity.connect(source) as original, closing(sqlite3.connect(target / _UNFINISHED)) as copy:
        original.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")  # one file, which can be read from a read-only disk
        return [name for (name,) in copy.execute(_NAMED_FILES)]


def _copy_files(names: list[str], source: Path, target: Path) -> int:
    """Gives the number that are missing. A file is never rewritten under its name, so one already there is kept."""
    missing, unfinished = 0, target / "file.part"
    folders = [target / name for name in (spool.SPOOL, spool.RESULTS)]
    for folder in folders:
        folder.mkdir(exist_ok=True)
    for name in names:
        if (target / name).exists():
            continue
        try:
            shutil.copy2(source / name, unfinished)
        except FileNotFoundError:
            missing += 1
        else:
            sync(unfinished)
            unfinished.rename(target / name)
    sync(*folders)
    return missing


def _is_whole(data_dir: Path) -> bool:
    try:
        integrity.require_whole(data_dir)
    except LedgerFault:
        return False
    return True


def _move_aside(data_dir: Path) -> Path | None:
    kept = data_dir / f"replaced-{time.time_ns()}.sqlite"
    for suffix in ("", "-wal", "-shm"):
        if (path := data_dir / f"{FILE_NAME}{suffix}").exists():
            path.rename(f"{kept}{suffix}")
    return kept if kept.exists() else None
