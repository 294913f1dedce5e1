"""The SQLite ledger: the one record of what was received, analysed and delivered."""

import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import URL, create_engine, event, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from amdnode.node.ledger.schema.review import Event
from amdnode.support.durable import sync
from amdnode.support.errors import UserError

FILE_NAME = "ledger.sqlite"
FORMAT = "4"
_BUSY_SECONDS = 30
type _Write = tuple[Callable[[sqlite3.Connection], Any], Path, Future[Any]]


class LedgerFault(UserError):
    """The ledger is missing, damaged, locked or cannot be written."""


class Ledger:
    def __init__(self, data_dir: Path, clock: Callable[[], float] = time.time) -> None:
        self.data_dir, self.clock = data_dir, clock
        url = URL.create("sqlite", database=str(data_dir / FILE_NAME))
        arguments = {"timeout": _BUSY_SECONDS, "isolation_level": None}
        # The connection that was used last has the pages in its cache.
        self._engine = create_engine(url, connect_args=arguments, hide_parameters=True, pool_use_lifo=True)
        event.listen(self._engine, "connect", _configure)
        # Threads queue here rather than in SQLite's busy handler, which sleeps.
        self._writer = threading.Lock()
        self._queued: deque[_Write] = deque()

    @classmethod
    def existing(cls, data_dir: Path) -> Ledger:
        if not (data_dir / FILE_NAME).exists():
            remedy = "`amdnode serve` makes the first, and `amdnode restore` replaces a lost one"
            raise UserError(f"{data_dir} holds no ledger. {remedy}. Is data_dir the right folder?")
        ledger = cls(data_dir)
        with ledger.reading() as session:
            if not session.scalar(text("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'")):
                raise damaged(data_dir)
            if session.scalar(text("SELECT version_num FROM alembic_version")) != FORMAT:
                raise UserError(f"The ledger in {data_dir} is of another amdnode version. Restart `amdnode serve`.")
        return ledger

    def event(self, action: str, who: str, study_uid: str | None, object_uid: str | None = None) -> Event:
        """An entry for the audit trail, to add to the transaction that does what it tells of."""
        return Event(time=self.clock(), action=action, who=who, study_uid=study_uid, object_uid=object_uid)

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """A transaction that is on the disk when the block ends."""
        with self._write_lock(), self._transaction("BEGIN IMMEDIATE") as session:
            yield session

    def write_together[Done](self, work: Callable[[sqlite3.Connection], Done], folder: Path) -> Done:
        """Flushes a folder, then commits. Threads that wait here share both, and so fail together."""
        future: Future[Done] = Future()
        self._queued.append((work, folder, future))
        with self._writer:
            if not future.done():
                self._commit([self._queued.popleft() for _ in range(len(self._queued))])
        return future.result()

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with self._transaction("BEGIN") as session:
            yield session

    def migrate(self) -> None:
        # Imported here because `status` has no use for Alembic, and should start quickly.
        from alembic import command, config, util

        settings = config.Config()
        settings.set_main_option("script_location", f"{__package__}:migrations")
        with self.writing() as session:
            settings.attributes["connection"] = session.connection()
            try:
                command.upgrade(settings, "head")
            except util.CommandError:
                raise UserError(f"The ledger in {self.data_dir} is from a newer amdnode. Upgrade amdnode.") from None

    def drop_old_pages(self) -> bool:
        """Empty the write-ahead log, which still holds what was deleted. False if a reader is in the way."""
        with self._writer, self._engine.connect() as connection:
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]

    def close(self) -> None:
        self._engine.dispose()

    def _commit(self, batch: list[_Write]) -> None:
        works, folders, futures = zip(*batch, strict=True)
        try:
            sync(*set(folders))
            with closing(self._engine.raw_connection()) as pooled, pooled.driver_connection as connection:  # type: ignore[union-attr]
                connection.execute("BEGIN IMMEDIATE")
                results = [work(connection) for work in works]
        except Exception as error:  # noqa: BLE001 - it is raised in each thread that waits
            for future in futures:
                future.set_exception(error)
        else:
            for future, result in zip(futures, results, strict=True):
                future.set_result(result)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Session]:
        try:
            with Session(self._engine, expire_on_commit=False) as session, session.begin():
                session.execute(text(begin))
                yield session
        except DBAPIError as error:
            if fault := explain(error.orig, self.data_dir):
                raise fault from None
            raise

    @contextmanager
    def _write_lock(self) -> Iterator[None]:
        if not self._writer.acquire(timeout=_BUSY_SECONDS):
            raise _locked(self.data_dir)
        try:
            yield
        finally:
            self._writer.release()


def explain(error: BaseException | None, folder: Path) -> LedgerFault | None:
    """None for an error that is no fault of the file or the disk."""
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            return damaged(folder)
        case sqlite3.SQLITE_BUSY:
            return _locked(folder)
        case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN:
            return LedgerFault(f"Cannot use the ledger in {folder}: {error}. Check the disk and the file's owner.")
    return None


def damaged(folder: Path) -> LedgerFault:
    return LedgerFault(
        f"The ledger {folder / FILE_NAME} is damaged. Stop the node and run `amdnode restore BACKUP_FOLDER` with a "
        "sound backup, or with none `amdnode restore --from-spool`."
    )


def _locked(folder: Path) -> LedgerFault:
    return LedgerFault(f"The ledger {folder / FILE_NAME} is locked. Close the program that is writing to it.")


def timestamp(seconds: float | None) -> str | None:
    return datetime.fromtimestamp(seconds, UTC).astimezone().isoformat(timespec="seconds") if seconds else None


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    for setting in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {setting}")
