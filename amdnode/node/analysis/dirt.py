"""Each camera's latest photographs, from which the analysis learns where its dirt lies."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from amdnode.domain import cameras
from amdnode.domain.cameras import Exposure
from amdnode.node.ledger.schema.operation import Camera

_MOST_DEVICES = 32


def exposures_for(session: Session, files: Iterable[Path]) -> tuple[Exposure, ...]:
    """Of the devices that made these files."""
    from amdnode.ingest.header import Unidentifiable, identify  # pydicom would slow `amdnode status`

    devices = set()
    for file in files:
        with suppress(Unidentifiable):
            devices.add(identify(file).device)
    rows = session.scalars(select(Camera).where(Camera.device.in_(devices)).order_by(Camera.device))
    return tuple(exposure for row in rows for exposure in _exposures(row))


def remember(session: Session, study: Sequence[Exposure], now: float) -> None:
    for device in {one.device for one in study}:
        row = session.scalar(select(Camera).filter_by(device=device)) or Camera(device=device, exposures=[])
        kept = cameras.remember(_exposures(row), [one for one in study if one.device == device])
        row.exposures, row.time = [one.model_dump(mode="json") for one in kept], now
        row.spots = next(filter(None, (one.learnt_dirt for one in kept[::-1]))) if cameras.dirty_devices(kept) else 0
        session.add(row)
        idle = select(Camera.id).order_by(Camera.time.desc()).offset(_MOST_DEVICES)
        session.execute(delete(Camera).where(Camera.id.in_(idle)))


def dirty_devices(session: Session) -> dict[str, int]:
    """The devices that need cleaning, each with the number of spots that it last showed."""
    return dict(session.execute(select(Camera.device, Camera.spots).where(Camera.spots > 0)).all())


def _exposures(row: Camera) -> list[Exposure]:
    return [Exposure.model_validate(one) for one in row.exposures]
