"""Erases a patient from the data folder."""

from contextlib import suppress

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from amdnode.ingest.header import Instance, Unidentifiable, identify
from amdnode.node.ledger import findings
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.deliveries import SENT, Result
from amdnode.node.ledger.schema.review import Event
from amdnode.node.ledger.schema.studies import Revision, StoredInstance, Study
from amdnode.node.ledger.spool import RESULTS, SPOOL
from amdnode.support.errors import UserError


def studies_of(ledger: Ledger, patient_id: str, issuer: str | None) -> dict[str, bool]:
    """Each study that holds or held anything of the patient, and whether it is still owed to a destination.

    Files are read too: a crash can leave one that the ledger never heard of.
    """
    on_disk = {instance.study_uid: instance.identity.issuer for instance in _files_of(ledger, patient_id)}
    with ledger.reading() as session:
        named = (
            (Study.patient_id == patient_id)
            | Study.id.in_(select(StoredInstance.study_id).filter_by(patient_id=patient_id))
            | Study.id.in_(select(Revision.study_id).filter_by(patient_id=patient_id))
        )
        studies = session.scalars(select(Study).where(named | Study.uid.in_(on_disk))).all()
        issuers = {
            s.uid: s.visit["patient"]["issuer"] for s in studies if s.visit and s.patient_id == patient_id
        } | on_disk
        if issuer is None and len({*issuers.values()}) > 1:
            choices = ", ".join(f'"{name}"' for name in sorted({*issuers.values()}))
            raise UserError(f"That ID belongs to patients of several issuers: {choices}. Choose one with --issuer.")
        owed = dict.fromkeys(on_disk, False) | {study.uid: _is_owed(study) for study in studies}
        return {uid: value for uid, value in owed.items() if issuer is None or issuers.get(uid, issuer) == issuer}


def studies_named(ledger: Ledger, study_uids: list[str]) -> dict[str, bool]:
    with ledger.reading() as session:
        return {study.uid: _is_owed(study) for study in session.scalars(select(Study).where(Study.uid.in_(study_uids)))}


def erase(ledger: Ledger, study_uids: set[str], who: str) -> None:
    """Files, rows and audit entries go. One entry says that something was erased, and by whom."""
    with ledger.writing() as session:
        for study in session.scalars(select(Study).where(Study.uid.in_(study_uids))).all():
            _erase_study(ledger, session, study)
        session.execute(delete(Event).where(Event.study_uid.in_(study_uids)))
        session.add(ledger.event(f"forgot {len(study_uids)} studies", who, None))
    for study_uid in study_uids:
        findings.remove(ledger.data_dir, study_uid)
    for instance in _files_of(ledger, None):
        if instance.study_uid in study_uids:
            instance.path.unlink(missing_ok=True)
    if not ledger.drop_old_pages():
        raise UserError(
            "The studies are erased, but the ledger's log is in use and still holds copies. Run this again."
        )


def _erase_study(ledger: Ledger, session: Session, study: Study) -> None:
    for name in filter(None, [*(one.file for one in study.instances), *(one.file for one in study.results)]):
        (ledger.data_dir / name).unlink(missing_ok=True)
    session.delete(study)


def _is_owed(study: Study) -> bool:
    deliveries = [one for result in study.results for one in result.deliveries]
    return (study.waiting and not study.backfill) or any(one.state != SENT for one in deliveries)


def _files_of(ledger: Ledger, patient_id: str | None) -> list[Instance]:
    """Among the files that the ledger cannot answer for."""
    with ledger.reading() as session:
        named = select(StoredInstance.file).where(
            StoredInstance.file.is_not(None), StoredInstance.patient_id.is_not(None)
        )
        others = {
            *session.scalars(named if patient_id is None else named.where(StoredInstance.patient_id != patient_id))
        }
        others |= {*session.scalars(select(Result.file).where(Result.file.is_not(None)))}
    found = []
    for path in (path for folder in (SPOOL, RESULTS) for path in (ledger.data_dir / folder).iterdir()):
        with suppress(Unidentifiable):
            if f"{path.parent.name}/{path.name}" not in others and patient_id in (
                None,
                (one := identify(path)).identity.id,
            ):
                found.append(one)
    return found
