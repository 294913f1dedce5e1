"""Finds dirt in the camera: a spot that kept its place on the sensor while the retina moved."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from amdnode.domain.arrays import Floats, Point
from amdnode.fundus.detection import Detection
from amdnode.fundus.segmentation import Candidate

_SAME_PLACE = 0.003  # as a share of the field's diameter
_SAME_AREA = 2.5  # as a ratio
_MOVED_DD = 0.4
_SEEN_IN = 1 / 3  # of the camera's other photographs: among many, a true lesion would meet some other by chance


@dataclass(frozen=True)
class _Sighting:
    candidate: Candidate
    detection: Detection
    on_sensor: Point
    on_retina: Floats  # from the fovea, in disc diameters
    area: float

    def is_same_dirt(self, other: "_Sighting") -> bool:
        smaller, larger = sorted((self.area, other.area))
        moved = bool(np.linalg.norm(self.on_retina - other.on_retina) > _MOVED_DD)
        return moved and larger < _SAME_AREA * smaller and self.candidate.lesion.red == other.candidate.lesion.red


def find_dirt(detections: Sequence[Detection]) -> set[Candidate]:
    """The candidates that are dirt, among one patient's photographs. Photographs of one size count as one camera's."""
    cameras = defaultdict(list)
    for detection in detections:
        if detection.landmarks.disc_outline:  # without the disc, nothing shows that the retina moved
            cameras[detection.shape].append(detection)
    return {candidate for photographs in cameras.values() for candidate in _dirt_of_one_camera(photographs)}


def _dirt_of_one_camera(detections: list[Detection]) -> list[Candidate]:
    sightings = [sighting for detection in detections for sighting in _sightings(detection)]
    tree = KDTree(np.reshape([sighting.on_sensor for sighting in sightings], (-1, 2)))
    seen_in = defaultdict(set)
    for one, other in tree.query_pairs(_SAME_PLACE * detections[0].field.diameter_px):
        first, second = sightings[one], sightings[other]
        if first.is_same_dirt(second):
            seen_in[first.candidate].add(second.detection)
            seen_in[second.candidate].add(first.detection)
    return [candidate for candidate, others in seen_in.items() if len(others) >= _SEEN_IN * (len(detections) - 1)]


def _sightings(detection: Detection) -> Iterator[_Sighting]:
    # Left eyes are mirrored: disease often lies at the fovea of both eyes, and so in the middle of both images.
    towards_disc = (1 if detection.landmarks.disc_centre[0] > detection.landmarks.fovea[0] else -1, 1)
    for candidate in detection.candidates:
        centre = candidate.centre
        on_retina = detection.from_fovea(np.array(centre)) * towards_disc
        area = candidate.mask.sum() / detection.side**2
        yield _Sighting(candidate, detection, detection.field.from_square(centre, detection.side), on_retina, area)
