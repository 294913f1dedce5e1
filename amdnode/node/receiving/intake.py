"""The one way in, for C-STORE, C-GET and STOW-RS alike. An object counts as taken only once it is on the disk."""

import random
import shutil
import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from pathlib import Path

import structlog
from pydicom.uid import UID
from sqlalchemy import select

from amdnode.config.settings import Config
from amdnode.ingest.header import Head, Instance, Unidentifiable, identify, text
from amdnode.ingest.triage import claims_eye, may_be_eye_image
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.operation import DROPPED, OBJECT
from amdnode.node.ledger.schema.studies import BACKFILL, FRESH, StoredInstance, Study
from amdnode.node.ledger.search_text import search_text
from amdnode.node.ledger.spool import INCOMING, SPOOL, unknown_files
from amdnode.node.ledger.state import pulling
from amdnode.node.ledger.timing import DAY
from amdnode.node.receiving import rejections
from amdnode.support.durable import sync

log = structlog.get_logger()
STORED, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_MOST_LETTERS = 256
_ROUTED_WITHIN_SECONDS = 7 * DAY
_PULL_SECONDS = 3600  # a pull that was killed leaves its row behind
_NAMES = random.Random()  # `secrets` would release the GIL for every name, which slows receiving
# Through the ORM these take several times as long as the disk does.
_STUDY = f"""
INSERT INTO studies (
    uid, last_arrival, waiting_since, backfill, turn, patient_id, patient_name, accession, date, search_text,
    arrivals, waiting, on_disk, failures, retry_at
) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 1, 1, 1, 0, 0)
ON CONFLICT (uid) DO UPDATE SET
    last_arrival = excluded.last_arrival, arrivals = arrivals + 1, waiting = 1, on_disk = 1,
    waiting_since = IIF(waiting AND NOT set_aside AND turn = {FRESH}, waiting_since, excluded.waiting_since),
    prepared = IIF(waiting, prepared, 0), retry_at = 0, set_aside = 0, strikes = 0, reanalyses = 0, reanalyse_at = NULL,
    backfill = backfill AND excluded.backfill, -- once routed here, it is owed a result
    turn = IIF(backfill AND excluded.backfill, {BACKFILL}, {FRESH})
"""
_STUDY_OF_EYE = f"""{_STUDY},
    patient_id = excluded.patient_id, patient_name = excluded.patient_name, accession = excluded.accession,
    date = excluded.date, search_text = excluded.search_text
"""
_SUPERSEDED = "SELECT file FROM instances WHERE uid = ? AND study_id = (SELECT id FROM studies WHERE uid = ?)"
_INSTANCE = """
INSERT INTO instances (uid, file, patient_id, study_id, arrival) SELECT ?, ?, ?, id, arrivals FROM studies WHERE uid = ?
ON CONFLICT (study_id, uid) DO UPDATE SET
    arrival = excluded.arrival, file = excluded.file, patient_id = excluded.patient_id
"""
_PULLING = "SELECT 1 FROM node_state WHERE name = ? AND time > ?"
_EVENT = "INSERT INTO events (action, time, who, study_uid, object_uid) VALUES ('received', ?, ?, ?, ?)"


class Purpose(Enum):
    """Whether an object was routed here for a result, or pulled for the patient's history alone."""

    ROUTED = auto()
    BACKFILL = auto()
    # These two count as back-fill while the node is pulling that very study.
    LIKELY_BACKFILL = auto()
    UNSTATED = auto()


@dataclass(frozen=True)
class Origin:
    name: str  # an AE title, or the user of a STOW-RS request
    host: str = ""
    purpose: Purpose = Purpose.ROUTED


@dataclass(frozen=True)
class Receipt:
    status: int
    instance: Instance | None = None
    spooled: bool = False  # the file has moved


def new_path(config: Config) -> Path:
    return config.data_dir.joinpath(INCOMING, _new_name())


def _new_name() -> str:
    return f"{_NAMES.getrandbits(128):032x}.dcm"


def is_short_of_space(config: Config, after_bytes: int = 0) -> bool:
    return shutil.disk_usage(config.data_dir).free - after_bytes < config.min_free_gb * 1e9


