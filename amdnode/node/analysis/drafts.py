"""Results that were built during a study's quiet time. They are filed only if nothing has changed by its end."""

from dataclasses import dataclass

from sqlalchemy import select

from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.studies import Study
from amdnode.workers.local import Job, Product


@dataclass(frozen=True)
class _Draft:
    arrivals: int
    job: Job
    product: Product | None  # None if it failed, in whole or in part


class Drafts:
    """Safe from several threads, so long as each works on another study."""

    def __init__(self) -> None:
        self._by_study: dict[int, _Draft] = {}

    def __contains__(self, key: object) -> bool:
        """A study's ID and its count of arrivals."""
        return isinstance(key, tuple) and (draft := self._by_study.get(key[0])) is not None and draft.arrivals == key[1]

    def put(self, study: Study, job: Job, product: Product | None) -> None:
        self._drop(study.id)
        if product and product.failures:
            discard(product)
            product = None
        self._by_study[study.id] = _Draft(study.arrivals, job, product)

    def take(self, study: Study, job: Job) -> Product | None:
        """What the job would give, if it was drafted."""
        if not (draft := self._by_study.pop(study.id, None)) or not draft.product:
            return None
        if draft.job == job and all(one.path.exists() for one in draft.product.objects):
            return draft.product
        discard(draft.product)
        return None

    def drop_forgotten(self, ledger: Ledger) -> None:
        if drafted := set(self._by_study):
            with ledger.reading() as session:
                forgotten = drafted - {*session.scalars(select(Study.id).filter_by(waiting=True))}
            for study_id in forgotten:
                self._drop(study_id)

    def clear(self) -> None:
        for study_id in list(self._by_study):
            self._drop(study_id)

    def _drop(self, study_id: int) -> None:
        if (draft := self._by_study.pop(study_id, None)) and draft.product:
            discard(draft.product)


def discard(product: Product) -> None:
    for written in product.objects:
        written.path.unlink(missing_ok=True)
