"""What is observed of any eye, photographed or scanned."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from amdnode.dataset import references
from amdnode.dataset.tables import Row, SiteLesion
from amdnode.domain.arrays import Mask
from amdnode.domain.evidence import Analysis, Quality
from amdnode.domain.images import Declined
from amdnode.domain.referral import Referral
from amdnode.grading.eyes import Eye, grade_eyes
from amdnode.grading.protocol import Protocol
from amdnode.support.errors import UserError

# A figure's name and one eye's part in it: score and truth for an AUC, pixel counts for an area under
# precision-recall, answer and reference for a kappa or a measurement, otherwise numerator and denominator.
Observation = tuple[str, ArrayLike]


@dataclass(frozen=True)
class Seen:
    eye: Eye
    analyses: dict[Row, Analysis]  # of the rows that were not declined; a volume's rows share one
    observations: list[Observation]


def graded_eye(analyses: Sequence[Analysis], declined: Sequence[Declined], protocol: Protocol, age: int | None) -> Eye:
    eyes = grade_eyes([analysis.reading for analysis in analyses], declined, protocol, age)
    return max(eyes, key=lambda eye: eye.referral)


def abstained(eye: Eye) -> bool:
    return any(verdict.abstain for verdict in eye.verdicts.values())


def probability(eye: Eye, sign: str) -> float:
    """An eye that no model could score is referred, so it counts as the most suspicious."""
    return eye.scores[sign].probability if sign in eye.scores else 1


def outcomes(eye: Eye, *, healthy: bool, sick: bool, grave: bool) -> Iterator[Observation]:
    yield "declined", (not eye.scores, 1)
    yield "unusable", (eye.quality is Quality.UNUSABLE, 1)
    yield "abstained", (abstained(eye), 1)
    if healthy:
        yield "healthy_referred", (eye.referral > Referral.NONE, 1)
        yield "healthy_urgent", (eye.referral is Referral.URGENT, 1)
    if sick:
        yield "sick_not_referred", (eye.referral is Referral.NONE, 1)
    if grave:
        yield "gravely_sick_not_referred", (eye.referral is Referral.NONE, 1)


def drawn(analysis: Analysis | None, lesions: Collection[str], frame: int | slice) -> Mask:
    if not analysis:
        return np.zeros((1, 1), bool)
    numbers = [number for number, found in enumerate(analysis.reading.findings, 1) if found.lesion.name in lesions]
    return np.isin(analysis.outlines[frame], numbers)


def overlaps(
    row: Row, shape: tuple[int, ...], analysis: Analysis | None, frame: int = 0, site: Sequence[SiteLesion] = ()
) -> Iterator[tuple[str, tuple[int, int, int]]]:
    """For each lesion that the row outlines, the pixels in both outlines, in amdnode's and in the reference."""
    for name, (lesions, true) in references.outlines(row, site).items():
        if true.shape != shape:
            raise UserError(f"The mask of {row.image} is not of the image's size.")
        columns = references.marked_columns(row)
        yield name, counted(np.broadcast_to(drawn(analysis, lesions, frame), shape)[:, columns], true[:, columns])


def counted(marked: Mask, true: Mask) -> tuple[int, int, int]:
    return int(np.count_nonzero(marked & true)), int(np.count_nonzero(marked)), int(np.count_nonzero(true))


def dice_parts(both: int, marked: int, true: int) -> tuple[int, int]:
    return 2 * both, marked + true


def outline_metrics(name: str, counts: Sequence[int], unit: str, per_px: float | None) -> Iterator[Observation]:
    yield f"{name}_dice", dice_parts(*counts)
    if per_px and any(counts):  # eyes with none on either side would agree for nothing
        yield f"{name}_area_{unit}", (counts[1] * per_px, counts[2] * per_px)
