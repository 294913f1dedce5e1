"""The images that a study's page can show: its own, and those of the patient's other visits."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from amdnode.domain.images import EYE_NAMES, Laterality
from amdnode.domain.referral import Referral
from amdnode.domain.results import EyeResult, ImageResult
from amdnode.domain.visits import Visit
from amdnode.node.ledger.schema.studies import Revision, Study


def images(visits: list[Study], study: Study, shown: Revision | None, hidden: Collection[int]) -> list[dict[str, Any]]:
    """`visits` are oldest first, and include the open study. `hidden` are those that this person grades blind."""
    place = visits.index(study)
    found = []
    for number, visit in enumerate(visits):
        blind = visit.id in hidden
        if number == place:
            own = _analysed(shown, blind=blind) if shown else iter(())
        elif visit.on_disk and visit.revisions:
            own = _analysed(visit.revisions[-1], blind=blind)
        else:
            own = iter(()) if blind else _kept(visit)  # its outlines are part of the picture
        common = {"date": visit.date or "no date", "current": number == place, "earlier": number < place}
        found += [image | common for image in own]
    return found


def _analysed(revision: Revision, *, blind: bool) -> Iterator[dict[str, Any]]:
    for eye in revision.summary.eyes:
        totals, numbers = Counter(image.kind for image in eye.images), Counter[str]()
        for place, image in enumerate(eye.images, 1):
            numbers[image.kind] += 1
            name = "OCT" if image.kind == "OCT" else "Photograph"
            label = f"{name} {numbers[image.kind]}" if totals[image.kind] > 1 else name
            query = {"uid": revision.study.uid, "revision": revision.number, "image": image.sop_instance_uids[0]}
            yield _entry(eye.laterality, image.kind, label, False, query, _rank(eye, image, place, blind=blind))


def _kept(study: Study) -> Iterator[dict[str, Any]]:
    """Once a visit's files are purged, the ledger still has a small picture of each scan with lesions."""
    for number, record in enumerate(Visit.model_validate(study.visit).records if study.visit else ()):
        if record.bscan:
            query = {"uid": study.uid, "record": number, "side": record.laterality or ""}
            yield _entry(record.laterality, "OCT", "key B-scan", True, query, 0)


def _entry(side: Laterality | None, kind: str, label: str, kept: bool, query: object, rank: int) -> dict[str, Any]:
    eye = EYE_NAMES[side].capitalize()
    return {"side": side, "eye": eye, "kind": kind, "label": label, "kept": kept, "query": query, "rank": rank}


def _rank(eye: EyeResult, image: ImageResult, place: int, *, blind: bool) -> int:
    """The page opens on the highest: readable, then most pressing, then one that fired a rule, then of the macula."""
    finding = Referral.NONE if blind else Referral.named(image.referral)
    rules = (scale.rule for scale in eye.scales.values() if scale.abnormal and scale.referral == eye.referral)
    decided = not blind and any(rule and rule.image == place for rule in rules)
    readable = image.quality != "unusable" or finding == Referral.URGENT
    return 16 * readable + 4 * finding + 2 * decided + bool(image.fovea and image.fovea.seen)
