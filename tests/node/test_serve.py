"""`amdnode serve` as a PACS meets it."""

import copy
import hashlib
import re
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Event

import numpy as np
import psutil
import pytest
from pydicom import uid
from pynetdicom import evt
from pynetdicom.dsutils import split_dataset
from pynetdicom.presentation import build_context

from amdnode.config.destinations import Destination
from amdnode.demo.pacs import Pacs, free_port, send
from amdnode.domain.arrays import resize
from amdnode.ingest.triage import GRADED_CLASSES, OTHER_EYE_CLASSES
from amdnode.node.network import Unreachable, associate
from amdnode.node.receiving.listener import TRANSFER_SYNTAXES
from testkit import factory
from testkit.factory import content
from testkit.harness import Node, workers
from testkit.peers import http
from testkit.tools import ROOT, amdnode, assert_valid, program, run, wait_for

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # some headers here are malformed on purpose


@pytest.fixture(scope="module")
def pacs():
    with closing(Pacs(free_port())) as pacs:
        yield pacs


@pytest.fixture(scope="module")
def node(tmp_path_factory, pacs):
    with closing(Node(tmp_path_factory.mktemp("node"), pacs.port, quiet_seconds=2)) as node:
        yield node


@pytest.fixture
def idle_node(tmp_path):
    """It only receives: no study goes quiet."""
    with closing(Node(tmp_path, free_port(), quiet_seconds=3600)) as node:
        yield node


@pytest.fixture
def study():
    return factory.study()


@pytest.fixture
def reports(node, pacs, study):
    def settled():
        node.settle()
        return [r for r in pacs.received if (r.Modality, r.StudyInstanceUID) == ("SR", study["StudyInstanceUID"])]

    return settled


def connect(node, *contexts):
    return associate("PACS", Destination(ae_title="AMDNODE", host="127.0.0.1", port=node.port), list(contexts))


def send_slowly(node, image, between_pdus):
    association = connect(node, build_context(image.SOPClassUID, uid.ExplicitVRLittleEndian))
    association.bind(evt.EVT_PDU_SENT, between_pdus)
    status = association.send_c_store(image)
    association.unbind(evt.EVT_PDU_SENT, between_pdus)
    association.release()
    return status.get("Status")


def test_dcmtk_can_echo_and_store(node, study, reports, tmp_path):
    factory.save(tmp_path, factory.as_jpeg(factory.photograph(**study)))
    peer = ["-aet", "PACS", "-aec", "AMDNODE", "127.0.0.1", node.port]
    assert run(program("echoscu"), *peer).returncode == 0
    assert run(program("storescu"), "-xy", "-R", "+sd", "+r", *peer, tmp_path).returncode == 0
    assert content(*reports())["Left eye"]["Referral"] == ["No referral"]


def test_a_study_of_many_photographs_is_reported_whole_by_a_process_that_then_ends(node, study, reports):
    before, small = workers(node.process.pid), resize(factory.fundus(), 320, 320)
    photographs = [factory.photograph(pixels=np.roll(small, shift), **study) for shift in range(0, 108, 3)]
    node.send(*photographs)
    wait_for(lambda: len(workers(node.process.pid)) > len(before))
    assert f"Left eye: image {len(photographs)}, photograph" in content(reports()[-1])
    assert workers(node.process.pid) == before


@pytest.mark.parametrize(
    ("calling", "called"), [("STRANGER", "AMDNODE"), ("ELSEWHERE", "AMDNODE"), ("pacs", "AMDNODE"), ("PACS", "OTHER")]
)
def test_only_configured_senders_are_admitted(node, calling, called):
    with pytest.raises(Unreachable, match="rejected"):
        send([factory.photograph()], node.port, called, calling)
    wait_for(lambda: (calling, "127.0.0.1") in [(row["ae_title"], row["host"]) for row in node.status()["rejections"]])


def test_every_class_is_accepted_in_every_transfer_syntax(node):
    for name in (*GRADED_CLASSES, *OTHER_EYE_CLASSES, uid.EncapsulatedPDFStorage, uid.RawDataStorage):
        association = connect(node, *(build_context(name, syntax) for syntax in TRANSFER_SYNTAXES))
        accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
        association.release()
        assert accepted[:-1] == list(TRANSFER_SYNTAXES)


def test_a_sender_is_not_made_to_compress_or_decompress(node):
    for offer in ([uid.ExplicitVRLittleEndian, uid.JPEGBaseline8Bit], [uid.JPEG2000, uid.ImplicitVRLittleEndian]):
        association = connect(node, build_context(GRADED_CLASSES[0], offer))
        association.release()
        assert association.accepted_contexts[0].transfer_syntax == offer[:1]


def test_each_presentation_context_gets_its_own_first_choice(node):
    offers = [[uid.ImplicitVRLittleEndian], [uid.JPEGBaseline8Bit, uid.ImplicitVRLittleEndian]]
    association = connect(node, *(build_context(GRADED_CLASSES[0], offer) for offer in offers))
    association.release()
    assert [one.transfer_syntax for one in association.accepted_contexts[:2]] == [offer[:1] for offer in offers]


