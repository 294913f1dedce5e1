"""Builds the verified SR and page of a final grade, and queues them for the destinations."""

import structlog
from sqlalchemy import select

from amdnode.config.settings import Config
from amdnode.domain.referral import Referral
from amdnode.domain.revision import USUAL_KINDS, Predecessor
from amdnode.grading.protocol import Protocol
from amdnode.node.delivery.queue import enqueue
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.review import GivenGrade
from amdnode.node.ledger.schema.studies import Revision, Study
from amdnode.node.ledger.spool import RESULTS
from amdnode.node.review import grades
from amdnode.support.durable import write
from amdnode.workers.local import Written

log = structlog.get_logger()


def issue_due(ledger: Ledger, config: Config, protocol: Protocol) -> None:
    """A study whose files are purged waits until it is sent again. One that fails holds up no other."""
    due = select(GivenGrade.id).filter_by(unsent=True).join(Study)
    due = due.where(Study.on_disk, ~Study.waiting | Study.set_aside)
    with ledger.reading() as session:
        grade_ids = session.scalars(due.order_by(GivenGrade.id)).all()
    failure = None
    for grade_id in grade_ids:
        try:
            _issue(ledger, config, protocol, grade_id)
        except Exception as error:  # noqa: BLE001 - it is raised below, and then shows in the node's health
            failure = error
    if failure:
        raise failure


def _issue(ledger: Ledger, config: Config, protocol: Protocol, grade_id: int) -> None:
    # highdicom and ReportLab would slow the node's start.
    from amdnode.report.encoding import encode
    from amdnode.report.signed import build_signed

    with ledger.reading() as session:
        study = session.scalar(select(Study).join(GivenGrade).where(GivenGrade.id == grade_id, GivenGrade.unsent))
        if not study or not (signed := grades.final_grade(session, study)):
            return
        revision = study.revisions[-1]
        names = [one.file for one in study.instances] + [one.file for one in revision.results if not one.signed]
        predecessor = _replaced(revision)
    files = [ledger.data_dir / name for name in names if name]
    kinds = frozenset(kind for one in config.recipients for kind in one.results) | USUAL_KINDS
    written, kept = [], False
    try:
        for built in build_signed(signed, revision.summary, files, predecessor, protocol, kinds):
            path = ledger.data_dir / RESULTS / f"{built.Modality}-{built.SOPInstanceUID}.dcm"
            write(path, encode(built))
            written.append(
                Written(path, built.Modality, built.SOPClassUID, built.SOPInstanceUID, built.SeriesInstanceUID)
            )
        with ledger.writing() as session:
            grade, current = session.get(GivenGrade, grade_id), session.get(Revision, revision.id)
            if not (grade and grade.unsent and current and current is current.study.revisions[-1]):
                return  # it was amended, or the study has changed meanwhile
            enqueue(session, current, written, config, ledger.clock(), signed=signed.version)
            grade.unsent = False
        kept = True
        log.info("verified report built", study=study.uid, version=signed.version)
    finally:
        for one in () if kept else written:
            one.path.unlink(missing_ok=True)


def _replaced(revision: Revision) -> Predecessor:
    """The revision's latest SR. The verified one takes its place, under the same revision number."""
    report = [result for result in revision.results if result.modality == "SR"][-1]
    return Predecessor(revision.number - 1, report.series_uid, report.uid, Referral.named(revision.summary.referral), 0)
