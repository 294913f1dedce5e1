"""The main job: a real Orthanc routes eye images to the node, by the shipped script."""

import json
from contextlib import closing

import numpy as np
import pytest
from pydicom import dcmread, uid

from amdnode.dataset import references
from amdnode.dataset.tables import read_corpus
from amdnode.demo.overlay import masks_by_frame
from amdnode.demo.pacs import Pacs, free_port
from amdnode.fundus.analysis import analyse_photograph
from amdnode.fundus.detection import detect
from amdnode.support.pictures import read_picture
from testkit import factory
from testkit.harness import Node
from testkit.peers import Orthanc, http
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

    wait_for(lambda: len(orthanc.list("instances")) == 8, 300)
    (study_id,) = orthanc.list("studies")
    orthanc.call("modalities/amdnode/store", study_id.encode())
    status = node.settle()
    assert len(node.events("own result dropped")) == 5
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
    assert 2 * (drawn & expert).sum() / (drawn.sum() + expert.sum()) > 0.55
    assert drawn.sum() == pytest.approx(expert.sum(), rel=0.1)


class Choosy(Pacs):
    """Stands in for the node, and never takes one patient's images."""

    def on_store(self, event):
        return 0xC000 if event.dataset.PatientID == "refused" else super().on_store(event)


def test_the_route_sends_eye_images_only_and_keeps_trying_across_a_restart_of_orthanc(tmp_path):
    def image(**attributes):
        return factory.photograph(pixels=factory.fundus()[:32, :32].copy(), **attributes)

    general = {"SOPClassUID": uid.VLPhotographicImageStorage, "Modality": "XC"}
    eyes = [image(), image(Modality="OPT"), image(**general, SeriesDescription="Fundus, right"), image()]
    others = [image(PatientID="refused"), image(Modality="CT"), image(**general, SeriesDescription="Doctor's photo")]
    port, settings = free_port(), {"routes": True, "DicomAssociationCloseDelay": 1, "SaveJobs": False}
    with closing(Orthanc(tmp_path, node_port=port, **settings)) as orthanc:
        orthanc.add(*others, *eyes[:3])
        deleted = orthanc.add(image())[0]["ID"]
        wait_for(lambda: deleted in (tmp_path / "orthanc/amdnode-route.queue").read_text(), 20)
        http.delete(f"{orthanc.url}/instances/{deleted}")
    with closing(Orthanc(tmp_path, node_port=port, **settings)) as orthanc:
        wait_for(lambda: sum(job["State"] == "Failure" for job in orthanc.list("jobs?expand")) > 1, 20)
        with closing(Choosy(port, [uid.OphthalmicPhotography8BitImageStorage, general["SOPClassUID"]])) as node:
            wait_for(lambda: len({one.SOPInstanceUID for one in node.received}) == 3, 20)
            orthanc.add(eyes[3])
            wait_for(lambda: eyes[3].SOPInstanceUID in {one.SOPInstanceUID for one in node.received}, 20)
    assert {one.SOPInstanceUID for one in node.received} == {one.SOPInstanceUID for one in eyes}