def test_a_photograph_then_a_volume_slower_than_the_quiet_time_give_one_result(node, study, reports):
    volume = factory.scan(**study)
    node.send(factory.photograph("L", **study))
    assert send_slowly(node, volume, lambda _: time.sleep(1)) == 0
    (report,) = reports()
    assert {"Left eye", "Right eye"} <= content(report).keys()


def test_the_second_eye_after_a_pause_gives_a_second_revision_with_both(node, pacs, study, reports, tmp_path):
    node.send(factory.photograph("L", **study))
    (first,) = reports()
    node.send(factory.scan(**study))
    _, second = reports()
    assert {"Left eye", "Right eye"} <= content(second).keys()
    replaced = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
    assert replaced.ReferencedSOPInstanceUID == first.SOPInstanceUID
    assert [(r.Modality, r.SeriesDescription[-10:]) for r in pacs.received[-3:]] == [
        (modality, "revision 2") for modality in ("SEG", "SR", "DOC")
    ]
    assert_valid(*factory.save(tmp_path, second))


def test_resends_and_objects_that_are_no_eye_images_yield_nothing_new(node, study, reports):
    image = factory.photograph(**study)
    node.send(image)
    assert len(reports()) == 1
    transcoded = copy.deepcopy(image)
    transcoded.compress(uid.JPEGLSLossless, generate_instance_uid=False)
    transcoded.InstitutionName = "Added by the PACS"
    node.send(image, transcoded, factory.photograph(**study, SOPClassUID=uid.EncapsulatedPDFStorage))
    assert len(reports()) == 1


def test_each_correction_yields_a_revision(node, study, reports):
    image = factory.photograph(**study)
    corrections = [{}, {"PatientID": "right"}, {"ImageLaterality": "R"}, {"PixelData": factory.fundus("R").tobytes()}]
    for correction in corrections:
        image.update(correction)
        node.send(image)
        latest = reports()
    assert [report.PatientID for report in latest] == [study["PatientID"], "right", "right", "right"]
    referrals = [content(report)["Study"]["Referral"][0] for report in latest]
    assert referrals == ["No referral", "No referral", "Review by a person", "No referral"]


def test_own_results_routed_back_are_acknowledged_and_dropped(node, pacs, study, reports):
    node.send(factory.scan(**study))
    reports()
    stored = set((node.data_dir / "spool").iterdir())
    node.send(*pacs.received[-3:])
    assert node.status()["waiting"] == 0
    assert set((node.data_dir / "spool").iterdir()) == stored


def test_a_study_with_no_eye_image_gets_no_result_but_it_is_counted(node, study, reports):
    studies = node.status()["studies"]
    node.send(factory.photograph(**study, SOPClassUID=uid.CTImageStorage, Modality="CT"))
    assert reports() == []
    assert "CT Image object" in node.status()["rejections"][0]["reason"]
    assert node.status()["studies"] == studies
    kept = b"".join(path.read_bytes() for path in node.data_dir.rglob("*") if path.is_file())
    assert study["StudyInstanceUID"].encode() not in kept


@pytest.mark.parametrize("attributes", [{"StudyInstanceUID": None}, {"SeriesInstanceUID": ["1.2", "3.4"]}])
def test_an_object_that_cannot_be_filed_is_not_acknowledged(node, attributes):
    assert send([factory.photograph(**attributes)], node.port) == [0xC000]


