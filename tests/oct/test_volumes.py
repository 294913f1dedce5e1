"""Phantoms of known geometry, through the shipped models."""

from dataclasses import replace

import numpy as np
import pytest
from skimage import data

from amdnode.demo import phantom
from amdnode.domain.arrays import resize
from amdnode.domain.evidence import Quality
from amdnode.domain.images import OctScan, Raster, Refusal
from amdnode.domain.lesions import DETACHMENT, DRUSEN, SUBRETINAL_FLUID
from amdnode.domain.referral import Referral
from amdnode.grading.eyes import grade_eyes
from amdnode.grading.files import shipped_protocol
from amdnode.oct.analysis import analyse_scan
from amdnode.oct.standardise import standardise
from amdnode.training.oct.faults import FAULTS, spoil
from testkit import factory

SPACING = phantom.SPACING_MM[1:]
WET = {"drusen": [(0.5, 0, 0.9, 60)], "pools": [(-1, 0, 1, 40)]}


def raster(frames, step=0.25):
    return OctScan(list(frames), "R", SPACING, Raster(tuple(step * np.arange(len(frames))), ((1, 0), (0, -1))))


@pytest.fixture
def read(models):
    def call(scan):
        analysis = analyse_scan(scan, models, 1800)
        (eye,) = grade_eyes([analysis.reading], [], shipped_protocol(), 70)
        return analysis, eye, (grade := eye.verdicts["amd"].grade) and grade.grade

    return call


@pytest.fixture(scope="module")
def healthy():
    return phantom.synthetic_volume(17, [])


def test_thickness_and_drusen_are_measured(read):
    analysis, _, grade = read(raster(phantom.synthetic_volume(49, between_mm=0.125), 0.125))
    (finding,), macula = analysis.reading.findings, analysis.reading.macula
    assert (grade, finding.lesion, finding.count) == ("intermediate", DRUSEN, 4)
    assert macula.fovea == pytest.approx((256, 24), abs=2)
    assert finding.volume_mm3 == pytest.approx(phantom.dome_volume_mm3(phantom.DRUSEN), rel=0.08)
    assert finding.zones[1].volume_mm3 == pytest.approx(finding.volume_mm3)
    assert finding.zones[0].volume_mm3 < 0.95 * finding.volume_mm3
    assert finding.largest.height_um == pytest.approx(20 * 3.9, rel=0.1)
    radii = np.sqrt(np.linspace(0, 0.25, 99))
    assert macula.sectors["centre"].thickness_um == pytest.approx(phantom.thickness_um(radii).mean(), rel=0.05)
    assert macula.sectors["outer_nasal"].thickness_um == pytest.approx(phantom.thickness_um(np.array(2.0)), rel=0.02)
    for along, across, *_ in phantom.DRUSEN:
        assert analysis.outlines[24 + round(across / 0.125), 265:295, 256 + round(along / SPACING[1])].any()


def test_a_detachment_with_fluid_is_urgent_and_both_are_measured(read):
    analysis, eye, grade = read(raster(phantom.synthetic_volume(17, **WET)))
    volumes = {finding.lesion: finding.volume_mm3 for finding in analysis.reading.findings}
    assert (grade, eye.referral) == ("late", Referral.URGENT)
    assert volumes[DETACHMENT] == pytest.approx(phantom.dome_volume_mm3(WET["drusen"]), rel=0.04)
    assert volumes[SUBRETINAL_FLUID] == pytest.approx(phantom.dome_volume_mm3(WET["pools"]), rel=0.04)


def test_fluid_with_no_sign_of_amd_is_referred_as_fluid(read):
    _, eye, grade = read(raster(phantom.synthetic_volume(5, [], [(0, 0, 1, 30)])))
    assert (eye.neovascular, eye.verdicts["oedema"].grade.grade) == (False, "present")
    assert grade != "late"
    assert eye.referral > Referral.NONE


