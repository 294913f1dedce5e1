"""Records an analysis in the ledger: its revision, its deliveries, and what follows from it."""

from collections import Counter

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from amdnode.config.settings import Config
from amdnode.domain.results import StudyResult
from amdnode.node.analysis import visits
from amdnode.node.ledger.schema.deliveries import Delivery, Result
from amdnode.node.ledger.schema.studies import Revision, Study, Tally
from amdnode.node.ledger.spool import RESULTS
from amdnode.node.review import worklist
from amdnode.workers.local import Job, Product

_MOST_TALLIES = 600  # three for each device; headers must not be able to grow the metrics without end
_LONGEST_DEVICE = 100


def file_product(session: Session, study: Study, job: Job, product: Product, config: Config, now: float) -> bool:
    """True if it is a new revision: an eye image is new or changed, or the history that it is compared with."""
    reasons = {item.sop_instance_uid: item.reason for item in product.summary.declined}
    reported = {instance.uid: instance.digest for instance in study.instances}
    changed = {uid for uid, digest in product.digests.items() if reported.get(uid) != digest}
    for instance in study.instances:
        if instance.file:
            instance.digest, instance.declined = product.digests.get(instance.uid), reasons.get(instance.uid)
    study.waiting, study.failures, study.strikes, study.problem = False, 0, 0, None

    compared = visits.comparison_digest(product.visit, job.order.visits)
    unsent = not study.revisions or (study.revisions[-1].shadow and not config.shadow)
    is_new = bool(product.objects and (changed or unsent or compared != study.compared))
    patients = {
        study.visit["patient"]["id"] if study.visit else None,
        product.visit.patient.id if product.visit else None,
    }
    if is_new or study.backfill or not study.visit:
        visits.keep(study, product.visit)
    if is_new:
        study.wants_priors |= not study.revisions and _is_new_patient(session, study, product, config)
        study.revisions.append(_revision(product, study, config, now))
        study.compared = compared
        worklist.enter(study, product.summary.referral, config.graders, now)
        _tally(session, product.summary, changed)
    visits.revisit_outdated(session, patients, now + config.listener.quiet_seconds, shadow=config.shadow)
    return is_new


def _revision(product: Product, study: Study, config: Config, now: float) -> Revision:
    results = [
        Result(
            modality=written.modality,
            class_uid=written.class_uid,
            uid=written.uid,
            series_uid=written.series_uid,
            file=f"{RESULTS}/{written.path.name}",
            deliveries=[]
            if config.shadow
            else [Delivery(destination=key) for key in config.recipients_of(written.modality)],
        )
        for written in product.objects
    ]
    facts = {"summary": product.summary, "shadow": config.shadow, "patient_id": study.patient_id}
    return Revision(number=product.summary.revision, created=now, results=results, **facts)


def _is_new_patient(session: Session, study: Study, product: Product, config: Config) -> bool:
    if not (config.archive and config.archive.fetch_priors and product.visit and product.visit.patient.is_identified):
        return False
    others = select(Study.visit).filter_by(patient_id=study.patient_id, backfill=False).where(Study.id != study.id)
    return all(visit["patient"] != product.visit.patient.model_dump() for visit in session.scalars(others) if visit)


def _tally(session: Session, summary: StudyResult, changed: set[str]) -> None:
    """Each image counts once, not once a revision."""
    found = Counter(
        (image.device, "abstained" if None in image.grades.values() else "graded")
        for image in summary.images
        if changed & {*image.sop_instance_uids}
    )
    found.update((item.device, "declined") for item in summary.declined if item.sop_instance_uid in changed)
    for (device, outcome), count in found.items():
        for name in (device[:_LONGEST_DEVICE] or "unnamed", "others"):
            tally = session.scalar(select(Tally).filter_by(device=name, outcome=outcome))
            if tally or name == "others" or (session.scalar(select(func.count(Tally.id))) or 0) < _MOST_TALLIES:
                tally = tally or Tally(device=name, outcome=outcome, count=0)
                tally.count += count
                session.add(tally)
                break