def test_a_write_that_fails_halfway_is_not_acknowledged_and_the_node_goes_on(idle_node):
    unlimited = resource.prlimit(idle_node.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(idle_node.process.pid, resource.RLIMIT_FSIZE, (600_000, unlimited[1]))
    assert send([factory.photograph()], idle_node.port) != [0]
    resource.prlimit(idle_node.process.pid, resource.RLIMIT_FSIZE, unlimited)
    wait_for(lambda: not any((idle_node.data_dir / "incoming").iterdir()))
    idle_node.send(factory.photograph())
    assert idle_node.status()["studies"] == 1


def test_an_object_that_cannot_be_stored_is_not_acknowledged(idle_node):
    (idle_node.data_dir / "spool").rmdir()
    assert send([factory.photograph()], idle_node.port) == [0xA700]
    assert idle_node.status()["studies"] == 0


def test_on_a_low_disk_objects_are_refused_with_the_proper_status_and_health_fails(tmp_path):
    with closing(Node(tmp_path, free_port(), min_free_gb=1e6)) as node:
        assert send([factory.photograph()], node.port) == [0xA700]
        health = http.get(f"{node.url}/healthz")
        assert (health.status_code, health.json()["problems"][0]) == (503, "the disk is nearly full")
        assert node.status()["studies"] == 0


def test_uids_that_hold_paths_write_nothing_outside_the_data_folder(node, pacs):
    image = factory.scan(
        factory.drusen_volume()[2:3], StudyInstanceUID="../../out", SeriesInstanceUID="/tmp/x", SOPInstanceUID="../y"
    )
    before = set(node.data_dir.parent.iterdir())
    node.send(image)
    node.settle()
    assert set(node.data_dir.parent.iterdir()) == before
    assert {path.parent.name for path in node.data_dir.rglob("*.dcm")} <= {"spool", "results"}
    assert "SR" in [result.Modality for result in pacs.received if result.StudyInstanceUID == "../../out"]


def test_an_aborted_transfer_leaves_nothing_behind_and_holds_up_nothing(node, study, reports):
    def cut(event):
        if wait_for(lambda: any((node.data_dir / "incoming").iterdir())):
            event.assoc.dul.socket.close()

    node.send(factory.photograph(**study))
    assert send_slowly(node, factory.scan(**study), cut) is None
    assert "Right eye" not in content(*reports())
    wait_for(lambda: not any((node.data_dir / "incoming").iterdir()))


def test_logs_and_status_hold_no_patient_data_and_files_are_private(node, study, reports):
    odd = factory.photograph(**study | {"PatientBirthDate": "1947-06-23", "PatientID": study["PatientID"] * 9})
    node.send(factory.photograph(**study, PixelData=b"\0\0"), odd)
    assert len(reports()) == 1
    shown = node.log.read_text() + amdnode("status", "--config", node.config_file).stdout
    shown += http.get(f"{node.url}/metrics").text + node.command("audit").stdout
    assert study["StudyInstanceUID"] in shown
    assert not re.search(r"Zyxwv|Qponm|ID-908|\b1947-?06-?23|ACC-", shown)
    assert all(path.stat().st_mode & 0o077 == 0 for path in [node.data_dir, *node.data_dir.rglob("*")])


def test_the_example_alerts_and_the_manual_name_the_metrics_that_are_served(node):
    served = set(re.findall(r"# TYPE amdnode_(\w+)", http.get(f"{node.url}/metrics").text))
    assert set(re.findall(r"amdnode_(\w+)", (ROOT / "deploy/alerts.yml").read_text())) <= served
    assert served <= set(re.findall(r"`(\w+)`", (ROOT / "docs/operations.md").read_text()))


def test_a_second_node_on_the_same_data_refuses_to_start(node):
    second = amdnode("serve", "--config", node.config_file, timeout=60)
    assert second.returncode == 1
    assert "Another amdnode" in second.stderr


def test_check_passes_beside_a_running_node(node):
    result = amdnode("check", "--config", node.config_file)
    assert result.returncode == 0, result.stdout


def test_senders_with_one_association_a_file_are_all_served_while_another_stalls(idle_node):
    def one_at_a_time(title):
        small = factory.fundus()[:64, :64].copy()
        return [send([factory.photograph(pixels=small)], idle_node.port, calling=title)[0] for _ in range(25)]

    resume = Event()
    with ThreadPoolExecutor(3) as pool:
        stalled = pool.submit(send_slowly, idle_node, factory.scan(), lambda _: resume.wait(50))
        assert list(pool.map(one_at_a_time, ["PACS", "CAMERA"])) == [[0] * 25] * 2
        assert not stalled.done()
        resume.set()
        assert stalled.result() == 0
    assert idle_node.status()["studies"] == 51


def test_a_500_mb_volume_is_stored_byte_for_byte_in_bounded_memory(idle_node, tmp_path):
    def peak_mb():
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{idle_node.process.pid}/status").read_text())[1]) / 1000

    def digest(path):
        with path.open("rb") as file:
            file.seek(split_dataset(path)[1])
            return hashlib.file_digest(file, "sha256").hexdigest()

    storescu = program("storescu")
    frames = np.frombuffer(np.random.default_rng(0).bytes(480 << 20), np.uint8).reshape(480, 1024, 1024)
    (path,) = factory.save(tmp_path, factory.scan(frames, None))
    before = peak_mb()
    assert run(storescu, "-R", "-aet", "PACS", "-aec", "AMDNODE", "127.0.0.1", idle_node.port, path).returncode == 0
    (stored,) = (idle_node.data_dir / "spool").iterdir()
    assert digest(stored) == digest(path)
    assert peak_mb() - before < 50
    for large in (path, stored):
        large.unlink()
    for pid in workers(idle_node.process.pid):  # or the node would wait a minute for its analysis of the noise
        psutil.Process(pid).kill()


def test_nothing_acknowledged_is_lost_to_kill_9_or_an_outage_across_restarts(tmp_path):
    def crash_and_restart():
        node.process.kill()
        node.process.wait()
        node.start()

    port = free_port()
    with closing(Node(tmp_path, port)) as node:
        node.send(factory.scan())
        crash_and_restart()
        wait_for(lambda: node.status()["destinations"][0]["pending"])
        built = {path.stem.split("-")[1] for path in (node.data_dir / "results").iterdir()}
        crash_and_restart()
        with closing(Pacs(port)) as pacs:
            node.settle()
    assert len(built) == len(pacs.received) == 3
    assert {result.SOPInstanceUID for result in pacs.received} == built
