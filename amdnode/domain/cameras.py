"""What is remembered of each camera's latest photographs, so that its dirt can be learnt across patients."""

from collections.abc import Sequence

from pydantic import BaseModel

_KEPT_PHOTOGRAPHS, _KEPT_CAMERAS = 80, 32
_LATEST_PHOTOGRAPHS = 12


class Speck(BaseModel, frozen=True):
    """A small lesion candidate."""

    on_sensor: tuple[float, float]  # x and y in pixels
    on_retina: tuple[float, float]  # from the fovea, in disc diameters, with x towards the disc
    area: float  # as a share of the square around the field
    red: bool


class Exposure(BaseModel, frozen=True):
    """One photograph. The two keys are 16-bit checksums: they tell neighbours apart, and identify nobody."""

    device: str
    shape: tuple[int, int]
    study: int
    patient: int
    specks: tuple[Speck, ...]
    learnt_dirt: int = 0  # how many of them other patients' photographs showed too

    @property
    def camera(self) -> tuple[str, tuple[int, int]]:
        return self.device, self.shape


def remember(earlier: Sequence[Exposure], study: Sequence[Exposure]) -> tuple[Exposure, ...]:
    """Oldest first. A study that is analysed again keeps its place, so that it is judged by the same earlier ones."""
    own = {(one.camera, one.study, one.patient) for one in study}
    is_own = [(one.camera, one.study, one.patient) in own for one in earlier]
    others = [one for one, replaced in zip(earlier, is_own, strict=True) if not replaced]
    place = is_own.index(True) if any(is_own) else len(others)
    counts: dict[object, int] = {}
    kept = []
    for one in reversed([*others[:place], *study, *others[place:]]):
        if one.camera in counts or len(counts) < _KEPT_CAMERAS:
            counts[one.camera] = counts.get(one.camera, 0) + 1
            if counts[one.camera] <= _KEPT_PHOTOGRAPHS:
                kept.append(one)
    return tuple(reversed(kept))


def dirty_devices(exposures: Sequence[Exposure]) -> list[str]:
    """Those whose latest photographs showed dirt."""
    latest: dict[str, list[int]] = {}
    for one in exposures:
        latest.setdefault(one.device, []).append(one.learnt_dirt)
    return [device for device, counts in latest.items() if any(counts[-_LATEST_PHOTOGRAPHS:])]
