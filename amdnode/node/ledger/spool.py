"""The files in the data folder: holding the folder, and purging what is done with."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog
from sqlalchemy import select

from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.deliveries import SENT, Result
from amdnode.node.ledger.schema.studies import StoredInstance, Study
from amdnode.support.durable import sync
from amdnode.support.errors import UserError

log = structlog.get_logger()
INCOMING, SPOOL, RESULTS = "incoming", "spool", "results"
_DAY = 86400


@contextmanager
def occupy(data_dir: Path) -> Iterator[None]:
    """Hold the data folder as its only node. Half-received files are dropped: none of those was acknowledged."""
    try:
        for name in (INCOMING, SPOOL, RESULTS):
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


def purge(ledger: Ledger, keep_days: float) -> None:
    """Remove the files of studies that are old enough, analysed, and safe with every destination."""
    cutoff = ledger.clock() - keep_days * _DAY
    finished = select(Study.id).filter_by(on_disk=True, waiting=False).where(Study.last_arrival <= cutoff)
    with ledger.reading() as session:
        candidates = session.scalars(finished).all()
    for study_id in candidates:
        with ledger.writing() as session:
            if not session.scalar(finished.where(Study.id == study_id)):
                continue
            study = session.get_one(Study, study_id)
            results = [result for revision in study.revisions for result in revision.results]
            if any(
                delivery.state != SENT or delivery.uncommitted for result in results for delivery in result.deliveries
            ):
                continue
            holders: list[StoredInstance | Result] = [*study.instances, *results]
            files = [holder.file for holder in holders if holder.file]
            for holder in holders:
                holder.file = None
            study.on_disk = False
            session.add(ledger.event("purged", "amdnode", study.uid))
        for name in files:
            (ledger.data_dir / name).unlink(missing_ok=True)
        log.info("purged", study=study.uid, files=len(files))
    _remove_strays(ledger, cutoff - _DAY)


def _remove_strays(ledger: Ledger, cutoff: float) -> None:
    """A crash can leave a file that the ledger never heard of, or has already forgotten."""
    with ledger.reading() as session:
        kept = {*session.scalars(select(StoredInstance.file).where(StoredInstance.file.is_not(None)))}
        kept |= {*session.scalars(select(Result.file).where(Result.file.is_not(None)))}
    for path in [*(ledger.data_dir / SPOOL).iterdir(), *(ledger.data_dir / RESULTS).iterdir()]:
        if f"{path.parent.name}/{path.name}" not in kept and path.exists() and path.stat().st_mtime < cutoff:
            path.unlink()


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
