"""Finds dirt in the camera: a small spot that keeps its place on the sensor while the retina moves."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from amdnode.domain.cameras import Exposure, Speck
from amdnode.fundus.detection import Detection
from amdnode.fundus.segmentation import Candidate

_SAME_PLACE = 0.003  # as a share of the field's diameter
_SAME_AREA = 2.5  # as a ratio
_MOVED_DD = 0.4
_LARGEST_DD = 0.3  # nothing wider is ever left out
_SEEN_IN = 1 / 3  # of the study's other photographs: among many, a true lesion would meet some other by chance
_LEAST_PATIENTS, _LEAST_SHARE_OF_PATIENTS = 3, 0.15
_CLEAN_AFTER_PATIENTS = 6  # in a row without the spot
_MOST_REMEMBERED = 60  # specks of one photograph


@dataclass(frozen=True)
class Dirt:
    candidates: frozenset[Candidate] = frozenset()
    exposures: tuple[Exposure, ...] = ()  # to remember for later studies


def find_dirt(
    photographs: Sequence[tuple[str, Detection]], study: str = "", patient: str = "", earlier: Sequence[Exposure] = ()
) -> Dirt:
    """In one study's photographs, each with its device's name: from one another, and from earlier patients'."""
    keys = {"study": _checksum(study), "patient": _checksum(patient or study)}
    cameras = defaultdict(list)
    for device, detection in photographs:
        if detection.landmarks.disc_outline:  # without the disc, nothing shows that the retina moved
            cameras[device, detection.shape].append(detection)
    dirt: set[Candidate] = set()
    exposures = []
    for (device, shape), detections in cameras.items():
        same_camera = (one for one in earlier if one.camera == (device, shape))
        before = takewhile(lambda one: (one.study, one.patient) != (keys["study"], keys["patient"]), same_camera)
        others = [one for one in before if one.patient != keys["patient"]]
        specks, reach_px = [_specks(one) for one in detections], _SAME_PLACE * detections[0].field.diameter_px
        in_study = _Sightings([list(own.values()) for own in specks], reach_px)
        in_others = _Sightings([one.specks for one in others], reach_px)
        patients = [one.patient for one in others]
        for own in specks:
            learnt = {one for one, speck in own.items() if _is_learnt(speck, in_others, patients)}
            dirt |= learnt
            dirt |= {
                one for one, speck in own.items() if in_study.moved_in(speck) >= max(1, _SEEN_IN * (len(specks) - 1))
            }
            likeliest = sorted(own, key=lambda one: (one not in learnt, -one.probability))[:_MOST_REMEMBERED]
            kept, shown = tuple(own[one] for one in likeliest), sum(not one.faint for one in learnt)
            exposures.append(Exposure(device=device, shape=shape, specks=kept, learnt_dirt=shown, **keys))
    return Dirt(frozenset(dirt), tuple(exposures))


class _Sightings:
    """The specks of some photographs, by their place on the sensor."""

    def __init__(self, photographs: Sequence[Sequence[Speck]], reach_px: float) -> None:
        self._specks = [(number, speck) for number, specks in enumerate(photographs) for speck in specks]
        self._places = np.reshape([speck.on_sensor for _, speck in self._specks], (-1, 2))
        self._reach_px = reach_px

    def like(self, speck: Speck) -> dict[int, Speck]:
        """By the number of their photograph."""
        distances = np.linalg.norm(self._places - speck.on_sensor, axis=1)
        near = (self._specks[index] for index in np.flatnonzero(distances <= self._reach_px))
        return {
            number: other
            for number, other in near
            if other.red == speck.red and max(other.area, speck.area) < _SAME_AREA * min(other.area, speck.area)
        }

    def moved_in(self, speck: Speck) -> int:
        """In how many photographs the same spot lies on another part of the retina."""
        return sum(
            np.hypot(*np.subtract(one.on_retina, speck.on_retina)) > _MOVED_DD for one in self.like(speck).values()
        )


def _is_learnt(speck: Speck, sightings: _Sightings, patients: list[int]) -> bool:
    """`patients` has each earlier photograph's, oldest first."""
    numbers = sightings.like(speck)
    seen = {patients[number] for number in numbers}
    if len(seen) < _LEAST_PATIENTS or not sightings.moved_in(speck):
        return False
    since = list(dict.fromkeys(reversed(patients[min(numbers) :])))
    return len(seen) >= _LEAST_SHARE_OF_PATIENTS * len(since) and not seen.isdisjoint(since[:_CLEAN_AFTER_PATIENTS])


def _specks(detection: Detection) -> dict[Candidate, Speck]:
    # Left eyes are mirrored: disease often lies at the fovea of both eyes, and so in the middle of both images.
    towards_disc = (1 if detection.landmarks.disc_centre[0] > detection.landmarks.fovea[0] else -1, 1)
    return {
        candidate: Speck(
            on_sensor=np.round(detection.field.from_square(candidate.centre, detection.side), 1).tolist(),
            on_retina=np.round(detection.from_fovea(np.array(candidate.centre)) * towards_disc, 2).tolist(),
            area=round(int(candidate.mask.sum()) / detection.side**2, 8),
            red=candidate.lesion.red,
        )
        for candidate in detection.candidates
        if max(candidate.mask.shape) <= _LARGEST_DD * detection.disc_px
    }


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode()) & 0xFFFF
