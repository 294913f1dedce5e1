"""No real angiogram is at hand: these are real photographs, moved by a known transform and given another contrast."""

import json

import cv2
import numpy as np
import pytest

from amdnode.dataset.registration import fit_points, fit_vessels
from amdnode.demo import dicom
from amdnode.support.errors import UserError
from amdnode.support.pictures import read_mask, read_picture, write_png
from testkit import factory
from testkit.tools import amdnode, shared


def real(dataset, number):
    return read_picture(sorted(shared(f"data/images/{dataset}").iterdir())[number], colour=True)


@pytest.mark.parametrize(("dataset", "seed"), [("odir", 0), ("odir", 5), ("odir-outlined", 2), ("idrid-grades", 3)])
def test_the_vessels_give_back_a_known_transform(dataset, seed):
    photograph = real(dataset, seed)
    angiogram, truth = factory.angiogram(photograph, np.random.default_rng(seed))
    assert factory.misfit(fit_vessels(photograph, angiogram).matrix, truth, photograph) < 0.004


@pytest.mark.parametrize("wrong", ["another eye", "mirrored", "blank"])
def test_a_poor_fit_is_refused(wrong):
    photograph = real("odir", 0)
    other = {"another eye": real("odir", 8), "mirrored": photograph[:, ::-1], "blank": photograph * 0}[wrong]
    with pytest.raises(UserError, match="The fit is poor"):
        fit_vessels(photograph, factory.angiogram(other, np.random.default_rng(0))[0])


def test_points_give_the_transform_unless_one_is_wrong_or_they_prove_nothing():
    photograph, truth = factory.fundus(), cv2.getRotationMatrix2D((300, 300), 100, 1.7)
    ours = np.array([[200.0, 200], [500, 220], [480, 510], [190, 470], [350, 300]])
    theirs = cv2.transform(ours[None], truth)[0] + np.random.default_rng(0).normal(0, 1, ours.shape)
    assert factory.misfit(fit_points(photograph, ours, theirs).matrix, truth, photograph) < 0.003
    for pairs, message in [
        ((ours, theirs + np.eye(5)[3, :, None] * 40), "Pair 4 is the worst"),
        ((ours[:2], theirs[:2]), "at least 3"),
        ((ours / 20, theirs / 20), "too close together"),
    ]:
        with pytest.raises(UserError, match=message):
            fit_points(photograph, *pairs)


def test_the_command_carries_a_seg_over_and_a_refusal_leaves_no_mask(tmp_path):
    photograph = factory.fundus()
    angiogram, truth = factory.angiogram(photograph, np.random.default_rng(1))
    lesion = cv2.ellipse(np.zeros(photograph.shape[:2], np.uint8), (380, 330), (60, 25), 30, 0, 360, 255, -1)
    frame = dicom.oct_scan(angiogram[None], **factory.study(Modality="OP"))
    drawn = factory.drawn_seg(frame, {"Leak": cv2.warpAffine(lesion, truth, angiogram.shape[::-1]) > 127})
    files, out = factory.save(tmp_path, factory.photograph(), frame, drawn), tmp_path / "out"
    assert json.loads(amdnode("register", *files, "--out", out, "--json", check=True).stdout)["matches"] > 20
    assert np.sum(read_mask(out / "mask.png") != (lesion > 0)) < 0.05 * np.count_nonzero(lesion)
    assert read_picture(out / "check.png", colour=True).shape == (640, 1280, 3)

    write_png(tmp_path / "outline.png", cv2.warpAffine(lesion, truth, angiogram.shape[::-1]))
    (tmp_path / "points.csv").write_text("Photo X;Photo Y;Angio X;Angio Y\n0;0;0;0\n600;0;300,5;0\n0;600;0;700")
    refused = amdnode(
        "register", *files[:2], tmp_path / "outline.png", "--out", out, "--points", tmp_path / "points.csv"
    )
    assert (refused.returncode, list(out.iterdir())) == (1, [])
    assert "The fit is poor" in refused.stderr
