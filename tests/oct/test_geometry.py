"""The OCT steps that need no model."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from amdnode.dataset.references import drusen_from_layers
from amdnode.demo import phantom
from amdnode.domain.evidence import Call, Score
from amdnode.oct import elevations, etdrs
from amdnode.oct.fovea import find_pit, in_mm, place_fovea
from amdnode.oct.grid import Grid
from amdnode.oct.layers import Trace, find_lines
from amdnode.oct.staging import is_outlined, lesion_load, pool
from amdnode.oct.standardise import standardise
from testkit import factory

SCORES = {"-": Score(0.01, Call.ABSENT), "?": Score(0.4, Call.UNSURE), "!": Score(0.99, Call.PRESENT)}
GRID = Grid((512, 384), 0.004, 8 / 384, np.linspace(0, 8, 65), measured=True)
ALONG, ACROSS = np.meshgrid(GRID.along_mm, GRID.across_mm)


@pytest.mark.parametrize(
    ("clear", "odd", "readable", "outlined", "call"),
    [
        (128, "", True, False, Call.ABSENT),
        (127, "!", True, False, Call.ABSENT),
        (127, "!", False, False, Call.ABSENT),
        (126, "??", True, False, Call.ABSENT),
        (127, "!", True, True, Call.UNSURE),
        (126, "??", True, True, Call.UNSURE),
        (120, "!!!", False, False, Call.UNSURE),
        (126, "!!", True, False, Call.PRESENT),
        (2, "!", True, False, Call.PRESENT),
    ],
)
def test_a_lone_or_unreadable_alarming_bscan_is_never_believed(clear, odd, readable, outlined, call):
    frames = [SCORES[letter] for letter in "-" * clear + odd]
    assert pool(frames, [True] * clear + [readable] * len(odd), [False] * clear + [outlined] * len(odd)).call is call


@pytest.mark.parametrize(("columns", "outlined"), [(0, False), (3, False), (20, True)])
def test_only_a_patch_of_atrophy_backs_an_alarming_bscan(columns, outlined):
    lines, atrophy = np.tile([[200.0], [280], [284]], 384), np.where(np.arange(384) < columns, 0.9, 0.002)
    found = Trace(lines, np.ones((3, 384), bool), np.zeros((512, 384), np.uint8), {"atrophy": atrophy})
    assert is_outlined("atrophy", lesion_load(found)) == outlined


def test_white_borders_and_grey_levels_do_not_change_what_the_models_see():
    frame = factory.drusen_volume()[2]
    other = (frame * 0.7 + 40).astype(np.uint8)
    other[:30] = 255
    assert np.abs(standardise(other).astype(int) - standardise(frame)).mean() < 3


@given(rows=st.lists(st.floats(6, 57), min_size=3, max_size=3), seed=st.integers(0, 9))
def test_layers_come_out_in_order_and_finer_than_a_pixel(rows, seed):
    logits = 9 - (np.arange(64)[:, None] - np.array(rows)[:, None, None]) ** 2 / 2 + np.zeros(40)
    logits[0, :, 4 * seed] = -20
    lines, seen = find_lines(logits)
    assert (np.diff(lines, axis=0) >= 0).all()
    assert np.flatnonzero(~seen).tolist() == [4 * seed]
    if rows == sorted(rows):
        assert np.abs(lines - np.array(rows)[:, None]).max() < 0.01


@pytest.mark.parametrize("lost", [0, 40])
def test_a_healthy_retina_that_bends_sharply_or_ends_at_the_disc_shows_no_elevation(lost):
    columns = np.arange(384)
    rpe = 150 + 25 * np.cos(columns / 18)
    rows = np.stack([rpe - 60, rpe, rpe + 4.5])
    rows[2, 190:196] += 2.2  # under a vessel's shadow
    logits = 9 - (np.arange(256)[:, None] - rows[:, None]) ** 2 / 2
    logits[2, :, :lost] = -20
    assert lesion_load(Trace(*find_lines(logits), np.zeros((256, 384), np.uint8)))["mounds"] == 0


def test_the_membrane_follows_the_steep_ends_of_a_myopic_eye():
    place = np.linspace(-1, 1, 384)
    rpe = 400 - 330 * place**4
    rows = np.stack([rpe - 60, rpe, rpe + 4.5 + 2.5 * (np.abs(place) > 0.75)])  # the slope widens the gap
    logits = 9 - (np.arange(512)[:, None] - rows[:, None]) ** 2 / 2
    assert find_lines(logits)[0][2] == pytest.approx(rows[2], abs=3.5)


@settings(max_examples=25)
@given(x=st.floats(1.3, 6.7), y=st.floats(1.3, 6.7))
def test_the_fovea_is_found_wherever_it_lies(x, y):
    column, frame = find_pit(phantom.thickness_um(np.hypot(ALONG - x, ACROSS - y)) / 1000, GRID)
    assert (column * GRID.column_mm, frame / 8) == pytest.approx((x, y), abs=0.04)


@pytest.mark.parametrize("place", [(4, -0.3), (0.2, 4), (40, 40)])
def test_a_pit_at_or_past_the_edge_is_no_fovea(place):
    assert find_pit(phantom.thickness_um(np.hypot(ALONG - place[0], ACROSS - place[1])) / 1000, GRID) is None


def blob(x, y):
    return np.exp(-((np.hypot(ALONG - x, ACROSS - y) / 0.3) ** 2))


@pytest.mark.parametrize(
    ("pit", "seen", "earlier", "distorted", "place", "method"),
    [
        ((4.5, 4), [(4.6, 4)], None, True, (4.5, 4), "pit"),
        ((6, 4), [(4.2, 3.5)], None, True, (4.2, 3.5), "learnt"),
        (None, [(4.3, 4), (6.5, 4)], None, True, (4.3, 4), "learnt"),
        (None, [(3, 4), (5, 4)], (1, 0), True, (5, 4), "learnt"),
        ((6, 4), [], None, False, (6, 4), "pit"),
        ((6, 4), [], None, True, (4, 4), "centre"),
        ((4.3, 4), [], None, True, (4.3, 4), "pit"),
        ((6, 4), [], (-0.5, 0.75), True, (3.5, 4.75), "earlier_visit"),
    ],
)
def test_the_dip_beside_a_swelling_is_not_taken_for_the_fovea(pit, seen, earlier, distorted, place, method):
    likelihood = sum((blob(*one) for one in seen), np.zeros(ALONG.shape))
    pit = pit and (pit[0] / GRID.column_mm, pit[1] * 8)
    found, how = place_fovea(pit, likelihood, GRID, earlier, distorted=distorted)
    assert (in_mm(found, GRID), how) == (pytest.approx(place, abs=0.04), method)


@settings(max_examples=16)
@given(side=st.sampled_from("RL"), turns=st.integers(0, 3), mirror=st.sampled_from([1, -1]))
def test_sectors_keep_their_names_whichever_way_the_scan_runs(side, turns, mirror):
    along = np.array([np.cos(turns * np.pi / 2), np.sin(turns * np.pi / 2)])
    across = mirror * along[::-1] * (-1, 1)
    right, down = np.multiply.outer(along, ALONG - 4) + np.multiply.outer(across, ACROSS - 4)
    found = etdrs.sectors(etdrs.to_map(300 + 10 * right - 3 * down, GRID), (4, 4), (along, across), side)
    reach = 2 / 3 * (3**3 - 1.5**3) / (3**2 - 1.5**2) * np.sin(np.pi / 4) / (np.pi / 4)  # an outer sector's centroid
    expected = {
        "superior": 3,
        "inferior": -3,
        "nasal": 10 if side == "R" else -10,
        "temporal": -10 if side == "R" else 10,
    }
    for name, slope in expected.items():
        assert found[f"outer_{name}"].thickness_um == pytest.approx(300 + slope * reach, abs=0.3)
    assert found["whole"].volume_mm3 == pytest.approx(0.3 * np.pi * 9, rel=1e-3)


def test_a_sector_that_was_not_scanned_has_no_thickness_and_an_unknown_direction_no_quadrants():
    thickness = np.where(ACROSS < 5.6, 300, np.nan)
    assert etdrs.sectors(etdrs.to_map(thickness, GRID), (4, 4), None, "R").keys() == {"centre", "inner"}


def test_elevations_are_what_stands_above_the_resting_level_and_tall_ones_are_detachments():
    gaps = np.full((1, 384), 3.6)
    gaps[0, 20:30], gaps[0, 100:130], gaps[0, 200:260], gaps[0, 300:310] = 5.5, 23.6, 63.6, np.nan
    height = elevations.heights(gaps, elevations.resting_gap(gaps), elevations.EN_FACE)
    assert height[0, [25, 110, 230, 305]] == pytest.approx([0, 20, 60, 0])
    for neovascular, expected in ((False, [False, True]), (True, [True, True])):
        assert (
            elevations.detached(height, GRID, elevations.EN_FACE, neovascular=neovascular)[0, [110, 230]].tolist()
            == expected
        )


def test_the_reference_drusen_lie_under_the_rpe_line_and_are_two_pixels_high_at_least():
    bm = np.full((1, 60), 50.0)
    rpe = bm - 4
    rpe[0, 10:13], rpe[0, 30:32] = 44, 41
    assert np.argwhere(drusen_from_layers(rpe, bm, 64)[0]).tolist() == [[r, c] for r in range(42, 46) for c in (30, 31)]
