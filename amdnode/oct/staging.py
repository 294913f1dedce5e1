"""The classifier's scores for each B-scan, weighed with what was outlined there, to the scan's."""

from collections.abc import Sequence
from itertools import compress, pairwise

import numpy as np

from amdnode.domain.arrays import Pixels, resize
from amdnode.domain.evidence import Call, Score
from amdnode.domain.lesions import ATROPHY
from amdnode.oct.elevations import ALONG_BSCANS, heights, resting_gap
from amdnode.oct.layers import Trace
from amdnode.oct.standardise import SEGMENT_SHAPE

LOADS = ("mounds", "fluid", "atrophy")  # as stored bundles name them; "mounds" are elevations of the RPE
NAMED_OTHERS = ("epiretinal_membrane", "hole_or_traction")
# Each sign of disease, and the lesion that backs it.
LOAD_OF = {
    **dict.fromkeys(("amd", "reticular_pseudodrusen", "hyperreflective_foci"), "mounds"),
    **dict.fromkeys(("neovascular", "oedema", "other", *NAMED_OTHERS), "fluid"),
    "atrophy": "atrophy",
}
DENSE_VOLUME = 15  # from this many B-scans on, a true lesion is expected in two neighbours
_LEAST_ATROPHY = float(np.log1p(0.8))  # its load sums probabilities, so is never nought; this is the narrowest patch's
_EDGE_COLUMNS = 12  # where Bruch's membrane has support on one side only


def lesion_load(trace: Trace) -> dict[str, float]:
    """How much of each lesion a B-scan shows, as the classifier's calibration weighs it."""
    height = heights(trace.gap[None], resting_gap(trace.gap), ALONG_BSCANS)[0, _EDGE_COLUMNS:-_EDGE_COLUMNS]
    amounts = (height.max() / 2, trace.fluid_heights.sum() / 50, trace.probability(ATROPHY.name).sum() / 10)
    return dict(zip(LOADS, np.log1p(amounts).tolist(), strict=True))


def is_outlined(lesion: str, load: dict[str, float]) -> bool:
    return load[lesion] > (_LEAST_ATROPHY if lesion == "atrophy" else 0)


def stage_view(scan: Pixels, trace: Trace, shape: tuple[int, int]) -> Pixels:
    """The classifier's input. A deeper or shallower scan than usual is cut or padded around the retina."""
    rows, usual = len(scan), SEGMENT_SHAPE[0]
    top = int(np.clip(np.median(trace.lines[1]) - 0.6 * usual, 0, max(rows - usual, 0)))
    return resize(np.pad(scan, ((0, max(usual - rows, 0)), (0, 0)))[top : top + usual], *shape)


def pool(frames: Sequence[Score], readable: Sequence[bool], outlined: Sequence[bool]) -> Score:
    """A scan's score for one sign. `outlined` says which B-scans show a lesion of that sign.

    Among a hundred B-scans a few always score high by chance. So in a dense volume a sign is present only if two
    neighbours show it, and a lone or unsure B-scan raises a doubt only if its lesion was outlined too. Alarming
    neighbours that were left out raise one as well: severe disease can be the very reason that they look unreadable.
    """
    judged = list(compress(frames, readable)) or list(frames)
    believed, alarm = max(judged), max(frames)
    if len(judged) >= DENSE_VOLUME:
        believed = max(map(min, judged, judged[1:], strict=False))
        if believed.call is Call.PRESENT:
            return believed
        backed = [score for score, *keep in zip(frames, readable, outlined, strict=True) if all(keep)]
        doubted = any(min(pair).call is Call.UNSURE for pair in pairwise(backed))
        believed = Score(believed.probability, min(believed.call, Call(doubted)))
        alarm = max(*map(min, frames, frames[1:], strict=False), *backed)
    if alarm.call is Call.PRESENT and believed.call < Call.PRESENT:
        return Score((alarm.probability + believed.probability) / 2, Call.UNSURE)
    return believed
