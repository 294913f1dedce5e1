"""The one way in, for C-STORE, C-GET and STOW-RS alike. An object counts as taken only once it is on the disk."""

import shutil
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

import structlog
from pynetdicom import _config
from sqlalchemy import select

from amdnode.config import Config
from amdnode.durable import sync
from amdnode.ingest.header import Instance, Unidentifiable, identify, text
from amdnode.ingest.triage import claims_eye
from amdnode.node.ledger import Ledger
from amdnode.node.schema import BACKFILL, FRESH, StoredInstance, Study
from amdnode.node.spool import INCOMING, SPOOL

log = structlog.get_logger()
STORED, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_MOST_LETTERS = 256


@dataclass(frozen=True)
class Receipt:
    status: int
    instance: Instance | None = None


def stream_to_disk(config: Config) -> None:
    """Objects stream into a temporary file on the spool's own file system, and are then renamed into it."""
    _config.STORE_RECV_CHUNKED_DATASET = True
    tempfile.tempdir = str(config.data_dir / INCOMING)


def is_short_of_space(config: Config) -> bool:
    return shutil.disk_usage(config.data_dir).free < config.min_free_gb * 1e9


def receive(ledger: Ledger, config: Config, path: Path, sender: str, *, backfill: bool = False) -> Receipt:
    try:
        instance = identify(path)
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
    return Receipt(STORED, instance)


def store(ledger: Ledger, instance: Instance, sender: str, *, backfill: bool = False) -> None:
    """On return the file is on the disk and in the ledger. No name comes from the sender."""
    name = f"{SPOOL}/{uuid.uuid4().hex}.dcm"
    path = instance.path.rename(ledger.data_dir / name)
    sync(path, path.parent)
    with ledger.writing() as session:
        known = session.scalar(select(Study).filter_by(uid=instance.study_uid))
        study = known or Study(uid=instance.study_uid, arrivals=0, backfill=backfill)
        study.backfill = study.backfill and backfill  # once routed here, it is owed a result
        study.last_arrival, study.waiting, study.on_disk, study.retry_at = ledger.clock(), True, True, 0
        study.turn, study.set_aside, study.strikes = BACKFILL if study.backfill else FRESH, False, 0
        study.arrivals += 1
        patient_id = text(instance.header, "PatientID")
        if not known or claims_eye(instance):
            study.patient_id, study.date = patient_id, f"{instance.taken:%Y-%m-%d}" if instance.taken else None
            study.patient_name = text(instance.header, "PatientName")[:_MOST_LETTERS]
            study.accession = text(instance.header, "AccessionNumber")[:_MOST_LETTERS]
        session.add(study)
        session.flush()
        key = {"study_id": study.id, "uid": instance.uid}
        stored = session.scalar(select(StoredInstance).filter_by(**key)) or StoredInstance(**key)
        superseded, stored.file, stored.arrival, stored.patient_id = stored.file, name, study.arrivals, patient_id
        session.add_all([stored, ledger.event("received", sender, study.uid, instance.uid)])
    if superseded:
        (ledger.data_dir / superseded).unlink(missing_ok=True)
