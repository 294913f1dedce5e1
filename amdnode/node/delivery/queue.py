"""Puts results into the destinations' queues."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from amdnode.config.settings import Config
from amdnode.node.ledger.schema.deliveries import Delivery, Result
from amdnode.node.ledger.schema.studies import Revision, Study
from amdnode.node.ledger.spool import RESULTS
from amdnode.workers.local import Written


def enqueue(
    session: Session,
    revision: Revision,
    objects: Sequence[Written],
    config: Config,
    now: float,
    signed: int | None = None,
) -> None:
    """The files must already be in the results folder. `signed` is the version of the signed grade that they report.

    They are queued unless the node is in shadow mode, or the study was pulled for its history alone.
    """
    for written in objects:
        result = Result(
            modality=written.modality,
            class_uid=written.class_uid,
            uid=written.uid,
            series_uid=written.series_uid,
            file=f"{RESULTS}/{written.path.name}",
            checksum=checksum(written.path),
            signed=signed,
        )
        revision.results.append(result)
        if not config.shadow and not revision.study.backfill:
            for key in config.recipients_of(written.modality, signed=bool(signed)):
                queue(session, result, key, now)


def queue(session: Session, result: Result, destination: str, now: float) -> None:
    """In place of any earlier delivery of it to that destination."""
    others = [one for one in result.deliveries if one.destination != destination]
    result.deliveries = [*others, Delivery(destination=destination, queued=now)]
    session.add(result)


def study_uid_of(session: Session, result: Result) -> str:
    """Without loading the revision, whose summary grows with the study."""
    return session.scalars(select(Study.uid).join(Study.revisions).where(Revision.id == result.revision_id)).one()


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
