"""The data folder's layout, and the lock that keeps it to one node."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import select

from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.deliveries import Result
from amdnode.node.ledger.schema.studies import StoredInstance
from amdnode.support.durable import sync
from amdnode.support.errors import UserError

INCOMING, SPOOL, RESULTS, FINDINGS = "incoming", "spool", "results", "findings"


@contextmanager
def occupy(data_dir: Path) -> Iterator[None]:
    """Hold the data folder as its only node. Half-received files are dropped: none of those was acknowledged."""
    try:
        for name in (INCOMING, SPOOL, RESULTS, FINDINGS):
            (data_dir / name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot use data_dir {data_dir}: {error.strerror}. Create it for this user.") from None
    with _lock(data_dir, fcntl.LOCK_EX) as held:
        if not held:
            raise UserError(f"Another amdnode is serving from {data_dir}. Stop it, or use another data_dir.")
        shutil.rmtree(data_dir / INCOMING)
        (data_dir / INCOMING).mkdir()
        sync(data_dir)
        yield


def is_occupied(data_dir: Path) -> bool:
    if not (data_dir / SPOOL).exists():
        return False
    with _lock(data_dir, fcntl.LOCK_SH) as held:
        return not held


def unknown_files(ledger: Ledger, *folders: str) -> list[Path]:
    """Those that the ledger does not name."""
    paths = [path for folder in folders for path in (ledger.data_dir / folder).iterdir()]
    with ledger.reading() as session:
        named = {*session.scalars(select(StoredInstance.file).where(StoredInstance.file.is_not(None)))}
        named |= {*session.scalars(select(Result.file).where(Result.file.is_not(None)))}
    return [path for path in paths if f"{path.parent.name}/{path.name}" not in named]


@contextmanager
def _lock(folder: Path, mode: int) -> Iterator[bool]:
    descriptor, held = os.open(folder, os.O_RDONLY), False
    try:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
            held = True
        yield held
    finally:
        os.close(descriptor)
