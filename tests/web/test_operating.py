"""What an operator and a photographer see, on a real node; and the metrics."""

import csv
import json
import re
from html import unescape
from pathlib import Path

import cv2
import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families
from pydicom import uid

from amdnode.demo.pacs import send
from amdnode.node.ledger.schema.operation import Camera
from amdnode.node.network import Unreachable
from amdnode.web.camera.sittings import Advice, EyeShots, Shot
from testkit import factory
from testkit.peers import http
from testkit.tools import wait_for
from tests.web.conftest import PASSWORD, basic

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MAKER = 'Scan"Co\\n'


@pytest.fixture(scope="module")
def study(node):
    line = factory.line(PatientName="Øster^=Zoë", PatientID="=OP-1", Manufacturer=MAKER, StudyDate="20240229")
    node.send(line, factory.photograph("L", factory.fundus() // 20, Manufacturer="DimCam", PatientID="dim"))
    node.settle()
    return line.StudyInstanceUID


def test_health_and_metrics(node, study):
    assert http.get(f"{node.url}/healthz").json() == {"healthy": True, "problems": []}
    families = text_string_to_metric_families(
        http.get(f"{node.url}/metrics", auth=(b"monitor", PASSWORD.encode())).text
    )
    found = {
        (one.name.removeprefix("amdnode_"), *one.labels.values()): one.value for f in families for one in f.samples
    }
    assert (found["abstain_ratio", "DimCam"], found["abstain_ratio", MAKER]) == (1, 0)
    status = node.status()
    assert found["deliveries", "FUSSY", "refused"] == status["destinations"][1]["refused"] >= 2
    assert found["listed_studies", "review"] == status["listed"]["review"] >= 1


def test_an_operator_finds_a_study_and_sends_it_again_to_one_destination_alone(node, study, log_in):
    def counts():
        return [sum(one.StudyInstanceUID == study for one in pacs.received) for pacs in (node.pacs, node.fussy)]

    page = log_in(node.url, "it")
    page.keyboard.press("/")
    page.keyboard.type("zoe oster\n")
    page.locator(".patient").filter(has_text="Øster").click()
    expect(page.get_by_role("row").filter(has_text="Page (PDF)")).to_contain_text(["Refused", "Delivered"])
    at_pacs, at_fussy = counts()
    page.get_by_role("row").filter(has_text="FUSSY").get_by_role("button", name="Send again").click()
    wait_for(lambda: counts()[1] == 2 * at_fussy)
    node.settle()
    assert counts()[0] == at_pacs

    page.get_by_role("link", name="All entries").click()
    page.get_by_label("Who").select_option("it")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("tbody td:nth-child(2)")).to_have_text(["queued again for FUSSY", "viewed the deliveries"])


def test_the_node_page_names_who_was_turned_away_and_one_misrouted_study_takes_one_row(node, log_in):
    with pytest.raises(Unreachable):
        send([factory.line()], node.port, calling="STRANGER")
    slices = [factory.photograph(Modality="CT", SOPClassUID=uid.SecondaryCaptureImageStorage) for _ in range(3)]
    node.send(*slices)
    page = log_in(node.url, "it")
    expect(page.get_by_role("row").filter(has_text="STRANGER")).to_contain_text("[[senders]]")
    expect(page.get_by_role("row").filter(has_text="no eye image").locator("td").last).to_have_text("3")
    page.get_by_role("button", name="Test connection").first.click()
    expect(page.locator("#message")).to_contain_text("PACS works")


def test_an_empty_node_says_what_to_do_next(console, log_in):
    site = console()
    page = log_in(site.url, "staff")
    expect(page.locator(".card")).to_contain_text(
        f"AMDNODE, the host 127.0.0.1 and the port {site.config.listener.port}"
    )
    page.get_by_role("button", name="Test connection").click()
    expect(page.locator("#message")).to_contain_text("PACS does not work")
    for name in ("Grader's list", "Studies", "Figures", "Accuracy", "Audit trail"):
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator("header [aria-current]")).to_have_text(name)
        assert page.evaluate("document.documentElement.scrollWidth") == 1024


