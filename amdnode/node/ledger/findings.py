"""The folders in which the analysis keeps what it found in each image. They are a cache, and hold patient data."""

import hashlib
import shutil
import time
from contextlib import suppress
from pathlib import Path

from sqlalchemy import select

from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.studies import Study
from amdnode.node.ledger.spool import FINDINGS
from amdnode.node.ledger.timing import DAY

MOST_BYTES = 1_000_000_000  # for studies that have their result


def folder_of(data_dir: Path, study_uid: str) -> Path:
    return data_dir / FINDINGS / hashlib.sha256(study_uid.encode()).hexdigest()[:32]


def count(data_dir: Path, study_uid: str) -> int:
    """One for each photograph, line scan or volume that has been analysed."""
    return sum(1 for _ in folder_of(data_dir, study_uid).glob("*"))


def remove(data_dir: Path, study_uid: str) -> None:
    shutil.rmtree(folder_of(data_dir, study_uid), ignore_errors=True)


def sweep(ledger: Ledger, most_bytes: int = MOST_BYTES) -> None:
    """Keeps those of waiting studies, and of the last day's latest, in case a second eye or a prior still comes."""
    folders = set((ledger.data_dir / FINDINGS).iterdir())
    with ledger.reading() as session:
        waiting = session.scalars(select(Study.uid).filter_by(waiting=True, set_aside=False)) if folders else ()
        folders -= {folder_of(ledger.data_dir, uid) for uid in waiting}
    with suppress(FileNotFoundError):  # removed meanwhile; the next sweep does the rest
        for changed, folder in sorted(((one.stat().st_mtime, one) for one in folders), reverse=True):
            most_bytes -= sum(file.stat().st_size for file in folder.iterdir())
            if most_bytes < 0 or changed < time.time() - DAY:
                shutil.rmtree(folder)
