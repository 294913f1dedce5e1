"""The main job: a real Orthanc routes real images to the node, and routes everything that it gets back, too."""

import json
from contextlib import closing

import numpy as np
import pytest
from pydicom import dcmread

from amdnode.dataset import references
from amdnode.dataset.tables import read_corpus
from amdnode.demo.overlay import masks_by_frame
from amdnode.demo.pacs import free_port
from amdnode.fundus.analysis import analyse_photograph
from amdnode.fundus.detection import detect
from amdnode.support.pictures import read_picture
from testkit import factory
from testkit.harness import Node
from testkit.peers import Orthanc
from testkit.tools import assert_valid, program, shared, wait_for

BONN_SPACING_MM = (0.0894, 0.003872, 0.011182)


@pytest.fixture
def peers(tmp_path):
    program("Orthanc")
    port = free_port()
    with (
        closing(Node(tmp_path, port, quiet_seconds=5)) as node,
        closing(Orthanc(tmp_path, port, node.port, routes=True)) as orthanc,
    ):
        yield node, orthanc


def test_orthanc_routes_a_real_study_and_gets_seg_and_sr_back_with_no_loop(peers, tmp_path, models):
    node, orthanc = peers
    corpus, study = read_corpus(shared("data")), factory.study()
    at_hand = [row for row in corpus.photos if row.image.exists()]
    amd = next(row for row in at_hand if row.dataset == "odir-outlined" and row.eye == "R")
    diabetic = next(row for row in at_hand if row.dataset == "idrid-grades" and row.eye == "L" and row.dr >= 3)
    photographs = [
        factory.as_jpeg(factory.photograph(row.eye, read_picture(row.image, colour=True), **study))
        for row in (amd, diabetic)
    ]
    bonn = [row for row in corpus.scans if row.volume == "bonn" and row.image.exists()]
    assert len(bonn) == 49
    volume = factory.scan(np.stack([read_picture(row.image, colour=False) for row in bonn]), BONN_SPACING_MM, **study)
    paths = factory.save(tmp_path, *photographs, volume)
    sources = {json.loads(orthanc.call("instances", path.read_bytes()))["ID"] for path in paths}

    wait_for(lambda: len(node.events("own result dropped")) == 5, 300)
    (study_id,) = orthanc.list("studies")
    orthanc.call("modalities/amdnode/store", study_id.encode())
    status = node.settle()
    assert [event["outcome"] for event in node.events("analysed")][-1] == "nothing new"
    assert (len(status["results"]), status["destinations"][0]["sent"], len(orthanc.list("instances"))) == (1, 5, 8)

    results = {}
    for instance in set(orthanc.list("instances")) - sources:
        path = tmp_path / instance
        path.write_bytes(orthanc.call(f"instances/{instance}/file"))
        assert_valid(path)
        result = dcmread(path)
        results[
            result.SourceImageSequence[0].ReferencedSOPInstanceUID if result.Modality == "SEG" else result.Modality
        ] = result
    groups = factory.content(results["SR"])
    assert groups["Right eye: AMD stage (Beckman)"]["Chance of any of this disease"][0] > 90
    assert "No referral" not in groups["Right eye"]["Referral"] + groups["Left eye"]["Referral"]

    for photograph, path in zip(photographs, paths, strict=False):
        detection = detect(factory.ingest([path])[0][0].image, models)
        expected = analyse_photograph(detection, set(), models, 1800).outlines[0]
        (masks,) = masks_by_frame(results[photograph.SOPInstanceUID]).values()
        assert np.array_equal(masks.pop(max(masks)), detection.landmarks.disc_mask(expected.shape) & (expected == 0))
        assert np.array_equal(sum(number * mask for number, mask in masks.items()), expected)

    drawn = np.zeros(volume.pixel_array.shape, bool)
    for (_, frame), masks in masks_by_frame(results[volume.SOPInstanceUID]).items():
        drawn[frame - 1] = masks.get(1, False)
    rpe, bm = (np.array([references.layer(row, name) for row in bonn]) for name in ("rpe", "bm"))
    expert = references.drusen_from_layers(rpe, bm, volume.Rows)
    assert 2 * (drawn & expert).sum() / (drawn.sum() + expert.sum()) > 0.5
    assert drawn.sum() == pytest.approx(expert.sum(), rel=0.2)
