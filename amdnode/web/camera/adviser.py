"""Checks each image as it arrives, for as long as someone has a camera page open.

It has a worker process of its own, so that advice never waits behind an analysis.
"""

import time
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import select

from amdnode.domain.images import Kind
from amdnode.ingest.header import Instance, Unidentifiable, identify
from amdnode.ingest.triage import expected_kind
from amdnode.node.ledger.schema.review import Event
from amdnode.node.ledger.schema.studies import StoredInstance, Study
from amdnode.node.service import Service
from amdnode.web.camera import checks
from amdnode.web.camera.sittings import Advice, Shot, Sitting
from amdnode.workers.local import AnalysisFailed, Worker

SHOWN_SECONDS = 1800
_UNWATCHED_SECONDS = 600  # then the worker ends, and its memory is free again
_MOST_ARRIVALS = 1000  # after a flood, only the latest are anyone's current patient
_IMAGE_SECONDS = 60


class Adviser:
    """One thread calls `work` again and again. Any may call `watch`."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._worker: Worker | None = None
        self._watched = -float("inf")
        self._last_event = 0
        self._sittings: dict[str, Sitting] = {}  # each device's latest. A sitting is replaced, never changed.
        self.ready = False
        self.problem: str | None = None

    def watch(self) -> list[Sitting]:
        """Latest first."""
        self._watched, since = time.monotonic(), self._service.ledger.clock() - SHOWN_SECONDS
        recent = [one for one in list(self._sittings.values()) if one.latest > since]
        return sorted(recent, key=lambda one: -one.latest)

    def work(self) -> bool:
        """Checks the latest image that is unchecked. False if there was none."""
        if time.monotonic() - self._watched > _UNWATCHED_SECONDS:
            self.close()
            return False
        self._note_arrivals()
        try:
            worker = self._started()
        except AnalysisFailed as failure:
            self.problem = str(failure)
            raise
        self.problem = None
        waiting = [
            (shot.arrived, device, key)
            for device, sitting in self._sittings.items()
            for key, shot in sitting.shots.items()
            if shot.advice.verdict == "checking"
        ]
        if waiting:
            self._check(worker, *max(waiting)[1:])
        return bool(waiting)

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker, self.ready = None, False

    def _started(self) -> Worker:
        if not self._worker:
            settings = self._service.config.analysis.model_copy(update={"workers": 1, "image_seconds": _IMAGE_SECONDS})
            self._worker = Worker(settings)
        if not self.ready:
            self._worker.call(checks.warm_up)
            self.ready = True
        return self._worker

    def _check(self, worker: Worker, device: str, key: str) -> None:
        sitting = self._sittings[device]
        shot = sitting.shots[key]
        try:
            advice = worker.call(checks.advise, shot.files)
        except AnalysisFailed:
            advice = Advice("retake", shot.advice.laterality, "the image could not be checked, and may be damaged")
        self._sittings[device] = replace(sitting, shots=sitting.shots | {key: replace(shot, advice=advice)})

    def _note_arrivals(self) -> None:
        ledger = self._service.ledger
        query = (
            select(Event.id, Event.time, StoredInstance.file)
            .join(Study, Study.uid == Event.study_uid)
            .join(StoredInstance, (StoredInstance.study_id == Study.id) & (StoredInstance.uid == Event.object_uid))
            .where(Event.action == "received", Event.id > self._last_event, ~Study.backfill)
        )
        with ledger.reading() as session:
            arrivals = session.execute(query.order_by(Event.id.desc()).limit(_MOST_ARRIVALS)).all()
        for self._last_event, arrived, file in reversed(arrivals):
            if file and arrived > ledger.clock() - SHOWN_SECONDS:
                with suppress(Unidentifiable):  # it was sent again since, and has a later entry
                    self._add(identify(ledger.data_dir / file), arrived)

    def _add(self, instance: Instance, arrived: float) -> None:
        device = instance.device or "Unnamed device"
        sitting = self._sittings.get(device)
        shots = dict(sitting.shots) if sitting and sitting.study_uid == instance.study_uid else {}
        is_scan = expected_kind(instance) is Kind.OCT
        earlier = shots.pop(key := f"{instance.series_uid} {instance.laterality}" if is_scan else instance.uid, None)
        files = [path for path in earlier.files if path.exists()] if earlier and is_scan else []
        shots[key] = Shot(
            "OCT" if is_scan else "photograph",
            (*files, instance.path),
            arrived,
            Advice("checking", instance.laterality),
        )
        self._sittings[device] = Sitting(device, instance.study_uid, shots)
