"""Thresholds refitted to a site's graders."""

import pytest

from amdnode.evaluation.thresholds import Sign, propose


def test_the_proposed_threshold_is_the_highest_that_keeps_the_sensitivity():
    sick, healthy = (
        [(f"{truth}-{n}", (n / scale, truth)) for n in range(1, 21)] for truth, scale in ((1, 20), (0, 100))
    )
    proposal = propose(Sign("fundus-stage", "amd", sick + healthy, 0.3), 0.9)
    now, proposed = proposal.now, proposal.proposed
    assert (now.sensitivity.value, now.specificity.value) == (0.75, 1)
    assert (proposed.threshold, proposed.sensitivity.value, proposed.specificity.value) == (0.15, 0.9, 0.7)
    assert proposal.sensitivity_at_least == pytest.approx(0.717, abs=0.001)
    assert propose(Sign("fundus-stage", "amd", sick[:9] + healthy, 0.3), 0.9).proposed is None
