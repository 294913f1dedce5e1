"""Which B-scans can be read, and whether enough of them can."""

from collections.abc import Sequence

from amdnode.domain.evidence import Call, Score
from amdnode.domain.images import OctScan, Refusal
from amdnode.oct.layers import Trace

_SMALLEST_SIDE_PX = 200
_MOST_LEFT_OUT = 0.2
_LEAST_TRACED = 0.5  # of a B-scan's columns
_MOST_THROUGH_DISC = 0.1


def require_retina(per_frame: Sequence[dict[str, Score]]) -> None:
    if 2 * sum(scores["not_oct"].call is Call.PRESENT for scores in per_frame) > len(per_frame):
        raise Refusal("the pixels show no retinal B-scan, but a report, an en-face image or something else")


def is_readable(scores: dict[str, Score], trace: Trace) -> bool:
    """Late AMD can destroy the RPE, so either it or Bruch's membrane will do."""
    traced = (trace.seen[0] & trace.seen[1:].any(axis=0)).mean() >= _LEAST_TRACED
    return bool(traced) and scores["unreadable"].call < Call.PRESENT and scores["not_oct"].call is Call.ABSENT


def quality_problem(scan: OctScan, left_out: int, total: int) -> str | None:
    if min(scan.frames[0].shape) < _SMALLEST_SIDE_PX:
        return f"the B-scans are under {_SMALLEST_SIDE_PX} pixels high or wide; send the full-size scan"
    if left_out > _MOST_LEFT_OUT * total:
        causes = "weak signal, a blink, or a retina cut off or mirrored"
        return f"{left_out} of {total} B-scans cannot be read ({causes}); scan again"
    return None


def macula_problem(per_frame: Sequence[dict[str, Score]], *, fovea_seen: bool, swollen: bool) -> str | None:
    """A line need not cross the pit, and fluid can level it."""
    through_disc = sum(scores["not_macula"].call is Call.PRESENT for scores in per_frame)
    if through_disc > _MOST_THROUGH_DISC * len(per_frame) and (len(per_frame) == 1 or not fovea_seen):
        return "the scan shows the optic nerve head, not the macula; send a macular scan"
    if len(per_frame) > 1 and not fovea_seen and not swollen:
        return "no foveal pit was found, so the scan rules nothing out; centre it on the fovea, or have a person look"
    return None
