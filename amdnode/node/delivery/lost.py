"""Result files that have gone missing or bad before they were delivered."""

from pathlib import Path

import structlog
from sqlalchemy import select

from amdnode.ingest.faults import is_unreadable
from amdnode.node.delivery.queue import checksum
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.deliveries import REFUSED, SENT, Result
from amdnode.node.ledger.schema.studies import Study
from amdnode.node.review import cases, grades

log = structlog.get_logger()
_LOST = "the stored result is missing or damaged"


def is_lost(path: Path, result: Result) -> bool:
    try:
        found = checksum(path)
    except OSError as error:
        if is_unreadable(error):
            return True
        raise
    return result.checksum not in (None, found)


def rebuild(ledger: Ledger, lost: Result) -> None:
    """Has a signed report issued again, or else the study analysed again; its deliveries stay pending till then."""
    with ledger.writing() as session:
        if not (result := session.scalar(select(Result).filter_by(id=lost.id, uid=lost.uid))):
            return
        revision, study, result.file = result.revision, result.revision.study, None
        unsent = [delivery for delivery in result.deliveries if delivery.state != SENT]
        if revision is not study.revisions[-1]:
            forget_deliveries(study)
        elif not study.on_disk:
            revision.incomplete |= not result.signed
            for delivery in unsent:
                delivery.state, delivery.problem = REFUSED, f"{_LOST}; send the study again"
        elif result.signed:
            result.deliveries = [delivery for delivery in result.deliveries if delivery.state == SENT]
        else:
            revision.incomplete = True
            study.analyse_again(ledger.clock())
            for delivery in unsent:
                delivery.problem = f"{_LOST}, and is being rebuilt"
        if result.signed and (signed := grades.final_grade(session, study)) and signed.version == result.signed:
            cases.versions(session, study)[-1].unsent = True
    log.error("result lost", study=study.uid, instance=lost.uid)


def forget_deliveries(study: Study) -> None:
    """Of the results that have no file and that a later revision has replaced."""
    for result in (result for revision in study.revisions[:-1] for result in revision.results if not result.file):
        result.deliveries = [delivery for delivery in result.deliveries if delivery.state == SENT]
