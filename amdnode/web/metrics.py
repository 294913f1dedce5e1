"""Prometheus metrics, read from the ledger at each scrape, so that a restart resets none."""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from amdnode import __version__
from amdnode.node import health, overview
from amdnode.node.analysis.dirt import dirty_devices
from amdnode.node.ledger.database import LedgerFault
from amdnode.node.ledger.schema.deliveries import PENDING, Delivery
from amdnode.node.ledger.schema.operation import ASSOCIATION, DROPPED, OBJECT, Rejection
from amdnode.node.ledger.schema.studies import Study, Tally
from amdnode.node.review import worklist
from amdnode.node.service import Service

MEDIA_TYPE = "text/plain; version=0.0.4"
_OUTCOMES = ("graded", "abstained", "declined")


def exposition(service: Service) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Node(service))
    return generate_latest(registry)


class _Node(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        config = self._service.config
        yield _gauge("info", "The running version.", ["version"], {(__version__,): 1})
        yield _single("healthy", "1 while /healthz passes.", not self._service.troubles())
        yield _single("shadow", "1 in shadow mode, when nothing is sent.", config.shadow)
        yield _single("disk_free_bytes", "Free space for the data folder.", shutil.disk_usage(config.data_dir).free)
        with suppress(LedgerFault):  # amdnode_healthy must still be scraped
            yield from self._from_ledger()

    def _from_ledger(self) -> Iterator[Metric]:
        config, ledger = self._service.config, self._service.ledger
        with ledger.reading() as session:
            yield from _queues(session, ledger.clock())
            yield _rejections(session)
            yield from _devices(session)
            listed = worklist.counts(session, config.graders, ledger.clock())
            rows = overview.destinations(session, config)
        yield _gauge("listed_studies", "On the grader's list.", ["priority"], {(key,): n for key, n in listed.items()})
        states = ("pending", "sent", "refused", "uncommitted")
        counts = {(row["name"], state): row[state] for row in rows for state in states}
        yield _gauge("deliveries", "Result objects.", ["destination", "state"], counts)
        up = {(row["name"],): not row["problem"] for row in rows}
        yield _gauge("destination_up", "0 if the last delivery or probe found it out of order.", ["destination"], up)


def _queues(session: Session, now: float) -> Iterator[Metric]:
    studies = select(func.count(Study.id))
    yield _single("studies", "Studies in the ledger.", session.scalar(studies) or 0)
    for name, text, aside in (("waiting", "Awaiting analysis.", False), ("set_aside", "Given up on.", True)):
        yield _single(f"studies_{name}", text, session.scalar(studies.filter_by(waiting=True, set_aside=aside)) or 0)
    unsent = select(func.min(Delivery.queued)).filter_by(state=PENDING)
    for name, text, since in (
        ("waiting", "routed study that awaits analysis", health.oldest_waiting(session)),
        ("undelivered", "result that awaits delivery", session.scalar(unsent)),
        ("unacknowledged_urgent", "urgent case that no one has acknowledged", worklist.oldest_urgent(session)),
    ):
        yield _single(
            f"oldest_{name}_seconds", f"The age of the oldest {text}, or 0.", max(now - since, 0) if since else 0
        )


def _rejections(session: Session) -> Metric:
    family = CounterMetricFamily(
        "amdnode_rejections", "Associations rejected, objects refused, and non-eye objects dropped.", labels=["kind"]
    )
    counts = dict(session.execute(select(Rejection.kind, func.sum(Rejection.count)).group_by(Rejection.kind)).all())
    for kind in (ASSOCIATION, OBJECT, DROPPED):
        family.add_metric([kind], counts.get(kind, 0))
    return family


def _devices(session: Session) -> Iterator[Metric]:
    counts = Counter({(tally.device, tally.outcome): tally.count for tally in session.scalars(select(Tally))})
    devices = sorted({device for device, _ in counts})
    images = CounterMetricFamily(
        "amdnode_images", "Photographs and scans, by what became of them.", labels=["device", "outcome"]
    )
    for key in ((device, outcome) for device in devices for outcome in _OUTCOMES):
        images.add_metric(key, counts[key])
    yield images
    read = {device: counts[device, "graded"] + counts[device, "abstained"] for device in devices}
    rates = {(device,): counts[device, "abstained"] / total for device, total in read.items() if total}
    yield _gauge(
        "abstain_ratio", "The share of a device's images with a grade withheld, over all time.", ["device"], rates
    )
    dirt = {(device,): spots for device, spots in dirty_devices(session).items()}
    yield _gauge("camera_dirt_spots", "Spots of dirt in a camera that needs cleaning.", ["device"], dirt)


def _single(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"amdnode_{name}", text, float(value))


def _gauge(name: str, text: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(f"amdnode_{name}", text, labels=labels)
    for key, value in values.items():
        family.add_metric(key, float(value))
    return family
