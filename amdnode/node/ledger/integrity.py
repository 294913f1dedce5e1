"""Whether the ledger is there, whole and writable.

Each test opens a connection of its own, since the node's open ones answer from their caches.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from amdnode.node.ledger.database import FILE_NAME, LedgerFault, damaged, explain
from amdnode.node.ledger.spool import RESULTS, SPOOL

_LOCK_SECONDS = 8
_REST_FACTOR = 200


@contextmanager
def connect(folder: Path) -> Iterator[sqlite3.Connection]:
    """To a ledger that exists: this never creates one."""
    if not (folder / FILE_NAME).exists():
        raise _missing(folder)
    address = f"{(folder / FILE_NAME).absolute().as_uri()}?mode=rw"
    try:
        with closing(sqlite3.connect(address, timeout=_LOCK_SECONDS, isolation_level=None, uri=True)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise explain(error, folder) or error from None


def require_whole(folder: Path) -> None:
    """Reads every page."""
    with connect(folder) as connection:
        if connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise damaged(folder)
        if not _has_tables(connection):
            raise _missing(folder)


def require_writable(folder: Path) -> None:
    with connect(folder) as connection:
        connection.execute("BEGIN IMMEDIATE")
        connection.execute("ROLLBACK")


def require_whole_or_new(data_dir: Path) -> None:
    """A folder is new only if it holds no image and no result. Otherwise its ledger has been lost."""
    if not any(path for folder in (SPOOL, RESULTS) for path in (data_dir / folder).glob("*.dcm")):
        if not (data_dir / FILE_NAME).exists():
            return
        with connect(data_dir) as connection:
            if not _has_tables(connection):
                return
    require_whole(data_dir)


class DamageWatch:
    """Reads the whole ledger again and again, but for no more than half a percent of the time."""

    def __init__(self, data_dir: Path) -> None:
        self._data_dir, self._next = data_dir, 0.0

    def check_if_due(self) -> None:
        if (started := time.monotonic()) >= self._next:
            used = time.thread_time()
            require_whole(self._data_dir)
            self._next = started + _REST_FACTOR * (time.thread_time() - used)


def _has_tables(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchone())


def _missing(folder: Path) -> LedgerFault:
    return LedgerFault(
        f"The ledger {folder / FILE_NAME} is missing or empty. Put it back, or stop the node and run "
        "`amdnode restore BACKUP_FOLDER`, or with no backup `amdnode restore --from-spool`."
    )
