"""What is observed of any eye, photographed or scanned: its referral and its outlines."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from amdnode.dataset import references
from amdnode.dataset.keywords import OTHER
from amdnode.dataset.tables import Row, SiteLesion
from amdnode.domain.arrays import Mask
from amdnode.domain.evidence import Analysis, Quality
from amdnode.domain.referral import Referral
from amdnode.evaluation.predictions import Prediction
from amdnode.evaluation.truth import Condition, Truth
from amdnode.support.errors import UserError

# A figure's name and one eye's part in it: score and truth for an AUC, pixel counts for an area under
# precision-recall, prediction and reference for a kappa or a measurement, otherwise numerator and denominator.
type Observation = tuple[str, ArrayLike]


def referrals(truth: Truth, prediction: Prediction) -> Iterator[Observation]:
    cleared, urgent = prediction.referral is Referral.NONE, prediction.referral is Referral.URGENT
    possibly_wet = prediction.referral is Referral.REVIEW and prediction.suspects("neovascular")
    yield "declined", (not prediction.scores, 1)
    yield "unusable", (prediction.quality is Quality.UNUSABLE, 1)
    yield "abstained", (prediction.abstained, 1)
    for name, condition, outcome in (
        ("healthy_referred", Condition.HEALTHY, not cleared),
        ("healthy_urgent", Condition.HEALTHY, urgent),
        ("mild_dr_referred", Condition.MILD, not cleared),
        ("sick_not_referred", Condition.SICK, cleared),
        ("referable_not_referred", Condition.REFERABLE, cleared),
        ("gravely_sick_not_referred", Condition.GRAVE, cleared),
        ("proliferative_urgent", Condition.PROLIFERATIVE, urgent),
        ("wet_amd_urgent", Condition.WET, urgent),
        ("wet_amd_urgent_or_possible", Condition.WET, urgent or possibly_wet),
        ("amd_staged_or_referred", Condition.AMD, prediction.diagnoses("amd") or not cleared),
        ("other_not_referred", Condition.OTHER, cleared),
        ("other_but_glaucoma_not_referred", Condition.OTHER_BUT_GLAUCOMA, cleared),
        ("ungradable_not_referred", Condition.UNGRADABLE, cleared),
    ):
        if condition in truth.conditions:
            yield name, (outcome, 1)
    for abnormality in sorted(truth.abnormalities - {OTHER}):
        yield f"{abnormality.replace(' ', '_')}_not_referred", (cleared, 1)


def drawn(analysis: Analysis | None, lesions: Collection[str], frame: int | slice) -> Mask:
    """Where any of these lesions is outlined. For a declined image, a single false pixel, which broadcasts."""
    if not analysis:
        return np.zeros((1, 1), bool)
    outlines = analysis.outlines[frame]
    marked = np.zeros(outlines.shape, bool)
    for number, finding in enumerate(analysis.reading.findings, 1):
        if finding.lesion.name in lesions:
            marked |= outlines == number
    return marked


def outline_pairs(
    row: Row, analysis: Analysis | None, frame: int = 0, site: Sequence[SiteLesion] = ()
) -> Iterator[tuple[str, Mask, Mask]]:
    """For each lesion that the row outlines: its name, amdnode's outline and the reference, where that was marked."""
    for name, (lesions, true) in references.outlines(row, site).items():
        if analysis and true.shape != analysis.outlines.shape[1:]:
            raise UserError(f"The mask of {row.image} is not of the image's size.")
        columns = references.marked_columns(row)
        yield name, np.broadcast_to(drawn(analysis, lesions, frame), true.shape)[:, columns], true[:, columns]


def counted(marked: Mask, true: Mask) -> tuple[int, int, int]:
    """The pixels in both outlines, in amdnode's and in the reference."""
    return int(np.count_nonzero(marked & true)), int(np.count_nonzero(marked)), int(np.count_nonzero(true))


def dice_parts(both: int, marked: int, true: int) -> tuple[int, int]:
    return 2 * both, marked + true


def outline_metrics(name: str, counts: Sequence[int], unit: str, per_px: float | None) -> Iterator[Observation]:
    yield f"{name}_dice", dice_parts(*counts)
    if per_px and any(counts):  # eyes with no outline on either side would inflate the agreement
        yield f"{name}_area_{unit}", (counts[1] * per_px, counts[2] * per_px)