def test_a_dirty_camera_is_named_to_the_operator_and_on_its_own_page(console):
    site = console()
    with site.ledger.writing() as session:
        session.add_all(Camera(device=name, time=0, exposures=[], spots=n) for name, n in (("Dusty", 2), ("New", 0)))
    for path, name, dirty in [
        ("/", "it", ["Dusty"]),
        ("/camera?device=Dusty", "cam", ["Dusty"]),
        ("/camera?device=New", "cam", []),
    ]:
        assert re.findall(r"Clean the camera <bdi>(\w+)", http.get(site.url + path, auth=basic(name)).text) == dirty


def test_the_audit_trail_is_paged_without_a_gap(console):
    site = console()
    with site.ledger.writing() as session:
        session.add_all(site.ledger.event("sent", "PACS", f"1.{number}") for number in range(120))
    path, shown = "/audit?action=sent", []
    while path:
        page = http.get(site.url + unescape(path), auth=basic("it")).text
        shown += re.findall(r'class="uid">1\.(\d+)', page)
        path = "".join(re.findall(r'rel="next" href="(.+?)"', page))
    assert shown == [str(number) for number in reversed(range(120))]


def test_find_and_results_name_the_patient_and_the_page_exports_the_same(node, study, log_in, tmp_path):
    (found,) = json.loads(node.command("find", "=op-1", "--json").stdout)
    assert (found["study"], found["deliveries"]) == (study, "PACS: sent, FUSSY: sent, FUSSY: refused")
    assert "Øster" in node.command("find", study).stdout
    assert "No study matches" in node.command("find", "nobody").stderr

    node.command("results", "--csv", table := tmp_path / "results.csv", "--since", "2024-02-29", "--until", "20240229")
    (row,) = csv.DictReader(table.read_text("utf-8-sig").splitlines())
    assert (row["patient_id"], row["eye"], row["referral"]) == ("'=OP-1", "R", found["referral"])
    assert table.stat().st_mode & 0o077 == 0
    page = log_in(node.url, "it", "/figures")
    expect(page.get_by_role("row").filter(has_text="DimCam")).to_contain_text("100.0%")
    for label in ("From", "To"):
        page.get_by_label(label, exact=True).fill("2024-02-29")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    assert Path(download.value.path()).read_bytes() == table.read_bytes()


@pytest.mark.parametrize(
    ("shots", "verdict"),
    [
        ([("OCT", "retake", None), ("photograph", "good", None)], "retake"),
        ([("OCT", "retake", None), ("photograph", "good", None), ("OCT", "good", None)], "good"),
        ([("photograph", "retake", None), ("photograph", "good", "the macula is out of view")], "retake"),
        ([("photograph", "good", None), ("photograph", "good", "the macula is out of view")], "good"),
        ([("photograph", "not checked", None)], "missing"),
    ],
)
def test_a_poor_image_is_made_good_only_by_one_that_takes_its_place(shots, verdict):
    eye = EyeShots("R", [Shot(kind, (), 0, Advice(said, "R", "", macula)) for kind, said, macula in shots])
    assert eye.advice.verdict == verdict


def test_the_photographer_is_told_of_each_image_and_of_the_missing_eye_but_of_no_disease(node, log_in):
    page = log_in(node.url, "cam")
    page.goto(f"{node.url}/camera?device=Chair")
    visit, verdicts = factory.study(PatientID="in the chair", Manufacturer="Chair"), page.locator(".verdict b")
    node.send(factory.photograph("L", cv2.GaussianBlur(factory.fundus(), (0, 0), 14), **visit))
    expect(verdicts).to_have_text(["Missing", "Retake"])
    expect(page.locator(".verdict p").last).to_contain_text("blurred")
    assert "cataract" not in page.content()
    node.send(factory.photograph("L", **visit))
    expect(verdicts).to_have_text(["Missing", "Good"])
    node.send(factory.macula(((0.5, 0, 0.9, 60),), ((-1, 0, 1, 40),), **visit))
    expect(verdicts).to_have_text(["Good", "Good"])
    node.settle()
    assert [word for word in ("AMD", "urgent", "fluid", "referral") if word in page.inner_text("body")] == []
    node.send(factory.photograph("R", PatientID="the next", Manufacturer="Chair"))
    expect(verdicts).to_have_text(["Good", "Missing"])
    node.settle()
