"""The fault runs, short."""

import pytest

from testkit import faults

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_every_acknowledged_image_gets_one_result_through_kills_outages_and_failing_writes(tmp_path):
    done, wrong = faults.chaos(tmp_path, studies=21, kills=2, seed=1)
    once = ("outage", "full disk", "flapping", "clock step", "slow upload")
    assert done == {"daemon": 1, "worker": 1, **dict.fromkeys(once, 1)}
    assert not any(wrong.values()), wrong


def test_damaged_files_are_analysed_or_refused_with_a_reason(tmp_path):
    outcomes, _ = faults.mutations(tmp_path, 80, seed=1)
    assert outcomes.pop("worker restarts") == 0
    assert outcomes.keys() == {"analysed", "declined with a reason", "refused on arrival"}


def test_memory_and_open_files_stay_flat(tmp_path):
    (_, early, late), shown = faults.soak(tmp_path, 45, 3)
    assert late[::2] == pytest.approx(early[::2], abs=15)
    assert late[1::2] == pytest.approx(early[1::2], abs=4)
    assert shown == 0