def receive(ledger: Ledger, config: Config, path: Path, origin: Origin, head: Head | None = None) -> Receipt:
    """The file must lie in the data folder."""
    note = partial(rejections.record, ledger, ae_title=origin.name, host=origin.host)
    try:
        instance = identify(path, head)
        if instance.is_own_result:
            log.info("own result dropped", sender=origin.name, instance=instance.uid)
            return Receipt(STORED, instance)
        if not may_be_eye_image(instance):
            kind = UID(instance.class_uid)
            name = kind.name.removesuffix(" Storage") if kind.keyword else "private"
            note(DROPPED, reason=f"{name} object that is no eye image", remedy="Route only eye images to the node.")
            return Receipt(STORED, instance)
        if is_short_of_space(config):
            note(OBJECT, reason="less disk space is free than min_free_gb", remedy="Free space, or lower keep_days.")
            return Receipt(OUT_OF_RESOURCES, instance)
        store(ledger, instance, origin)
    except Unidentifiable as problem:
        note(OBJECT, reason=str(problem), remedy="Export the image again as standard DICOM.")
        return Receipt(CANNOT_UNDERSTAND)
    except Exception:  # whatever went wrong, the sender must keep its copy and try again
        log.exception("object not stored", sender=origin.name)
        return Receipt(OUT_OF_RESOURCES)
    log.info("received", sender=origin.name, study=instance.study_uid, instance=instance.uid)
    return Receipt(STORED, instance, spooled=True)


def store(ledger: Ledger, instance: Instance, origin: Origin) -> None:
    """On return the file is on the disk and in the ledger. No name comes from the sender."""
    path = ledger.data_dir / SPOOL / _new_name()
    instance.path.rename(path)
    sync(path)
    _enter(ledger, instance, path, origin)


def take_up_spool(ledger: Ledger) -> None:
    """Enters the images that the ledger does not know, such as those received since the backup that it came from."""
    found = []
    for path in sorted(unknown_files(ledger, SPOOL), key=lambda path: path.stat().st_mtime):
        with suppress(Unidentifiable):
            if may_be_eye_image(instance := identify(path)) and not _is_left_over(ledger, instance):
                found.append(instance)
    for instance in found:
        _enter(ledger, instance, instance.path, Origin("the spool"))
    if found:
        log.warning("images taken up from the spool", count=len(found))


def _is_left_over(ledger: Ledger, instance: Instance) -> bool:
    """A crash can leave a file that was already purged, or replaced by a later copy."""
    arrival = select(Study.last_arrival).filter_by(uid=instance.study_uid).join(Study.instances)
    with ledger.reading() as session:
        known_until = session.scalar(arrival.where(StoredInstance.uid == instance.uid))
    return known_until is not None and instance.path.stat().st_mtime <= known_until


def _enter(ledger: Ledger, instance: Instance, path: Path, origin: Origin) -> None:
    name, uid, study_uid, header = f"{SPOOL}/{path.name}", instance.uid, instance.study_uid, instance.header
    patient_id, statement = text(header, "PatientID"), _STUDY_OF_EYE if claims_eye(instance) else _STUDY
    labels = [text(header, keyword)[:_MOST_LETTERS] for keyword in ("PatientName", "AccessionNumber")]
    taken = instance.taken
    facts = (patient_id, *labels, taken and f"{taken:%Y-%m-%d}", search_text(patient_id, *labels))

    def enter(connection: sqlite3.Connection) -> str | None:
        now = ledger.clock()
        backfill = origin.purpose is Purpose.BACKFILL
        # An object that says nothing of its purpose could be a routed copy, unless it is too old for that.
        is_old = bool(taken and taken.timestamp() < now - _ROUTED_WITHIN_SECONDS)
        if origin.purpose is Purpose.LIKELY_BACKFILL or (origin.purpose is Purpose.UNSTATED and is_old):
            backfill = bool(connection.execute(_PULLING, (pulling(study_uid), now - _PULL_SECONDS)).fetchone())
        superseded = connection.execute(_SUPERSEDED, (uid, study_uid)).fetchone()
        connection.execute(statement, (study_uid, now, now, backfill, BACKFILL if backfill else FRESH, *facts))
        connection.execute(_INSTANCE, (uid, name, patient_id, study_uid))
        connection.execute(_EVENT, (now, origin.name, study_uid, uid))
        return superseded and superseded[0]

    if (superseded := ledger.write_together(enter, path.parent)) and superseded != name:
        (ledger.data_dir / superseded).unlink(missing_ok=True)
