"""Thickness, fluid and atrophy around a known fovea, from maps of known shape."""

import numpy as np
import pytest

from amdnode.domain.images import OctScan, Raster
from amdnode.domain.lesions import ATROPHY, DETACHMENT, DRUSEN, FLUIDS, INTRARETINAL_FLUID, SUBRETINAL_FLUID
from amdnode.oct import macula
from amdnode.oct.elevations import EN_FACE
from amdnode.oct.grid import Grid
from amdnode.oct.measurements import measure

GRID = Grid((512, 384), 0.004, 8 / 384, np.linspace(0, 8, 161), measured=True)
ALONG, ACROSS = np.meshgrid(GRID.along_mm, GRID.across_mm)
SCAN = OctScan([np.zeros((512, 384), np.uint8)] * 161, "R", (0.004, 8 / 384), Raster(tuple(GRID.across_mm)))
THICKNESS = np.multiply.outer((0.3, 0.35), np.ones(ALONG.shape))


def disc(x, y, radius):
    return np.hypot(ALONG - x, ACROSS - y) < radius


def described(lesions=(), fovea=(192, 80), method="pit", thickness=THICKNESS, distorted=False):
    heights = dict.fromkeys((DRUSEN, DETACHMENT, *FLUIDS), np.zeros(ALONG.shape)) | dict(lesions)
    field = macula.field_around(fovea, GRID, np.ones(161, bool), EN_FACE)
    return *macula.describe(SCAN, field, (fovea, method), thickness, heights, distorted=distorted), field


def test_each_fluid_is_measured_in_nanolitres_within_one_and_six_millimetres():
    found, *_ = described({INTRARETINAL_FLUID: 25.0 * disc(4, 4, 1), SUBRETINAL_FLUID: 10.0 * disc(6, 4, 0.5)})
    assert found.fluid_nl == {
        "intraretinal_fluid": pytest.approx({"central_1mm": 25 * np.pi, "central_6mm": 100 * np.pi}, rel=0.02),
        "subretinal_fluid": pytest.approx({"central_1mm": 0, "central_6mm": 10 * np.pi}, rel=0.02),
        "detachment": {"central_1mm": 0, "central_6mm": 0},
    }


def test_a_circle_that_was_not_scanned_gets_no_volume():
    found, *_ = described(fovea=(192, 30))
    assert list(found.fluid_nl["detachment"]) == ["central_1mm"]
    assert found.fovea_offset_mm == pytest.approx((0, -2.5), abs=0.02)


def test_atrophy_has_an_area_a_map_and_a_distance_but_no_volume():
    height = 24.0 * disc(6, 4, 0.8)
    found, maps, field = described({ATROPHY: height})
    finding, _ = measure(ATROPHY, height, field, 1.8)
    assert (finding.count, finding.volume_mm3) == (1, None)
    assert finding.area_mm2 == pytest.approx(np.pi * 0.64, rel=0.02)
    assert np.nansum(maps.atrophy) * 0.02**2 == pytest.approx(finding.area_mm2, rel=0.02)
    assert found.atrophy_fovea_mm == pytest.approx(1.2, abs=0.03)


def test_a_bundle_that_cannot_see_atrophy_gives_no_map_of_it():
    assert described()[1].atrophy is None


@pytest.mark.parametrize(
    ("method", "distorted", "shadow_mm", "expected"),
    [
        ("learnt", True, 0, (300, 350)),
        ("centre", True, 0, (300, 350)),
        ("centre", False, 0, (None, None)),
        ("pit", False, 0.2, (300, 350)),
        ("pit", False, 0.4, (None, None)),
    ],
)
def test_thickness_at_the_fovea_is_given_to_both_layers_or_not_at_all(method, distorted, shadow_mm, expected):
    thickness = np.where(disc(4, 4, shadow_mm), np.nan, THICKNESS)
    found, *_ = described(method=method, thickness=thickness, distorted=distorted)
    assert (found.centre_point_um, found.centre_point_bm_um) == pytest.approx(expected)
    assert found.central_subfield_bm_um == (None if shadow_mm else pytest.approx(350))
