"""A site adapts the models with the commands alone: no line of code names its lesion."""

import json
from contextlib import closing

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from amdnode.demo.overlay import masks_by_frame
from amdnode.demo.pacs import Pacs, free_port
from amdnode.errors import UserError
from amdnode.nets.bundle import WEIGHTS, copy_bundle, read_bundles
from amdnode.nets.engine import Models
from amdnode.pictures import read_picture
from amdnode.report.overlays import legend
from amdnode.training.tables import PhotoRow
from tests import factory
from tests.node.harness import Node
from tests.tools import amdnode, assert_valid, shared

RULE = """
[[scales.amd.rules]]
name = "geographic atrophy in the macula"
grade = "late"
lesions = ["geographic_atrophy"]
over_um = 250
within_dd = 1
"""


def with_atrophy(pixels, rng):
    """A sharp-edged patch near the middle, and its outline. It is bluer than any real one, so a few steps teach it."""
    side = len(pixels)
    centre, axes = (side * rng.uniform(*span, 2) for span in ((0.44, 0.56), (0.035, 0.06)))
    patch = cv2.ellipse(np.zeros(pixels.shape[:2], np.float32), (centre, 2 * axes, rng.uniform(0, 180)), 1, -1)
    share = cv2.GaussianBlur(patch, (0, 0), 1)[..., None]
    return np.clip(pixels * (1 + share * (-0.1, 0.3, 0.5)) + share * (0, 10, 60), 0, 255).astype(np.uint8), patch > 0


def test_a_new_lesion_goes_from_a_clinicians_segs_to_a_grade_in_the_pacs(tmp_path):
    rng, source, data, bundles, protocols = np.random.default_rng(0), *(tmp_path / name for name in "abcd")
    source.mkdir()
    (tmp_path / "key").write_text("0" * 64)
    for patient, file in enumerate(sorted(shared("data/images/odir").iterdir())[:20]):
        pixels, outline = with_atrophy(read_picture(file, colour=True), rng)
        image = factory.photograph(None, pixels, PatientID=str(patient))
        factory.save(source, image, factory.drawn_seg(image, {"Geographic atrophy": outline}))
    amdnode("dataset", source, "--out", data, "--lesion", "Geographic atrophy", "--key", tmp_path / "key", check=True)
    trained = amdnode("train", data, "--out", bundles, "--steps", 90, "--work", tmp_path / "work", check=True)
    assert "oct-stage stays as it is" in trained.stdout
    figures = json.loads(amdnode("evaluate", data, "--models", bundles, "--json").stdout)["datasets"]["site"]
    assert figures["geographic_atrophy_dice"]["value"] > 0.5

    pixels, outline = with_atrophy(factory.fundus(), rng)
    sick, healthy = factory.photograph("L", pixels), factory.photograph("L", PatientID="other")
    unruled = amdnode(
        "analyze", *factory.save(tmp_path, sick), "--models", bundles, "--out", tmp_path / "out", "--json"
    )
    assert "Geographic atrophy is outlined, and no protocol rule grades it" in unruled.stdout

    amdnode("protocols", protocols, check=True)
    (protocols / "beckman.toml").write_text((protocols / "beckman.toml").read_text() + RULE)
    assert "geographic_atrophy" in amdnode("protocols", protocols).stderr  # the shipped models cannot see it
    analysis = {"models_dir": str(bundles), "protocols_dir": str(protocols)}
    with closing(Pacs(free_port())) as pacs, closing(Node(tmp_path, pacs.port, analysis=analysis)) as node:
        node.send(sick, healthy)
        node.settle()
    results = {(one.StudyInstanceUID, one.Modality): one for one in pacs.received}
    assert "geographic atrophy in the macula" in str(factory.content(results[sick.StudyInstanceUID, "SR"]))
    assert "referral none" in results[healthy.StudyInstanceUID, "SR"].SeriesDescription
    seg = results[sick.StudyInstanceUID, "SEG"]
    (planes,) = masks_by_frame(seg).values()
    (drawn,) = (mask for number, mask in planes.items() if legend(seg)[number][0] == "Geographic atrophy")
    assert 2 * np.sum(drawn & outline) / (drawn.sum() + outline.sum()) > 0.5
    for path in factory.save(tmp_path, seg, results[sick.StudyInstanceUID, "SR"]):
        assert_valid(path)


def test_outputs_that_a_folder_cannot_calibrate_do_not_move(tmp_path):
    def validates(patient):
        return PhotoRow(image="a", dataset="site", patient=str(patient), split="train").part == "validation"

    files = sorted(shared("data/images/odir").iterdir())
    patients = [*list(filter(validates, range(200)))[:10], *(n for n in range(5) if not validates(n))]
    rows = [
        f"{file},site,{patient},train,{n % 2}" for n, (file, patient) in enumerate(zip(files, patients, strict=False))
    ]
    (tmp_path / "photos.csv").write_text("\n".join(["image,dataset,patient,split,dr", *rows]))
    result = amdnode(
        "train", tmp_path, "--out", tmp_path / "out", "--steps", 3, "--work", tmp_path / "work", check=True
    )
    assert "Only retinopathy had enough" in result.stdout

    before, after = (read_bundles(folder)["fundus-stage"] for folder in (None, tmp_path / "out"))
    old, new = (load_file(bundle.folder / WEIGHTS) for bundle in (before, after))
    assert {name for name in old if not torch.equal(old[name], new[name])} <= {"net._fc.weight", "net._fc.bias"}
    for index, output in enumerate(before.metadata.outputs):
        same = torch.equal(old["net._fc.weight"][index], new["net._fc.weight"][index])
        kept = before.metadata.calibration[output] == after.metadata.calibration[output]
        assert (same, kept) == (output != "retinopathy",) * 2


@pytest.mark.parametrize("name", ["configs/inference.json", "scripts/__init__.py"])
def test_loading_a_bundle_runs_no_code_from_it(tmp_path, models, name):
    code = f"__import__('pathlib').Path('{tmp_path / 'ran'}').touch()"
    for bundle in models.bundles.values():
        copy_bundle(bundle, folder := tmp_path / bundle.folder.name)
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(code if name.endswith("py") else json.dumps({"network": f"${code}"}))
    for device in ("cpu", "reference"):
        Models(tmp_path, device).load("oct")
    assert not (tmp_path / "ran").exists()

    (tmp_path / "oct-stage" / WEIGHTS).write_bytes(b"other weights")
    with pytest.raises(UserError, match="does not match its checksum"):
        Models(tmp_path, "reference").load("oct")
