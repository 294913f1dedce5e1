"""Places the staging model's thresholds together, on held-out patients and on cameras left out of training."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from amdnode.evaluation.referral_thresholds import REFERRING, eyes_of, place_points
from amdnode.evaluation.truth import of_photographs
from amdnode.nets.metadata import Metadata
from amdnode.nets.operating_points import Eyes
from amdnode.training.folds import Answers

_DEFAULT = "balanced"
# These refer too, at thresholds of their own.
_URGENT_SIGNS = ("proliferative", "atrophy", "disc_oedema", "retinal_detachment")


def with_operating_points(metadata: Metadata, answers: Sequence[Answers]) -> Metadata:
    calibration = metadata.calibration
    fixed = {
        name: fit.absent_below if name in _URGENT_SIGNS else fit.present_from
        for name, fit in calibration.items()
        if name in _URGENT_SIGNS or name not in (*REFERRING, "retinopathy")
    }
    points = place_points(eyes_in(metadata, answers), fixed)
    placed = {
        name: calibration[name].model_copy(update={"absent_below": edge})
        for name, edge in points[_DEFAULT].absent_below.items()
    }
    return metadata.model_copy(update={"calibration": calibration | placed, "operating_points": points})


def eyes_in(metadata: Metadata, answers: Sequence[Answers]) -> Eyes:
    """Each eye takes the highest score of its photographs."""
    eyes = defaultdict(list)
    for number, one in enumerate(answers):
        for row, logits, load in zip(one.rows, one.logits, one.loads, strict=True):
            odds = [
                fit.log_odds(logits[metadata.outputs.index(name)], load) for name, fit in metadata.calibration.items()
            ]
            eyes[number, row.person, row.eye if row.eye and not row.visit else row.image].append((row, odds))
    rows = [[row for row, _ in own] for own in eyes.values()]
    highest = expit([np.max([odds for _, odds in own], axis=0) for own in eyes.values()])
    probabilities = dict(zip(metadata.calibration, highest.T, strict=True))
    truths = [of_photographs(own, outlined=False) for own in rows]
    return eyes_of(probabilities, truths, [own[0].collection for own in rows])
