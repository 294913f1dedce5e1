"""Dirt in the camera is left out, within a study and across patients; a lesion never is."""

import pytest

from amdnode.domain.cameras import dirty_devices, remember
from amdnode.domain.lesions import DRUSEN, EXUDATE, HAEMORRHAGE, MICROANEURYSM
from amdnode.fundus.dirt import find_dirt
from tests.fundus.test_lesion_table import detection


def dirt_in(detections):
    return find_dirt([("camera", one) for one in detections]).candidates


SPECK, OTHER_EYE = (HAEMORRHAGE, 250, 200, 4), {"disc": (1200, 700)}


@pytest.mark.parametrize(
    ("spot", "twin", "framing", "is_dirt"),
    [
        (SPECK, SPECK, OTHER_EYE, True),
        (SPECK, (MICROANEURYSM, 251, 200, 3), {"fovea": (1200, 700), "disc": (700, 700)}, True),
        (SPECK, SPECK, {}, False),
        (SPECK, SPECK, {"fovea": (710, 705), "disc": (210, 705)}, False),
        (SPECK, (HAEMORRHAGE, 256, 200, 4), OTHER_EYE, False),
        (SPECK, (HAEMORRHAGE, 250, 200, 12), OTHER_EYE, False),
        ((HAEMORRHAGE, 250, 200, 20), (HAEMORRHAGE, 250, 200, 20), OTHER_EYE, False),
        (SPECK, (EXUDATE, 250, 200, 4), OTHER_EYE, False),
        (SPECK, SPECK, OTHER_EYE | {"shape": (1400, 2000)}, False),
        ((DRUSEN, 352, 350, 6), (DRUSEN, 352, 350, 6), OTHER_EYE, False),
    ],
    ids=[
        *("other eye", "other field", "a copy", "the retina hardly moved", "elsewhere", "another size", "large"),
        *("another colour", "another camera", "at both foveas"),
    ],
)
def test_dirt_is_what_stays_on_the_sensor_while_the_retina_moves(spot, twin, framing, is_dirt):
    first, second = detection(spot, (HAEMORRHAGE, 500, 500, 4)), detection(twin, **framing)
    assert len(dirt_in([first, second])) == (2 if is_dirt else 0)


def test_among_many_photographs_one_coincidence_is_no_dirt():
    pair = [detection(SPECK), detection(SPECK, **OTHER_EYE)]
    assert len(dirt_in([*pair, detection(), detection()])) == 2
    assert not dirt_in([*pair, *(detection() for _ in range(6))])


class Clinic:
    """One photograph a patient, of right and left eyes in turn."""

    def __init__(self):
        self.exposures, self.count = (), 0

    def photograph(self, *spots, device="camera", patient=None, study=None, **framing):
        self.count += 1
        seen = detection(*spots, **framing or (OTHER_EYE if self.count % 2 else {}))
        dirt = find_dirt([(device, seen)], study or f"1.{self.count}", patient or f"P{self.count}", self.exposures)
        self.exposures = remember(self.exposures, dirt.exposures)
        return len(dirt.candidates)


def test_a_cameras_dirt_is_learnt_from_three_patients_and_forgotten_once_it_is_cleaned():
    clinic = Clinic()
    assert [clinic.photograph(SPECK, (HAEMORRHAGE, 400 + 9 * n, 500, 4)) for n in range(5)] == [0, 0, 0, 1, 1]
    assert dirty_devices(clinic.exposures) == ["camera"]
    assert clinic.photograph(SPECK, device="another") == 0
    for _ in range(12):
        clinic.photograph()
    assert dirty_devices(clinic.exposures) == []
    assert clinic.photograph(SPECK) == 0


@pytest.mark.parametrize(
    ("spot", "visit"),
    [((HAEMORRHAGE, 250, 200, 20), {}), (SPECK, {"patient": "the same"}), ((HAEMORRHAGE, 352, 350, 5), {})],
    ids=["a large lesion", "one patient's visits", "the fovea"],
)
def test_what_may_be_a_lesion_is_never_learnt(spot, visit):
    clinic = Clinic()
    assert not any(clinic.photograph(spot, **visit) for _ in range(10))


def test_a_study_sent_again_is_judged_as_before_and_counts_once():
    clinic, first = Clinic(), {"study": "1.0", "patient": "P0"} | OTHER_EYE
    assert clinic.photograph(SPECK, **first) == 0
    for _ in range(5):
        clinic.photograph(SPECK)
    assert (clinic.photograph(SPECK, **first), len(clinic.exposures)) == (0, 6)


def test_the_memory_is_bounded():
    (one,) = find_dirt([("camera", detection(SPECK))]).exposures
    many = [one.model_copy(update={"study": number, "device": str(number // 100)}) for number in range(5000)]
    assert len(remember(many, ())) == 32 * 80
