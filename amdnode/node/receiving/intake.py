"""The one way in, for C-STORE, C-GET and STOW-RS alike. An object counts as taken only once it is on the disk."""

import random
import shutil
import sqlite3
from dataclasses import dataclass
from pathlib import Path

import structlog

from amdnode.config.settings import Config
from amdnode.ingest.header import Head, Instance, Unidentifiable, identify, text
from amdnode.ingest.triage import claims_eye
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.studies import BACKFILL, FRESH
from amdnode.node.ledger.spool import INCOMING, SPOOL
from amdnode.support.durable import sync

log = structlog.get_logger()
STORED, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_MOST_LETTERS = 256
_NAMES = random.Random()  # seeded by the system; each further call to it would hand the interpreter to another thread
# Through the ORM these take several times as long as the disk does.
_STUDY = f"""
INSERT INTO studies (
    uid, last_arrival, backfill, turn, patient_id, patient_name, accession, date,
    arrivals, waiting, on_disk, failures, retry_at
) VALUES (?, ?, ?, ?, ?, ?, ?, ?, 1, 1, 1, 0, 0)
ON CONFLICT (uid) DO UPDATE SET
    last_arrival = excluded.last_arrival, arrivals = arrivals + 1, waiting = 1, on_disk = 1,
    retry_at = 0, set_aside = 0, strikes = 0,
    backfill = backfill AND excluded.backfill, -- once routed here, it is owed a result
    turn = IIF(backfill AND excluded.backfill, {BACKFILL}, {FRESH})
"""
_STUDY_OF_EYE = f"""{_STUDY},
    patient_id = excluded.patient_id, patient_name = excluded.patient_name, accession = excluded.accession,
    date = excluded.date
"""
_SUPERSEDED = "SELECT file FROM instances WHERE uid = ? AND study_id = (SELECT id FROM studies WHERE uid = ?)"
_INSTANCE = """
INSERT INTO instances (uid, file, patient_id, study_id, arrival) SELECT ?, ?, ?, id, arrivals FROM studies WHERE uid = ?
ON CONFLICT (study_id, uid) DO UPDATE SET
    arrival = excluded.arrival, file = excluded.file, patient_id = excluded.patient_id
"""
_EVENT = "INSERT INTO events (action, time, who, study_uid, object_uid) VALUES ('received', ?, ?, ?, ?)"


@dataclass(frozen=True)
class Receipt:
    status: int
    instance: Instance | None = None
    spooled: bool = False  # the file has moved


def new_path(config: Config) -> Path:
    return config.data_dir.joinpath(INCOMING, _new_name())


def _new_name() -> str:
    return f"{_NAMES.getrandbits(128):032x}.dcm"


def is_short_of_space(config: Config) -> bool:
    return shutil.disk_usage(config.data_dir).free < config.min_free_gb * 1e9


def receive(
    ledger: Ledger,
    config: Config,
    path: Path,
    sender: str,
    head: Head | None = None,
    *,
    backfill: bool = False,
) -> Receipt:
    """The file must lie in the data folder."""
    try:
        instance = identify(path, head)
        if instance.is_own_result:
            log.info("own result dropped", sender=sender, instance=instance.uid)
            return Receipt(STORED, instance)
        if is_short_of_space(config):
            log.warning("object refused", sender=sender, reason="less disk space is free than min_free_gb")
            return Receipt(OUT_OF_RESOURCES, instance)
        store(ledger, instance, sender, backfill=backfill)
    except Unidentifiable as problem:
        log.warning("object refused", sender=sender, reason=str(problem))
        return Receipt(CANNOT_UNDERSTAND)
    except Exception:  # whatever went wrong, the sender must keep its copy and try again
        log.exception("object not stored", sender=sender)
        return Receipt(OUT_OF_RESOURCES)
    log.info("received", sender=sender, study=instance.study_uid, instance=instance.uid)
    return Receipt(STORED, instance, spooled=True)


def store(ledger: Ledger, instance: Instance, sender: str, *, backfill: bool = False) -> None:
    """On return the file is on the disk and in the ledger. No name comes from the sender."""
    name, folder = f"{SPOOL}/{_new_name()}", ledger.data_dir / SPOOL
    instance.path.rename(path := ledger.data_dir / name)
    sync(path)
    uid, study_uid, header, taken = instance.uid, instance.study_uid, instance.header, instance.taken
    patient_id, statement = text(header, "PatientID"), _STUDY_OF_EYE if claims_eye(instance) else _STUDY
    labels = [text(header, keyword)[:_MOST_LETTERS] for keyword in ("PatientName", "AccessionNumber")]
    study = (backfill, BACKFILL if backfill else FRESH, patient_id, *labels, taken and f"{taken:%Y-%m-%d}")

    def enter(connection: sqlite3.Connection) -> str | None:
        now = ledger.clock()
        superseded = connection.execute(_SUPERSEDED, (uid, study_uid)).fetchone()
        connection.execute(statement, (study_uid, now, *study))
        connection.execute(_INSTANCE, (uid, name, patient_id, study_uid))
        connection.execute(_EVENT, (now, sender, study_uid, uid))
        return superseded and superseded[0]

    if superseded := ledger.write_together(enter, folder):
        (ledger.data_dir / superseded).unlink(missing_ok=True)