@pytest.mark.parametrize(("width_um", "stage"), [(90, "early"), (200, "intermediate"), (400, "intermediate")])
def test_the_stage_follows_the_width_of_the_largest_druse(read, width_um, stage):
    drusen = [(x, 0, width_um / 2000, 9) for x in (-1.4, -0.8, 0.7, 1.3)]
    assert read(OctScan(list(phantom.synthetic_volume(1, drusen)), "R", SPACING))[2] == stage


def test_a_healthy_volume_is_not_referred_and_one_noisy_bscan_does_not_make_it_late(read, healthy):
    analysis, eye, grade = read(raster(healthy))
    assert (grade, eye.referral, analysis.reading.findings) == ("none", Referral.NONE, ())
    frames = [*healthy[:3], phantom.synthetic_volume(1, **WET)[0], *healthy[4:]]
    _, eye, grade = read(raster(frames))
    assert (grade != "late", eye.neovascular, eye.referral) == (True, False, Referral.REVIEW)


def test_one_small_druse_in_one_bscan_is_not_averaged_away(read):
    analysis, eye, _ = read(raster(phantom.synthetic_volume(17, [(0.8, 0.5, 0.11, 11)])))
    assert eye.referral > Referral.NONE
    assert np.flatnonzero(analysis.outlines.any(axis=(1, 2))).tolist() == [10]


def test_a_volume_that_misses_the_fovea_rules_nothing_out(read, healthy):
    _, eye, grade = read(raster(healthy[:7]))
    assert (grade, eye.referral) == (None, Referral.REVIEW)
    assert "no foveal pit" in eye.verdicts["amd"].abstain[0]


@pytest.mark.parametrize("shape", [(1024, 512), (885, 512), (496, 1024), "deeper", "reversed"])
def test_a_scan_keeps_its_grade_and_volume_in_other_makers_forms(read, shape):
    scan = raster(factory.drusen_volume())
    if shape == "reversed":
        other = replace(scan, frames=scan.frames[::-1])
    elif shape == "deeper":
        other = replace(
            scan, frames=[np.pad(frame, ((200, 300), (0, 0)), "median", stat_length=9) for frame in scan.frames]
        )
    else:
        spacing = SPACING[0] * 496 / shape[0], SPACING[1] * 512 / shape[1]
        other = replace(scan, frames=[resize(frame, *shape) for frame in scan.frames], spacing_mm=spacing)
    (first, _, grade), (second, _, same) = read(scan), read(other)
    assert grade == same == "intermediate"
    assert second.reading.findings[0].volume_mm3 == pytest.approx(first.reading.findings[0].volume_mm3, rel=0.1)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_bscan_is_left_out_and_counted(read, fault):
    frames = factory.drusen_volume()
    bad = resize(spoil(standardise(frames[0]), fault, np.random.default_rng(0)), 496, 512)
    analysis, _, grade = read(raster([*frames, bad]))
    assert (grade, analysis.reading.quality, analysis.reading.bscans) == (
        "intermediate",
        Quality.BELOW_STANDARD,
        (6, 1),
    )
    assert not analysis.outlines[5].any()


def test_too_many_bad_bscans_and_the_eye_is_abstained_on(read):
    _, eye, grade = read(OctScan(list(factory.drusen_volume()), undecodable=2))
    assert (grade, eye.referral) == (None, Referral.REVIEW)
    assert "2 of 7" in eye.verdicts["amd"].abstain[0]


def test_a_line_scan_says_so_and_gets_no_volume(read):
    reading = read(OctScan([factory.drusen_volume()[2]], "R", SPACING))[0].reading
    assert "this line only" in reading.notes[0]
    assert reading.findings[0].area_mm2 > 0
    assert (reading.findings[0].volume_mm3, reading.macula.sectors) == (None, {})


@pytest.mark.parametrize("picture", [data.page(), data.camera(), factory.fundus()[..., 1].copy()])
def test_pictures_of_other_things_are_declined_from_their_pixels(read, picture):
    with pytest.raises(Refusal, match="no retinal B-scan"):
        read(OctScan([picture]))
