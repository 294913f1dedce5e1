"""Records an analysis in the ledger: its revision, its deliveries, and what follows from it."""

from collections import Counter

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from amdnode.config.settings import Config
from amdnode.domain.referral import Referral
from amdnode.domain.results import StudyResult
from amdnode.node.analysis import visits
from amdnode.node.delivery import lost
from amdnode.node.delivery.queue import enqueue
from amdnode.node.ledger.schema.deliveries import PENDING
from amdnode.node.ledger.schema.studies import REVISIT, Revision, Study, Tally
from amdnode.node.review import worklist
from amdnode.workers.local import Job, Product

_MOST_TALLIES = 600  # three for each device; headers must not be able to grow the metrics without end
_LONGEST_DEVICE = 100


def file_product(session: Session, study: Study, job: Job, product: Product, config: Config, now: float) -> bool:
    """True if it is a new revision: an eye image, the outcome or the history that it is compared with has changed."""
    if study.turn == REVISIT and _failed_on_a_graded_image(study, product) and not _lacks_files(study):
        return False  # no image is new, so the result that stands is the better one
    reasons = {item.sop_instance_uid: item.reason for item in product.summary.declined}
    reported = {instance.uid: instance.digest for instance in study.instances}
    changed = {uid for uid, digest in product.digests.items() if reported.get(uid) != digest}
    analysed = set(job.order.uids)
    for instance in study.instances:
        if instance.uid in analysed:
            instance.digest, instance.declined = product.digests.get(instance.uid), reasons.get(instance.uid)

    compared, withheld = visits.comparison_digest(product.visit, job.order.visits), config.shadow or study.backfill
    is_new = bool(product.objects) and (
        not study.revisions
        or bool(changed)
        or compared != study.compared
        or (study.revisions[-1].shadow and not withheld)
        or (study.revisions[-1].incomplete and (not product.failures or _lacks_files(study)))
        or _outcome_differs(study, product.summary)
    )
    patients = {
        study.visit["patient"]["id"] if study.visit else None,
        product.visit.patient.id if product.visit else None,
    }
    if is_new or study.backfill or not study.visit:
        visits.keep(study, product.visit)
    if is_new:
        if not study.revisions and not study.backfill and _is_new_patient(session, study, product, config):
            study.wants_priors = True
        revision = Revision(
            number=product.summary.revision,
            created=now,
            summary=product.summary,
            shadow=withheld,
            incomplete=bool(product.failures),
            patient_id=study.patient_id,
        )
        study.revisions.append(revision)
        study.compared = compared
        enqueue(session, revision, product.objects, config, now)
        lost.forget_deliveries(study)
        worklist.enter(study, product.summary.referral, config.graders, now)
        _tally(session, product.summary, changed)
    visits.revisit_outdated(session, patients, now + config.listener.quiet_seconds, shadow=config.shadow)
    return is_new


def _failed_on_a_graded_image(study: Study, product: Product) -> bool:
    if not (product.failures and study.revisions):
        return False
    graded = {uid for image in study.revisions[-1].summary.images for uid in image.sop_instance_uids}
    return any(item.sop_instance_uid in graded for item in product.summary.declined)


def _lacks_files(study: Study) -> bool:
    """Whether a result of the latest revision was lost before it could be delivered."""
    results = study.revisions[-1].results
    return any(not result.file and one.state == PENDING for result in results for one in result.deliveries)


def _outcome_differs(study: Study, summary: StudyResult) -> bool:
    """From what was last reported. Once images have been purged, only those that are here again can be compared."""
    reported: dict[str, dict[str, str | None]] = {}
    for revision in study.revisions:
        reported |= _grades_by_image(revision.summary)
    if any(reported.get(uid, {}) != grades for uid, grades in _grades_by_image(summary).items()):
        return True
    if any(instance.digest and not instance.file for instance in study.instances):
        return Referral.named(summary.referral) > Referral.named(study.revisions[-1].summary.referral)
    return _referrals(summary) != _referrals(study.revisions[-1].summary)


def _grades_by_image(summary: StudyResult) -> dict[str, dict[str, str | None]]:
    declined: dict[str, dict[str, str | None]] = {item.sop_instance_uid: {} for item in summary.declined}
    return declined | {uid: image.grades for image in summary.images for uid in image.sop_instance_uids}


def _referrals(summary: StudyResult) -> object:
    """With the grades that gave them."""
    return summary.referral, {
        eye.laterality: (eye.referral, {name: scale.grade for name, scale in eye.scales.items()})
        for eye in summary.eyes
    }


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
