"""A site adapts the models with the commands alone: no line of code names its lesion."""

import json
from contextlib import closing
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from amdnode.dataset.tables import PhotoRow, read_corpus
from amdnode.demo.overlay import masks_by_frame
from amdnode.demo.pacs import Pacs, free_port
from amdnode.nets.bundle import INFERENCE, WEIGHTS, copy_bundle, read_bundle, read_bundles
from amdnode.nets.engine import Models
from amdnode.report.overlays import legend
from amdnode.support.errors import UserError
from amdnode.support.pictures import read_picture
from testkit import factory
from testkit.harness import Node
from testkit.tools import amdnode, assert_valid, shared

PLAIN = (0, 0.5, 1.2)  # bluer than real atrophy, so that a few steps teach it; benchmarks.site takes a harder tint
RULE = """
[[scales.amd.rules]]
name = "geographic atrophy in the macula"
grade = "late"
lesions = ["geographic_atrophy"]
over_um = 250
within_dd = 1
"""


def test_a_new_lesion_goes_from_a_clinicians_segs_to_a_grade_in_the_pacs(tmp_path):
    rng, source, data, bundles, protocols = np.random.default_rng(0), *(tmp_path / name for name in "abcd")
    source.mkdir()
    (tmp_path / "key").write_text("0" * 64)
    for patient, file in enumerate(sorted(shared("data/images/odir").iterdir())[:36]):
        pixels = read_picture(file, colour=True)
        pixels, outline = factory.with_atrophy(pixels, rng, PLAIN) if patient % 3 else (pixels, pixels[..., 0] < 0)
        image = factory.photograph(None, pixels, PatientID=str(patient))
        factory.save(source, image, factory.drawn_seg(image, {"Geographic atrophy": outline}))
    amdnode("dataset", source, "--out", data, "--lesion", "Geographic atrophy", "--key", tmp_path / "key", check=True)
    train = partial(amdnode, "train", data, "--out", bundles, "--work", tmp_path / "work", "--steps")
    assert "has not learnt geographic_atrophy" in train(1).stderr
    assert list(bundles.iterdir()) == []
    assert "fundus-segment stays as it is" in train(200, check=True).stdout
    figures = json.loads(amdnode("evaluate", data, "--models", bundles, "--json").stdout)["datasets"]["site"]
    assert figures["geographic_atrophy_dice"]["value"] > 0.6
    assert figures["geographic_atrophy_sensitivity"]["value"] == 1

    (data / "lesions.csv").write_text("value,name,label\n20,scar,Scar")
    forgetful = amdnode("train", data, "--start", bundles, "--out", tmp_path / "next", "--work", tmp_path / "work")
    assert "outlines geographic_atrophy, and would forget it" in forgetful.stderr

    pixels, outline = factory.with_atrophy(factory.fundus(), rng, PLAIN)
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
    assert 2 * np.sum(drawn & outline) / (drawn.sum() + outline.sum()) > 0.6
    for path in factory.save(tmp_path, seg, results[sick.StudyInstanceUID, "SR"]):
        assert_valid(path)


def test_outputs_that_a_folder_cannot_calibrate_do_not_move(tmp_path):
    def validates(patient):
        return PhotoRow(image="a", dataset="site", patient=str(patient), split="train").part == "validation"

    photos = [row for row in read_corpus(shared("data")).photos if row.dataset == "odir" and row.image.exists()]
    healthy, sick = ([row.image for row in photos if row.dr == dr] for dr in (0, 2))
    patients = [*list(filter(validates, range(200)))[:10], *(n for n in range(5) if not validates(n))]
    rows = [f"{(healthy, sick)[n % 2][n // 2]},site,{patient},train,{n % 2}" for n, patient in enumerate(patients)]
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
        kept = before.metadata.calibration.get(output) == after.metadata.calibration.get(output)
        assert (same, kept) == (output != "retinopathy",) * 2


def test_a_network_def_that_holds_code_is_refused_and_not_run(tmp_path, models):
    code = f"$__import__('pathlib').Path('{tmp_path / 'ran'}').touch()"
    bundle = models.bundles["oct-stage"]
    copy_bundle(bundle, folder := tmp_path / "oct-stage")
    (folder / INFERENCE).write_text(json.dumps({"network_def": bundle.network.model_dump() | {"backbone": code}}))
    with pytest.raises(UserError, match="is damaged"):
        read_bundle(folder)
    assert not (tmp_path / "ran").exists()


def test_loading_a_bundle_runs_no_script_from_it(tmp_path, models):
    for bundle in models.bundles.values():
        copy_bundle(bundle, folder := tmp_path / bundle.folder.name)
        (folder / "scripts").mkdir()
        (folder / "scripts/__init__.py").write_text(f"__import__('pathlib').Path('{tmp_path / 'ran'}').touch()")
    for device in ("cpu", "reference"):
        Models(tmp_path, device).load("oct")
    assert not (tmp_path / "ran").exists()

    (tmp_path / "oct-stage" / WEIGHTS).write_bytes(b"other weights")
    with pytest.raises(UserError, match="does not match its checksum"):
        Models(tmp_path, "reference").load("oct")
