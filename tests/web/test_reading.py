"""The reading station in Chromium, on a real node."""

import re
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from pydicom import uid
from pypdf import PdfReader
from sqlalchemy import update

from amdnode.node.ledger.schema.studies import Study
from amdnode.web.rendering import link
from testkit import factory
from testkit.peers import http
from testkit.tools import assert_valid, wait_for
from tests.web.conftest import basic

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NAME = "<b>Bold</b><script>alert(1)</script>"


def wet_scan(**attributes):
    return factory.macula(((0.5, 0, 0.9, 60),), ((-1, 0, 1, 40),), **attributes)


def analysed(node, *images):
    """Gives the path of their study's page."""
    node.send(*images)
    node.settle()
    return link("/study", uid=images[0].StudyInstanceUID)


def pixels(page, pane=0):
    return np.asarray(Image.open(BytesIO(page.locator(".stage").nth(pane).screenshot())).convert("RGB"), int)


def yellow(page):
    picture = pixels(page)
    return np.sum(np.minimum(picture[..., 0], picture[..., 1]) - picture[..., 2] > 150)


def unprinted(lines, pdf):
    """Those whose words the PDF lacks. It breaks its title at the comma, and ends no grade with a stop."""

    def words(text):
        return " ".join(re.findall(r"[^\s,.]+", text))

    printed = words(" ".join(page.extract_text() for page in PdfReader(BytesIO(pdf)).pages))
    return [line for line in lines if words(line) not in printed]


@pytest.fixture(scope="module")
def wet(node, tmp_path_factory):
    """Its file is deflated, which only STOW-RS takes, and its UID is no path."""
    scan = wet_scan(PatientName=NAME, PatientID="wet", StudyInstanceUID="1.2/../&x")
    scan.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    (file,) = factory.save(tmp_path_factory.mktemp("wet"), scan)
    body = b"--part\r\nContent-Type: application/dicom\r\n\r\n%b\r\n--part--" % file.read_bytes()
    headers = {"Content-Type": 'multipart/related; type="application/dicom"; boundary=part'}
    assert http.post(f"{node.url}/dicom-web/studies", body, headers=headers, auth=basic("gateway")).status_code == 200
    node.settle()
    return link("/study", uid=scan.StudyInstanceUID)


def test_a_volume_opens_on_the_pages_bscan_and_screen_and_page_say_the_same(node, log_in, wet):
    page = log_in(node.url, "ann", wet)
    expect(page.locator("h1")).to_have_text(NAME)
    frame = page.locator(".frames output").first
    expect(frame).to_have_text("6 of 11")
    pdf = page.request.get(node.url + page.get_by_text("Open the PDF").get_attribute("href")).body()
    said = page.locator(".banner > *").all_inner_texts()
    assert (said[0], "neovascular" in said[1]) == ("Urgent referral, one eye only", True)
    assert said[2] == "Left eye: not imaged, and so not assessed."
    expect(page.locator(".deciding")).to_have_text(said[1])
    expect(page.locator(".eye")).to_contain_text(re.compile(r"Quality: .*confidence \d+%", re.DOTALL))
    assert unprinted([*said, *page.locator(".said b").all_inner_texts(), "6 of 11"], pdf) == []
    assert page.evaluate("document.documentElement.scrollWidth") == 1024

    assert yellow(page) > 100
    page.keyboard.press("o")
    assert yellow(page) == 0
    page.keyboard.press("o")
    page.get_by_label("Pigment epithelial detachment").uncheck()
    assert yellow(page) == 0
    page.get_by_label("Pigment epithelial detachment").check()
    page.locator(".stage").first.hover()
    for _ in range(3):
        page.mouse.wheel(0, 100)
    expect(frame).to_have_text("9 of 11")
    assert yellow(page) == 0
    page.keyboard.press("ArrowUp")
    expect(frame).to_have_text("8 of 11")
    page.locator(".map").first.click()
    expect(frame).to_have_text("6 of 11")
    assert "fetched an image,ann" in http.get(node.url + link("/audit.csv", study="1.2/../&x"), auth=basic("it")).text


def test_outlines_or_a_picture_that_fail_to_load_are_never_taken_for_a_clear_scan(node, log_in, wet):
    page = log_in(node.url, "ann")
    page.route("**/outlines?*", lambda route: route.abort())
    page.goto(node.url + wet)
    expect(page.locator(".stage .alarm").first).to_contain_text("lesions are not marked")
    page.route("**/picture?*frame=0", lambda route: route.abort())
    page.get_by_role("slider").fill("0")
    expect(page.locator(".stage .alarm").first).to_contain_text("image could not be loaded")
    assert pixels(page)[150:-2, 2:-2].max() == 0


def test_an_open_page_keeps_its_own_eye_and_cannot_dismiss_a_revision_that_it_never_showed(node, log_in):
    study = factory.study(PatientID="late arrival")
    page = log_in(node.url, "ann", analysed(node, factory.scan(**study, ImageLaterality="L")))
    expect(page.locator(".pane").first).to_have_attribute("data-frame", re.compile(r"\d"))
    fetched = []
    page.on("request", lambda request: "/picture" in request.url and fetched.append(request.url))
    analysed(node, right := wet_scan(**study))
    expect(page.locator("#stale")).to_be_visible()
    expect(page.get_by_role("slider")).to_have_attribute("max", "4")
    page.get_by_role("slider").fill("4")
    expect(page.locator(".frames output").first).to_have_text("5 of 5")
    expect(page.locator(".stage .alarm").first).to_be_hidden()
    assert [url for url in fetched if right.SOPInstanceUID in url] == []
    for button in (page.get_by_role("button", name="Acknowledge"), page.locator("#sign button")):
        button.click()
        expect(page.locator("#message")).to_contain_text("now has revision 2")
        page.keyboard.press("Escape")
    assert f"urgent,{right.StudyInstanceUID}" in http.get(f"{node.url}/list.csv", auth=basic("it")).text


def test_a_photograph_zooms_to_its_own_pixels_and_has_red_free_contrast_and_a_grid(node, log_in):
    spots = ((640, 700, 9), (700, 660, 8), (690, 760, 9), (760, 720, 8), (600, 640, 8))
    photograph = factory.photograph("L", factory.painted("L", dark=spots), PatientID="spots")
    page = log_in(node.url, "ann", analysed(node, photograph))
    zoom = page.locator(".zoom").first
    expect(zoom).to_have_text(re.compile(r"^\d\d%"))
    page.keyboard.press("o")
    plain = pixels(page)
    page.keyboard.press("g")
    assert np.sum(np.abs(pixels(page) - plain).max(axis=2) > 40) > 500
    for key in "gz":
        page.keyboard.press(key)
    expect(zoom).to_contain_text("100%")
    page.keyboard.press("Shift+ArrowRight")
    rows, columns, _ = (shown := pixels(page)).shape
    source = photograph.pixel_array[700 - rows // 2 :, 820 - columns // 2 :][:rows, :columns]
    assert np.abs(shown - source).mean() < 1.5
    page.keyboard.press("r")
    assert np.abs(pixels(page) - shown[..., 1:2]).mean() < 1
    page.keyboard.press("c")
    assert pixels(page).std() > 1.5 * shown[..., 1].std()


def test_one_key_signs_and_the_pacs_gets_a_verified_report_which_an_amendment_replaces(node, log_in, tmp_path):
    def reports(modality):
        return [one for one in node.pacs.received if (one.PatientID, one.Modality) == ("signed", modality)]

    path = analysed(node, wet_scan(PatientID="signed", PatientName="Signed^Patient"))
    page = log_in(node.url, "ann", path)
    expect(page.get_by_role("button", name="Agree and sign")).to_be_enabled()
    page.keyboard.press("a")
    page.wait_for_url(lambda url: not url.endswith(path))
    wait_for(lambda: len(reports("DOC")) == 2)
    page.goto(node.url + path)
    expect(page.locator(".banner")).to_contain_text("signed by ann")
    page.get_by_label("late, dry").check()
    page.get_by_label("Comment").fill("Atrophy; the fluid is <degenerative>")
    page.get_by_role("button", name="Sign the amendment").click()
    expect(page.locator(".banner h2")).to_contain_text("Routine referral")
    wait_for(lambda: len(reports("DOC")) == 3)

    automatic, first, amended = reports("SR")
    assert [one.VerificationFlag for one in reports("SR")] == ["UNVERIFIED", "VERIFIED", "VERIFIED"]
    assert amended.VerifyingObserverSequence[0].VerifyingObserverName.family_name == "ann"
    for earlier, later in ((automatic, first), (first, amended)):
        (series,) = later.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
        assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == earlier.SOPInstanceUID
    assert unprinted(page.locator(".banner > *").all_inner_texts(), reports("DOC")[-1].EncapsulatedDocument) == []
    assert_valid(*factory.save(tmp_path, amended))


def test_visits_stand_side_by_side_and_a_treated_eye_that_is_no_worse_is_urgent_no_more(node, log_in):
    first, second = (analysed(node, wet_scan(PatientID="treated", StudyDate=day)) for day in ("20250106", "20250303"))
    page = log_in(node.url, "ann", second)
    expect(page.locator(".timeline .chip")).to_have_text(["urgent", "urgent"])
    page.keyboard.press("t")
    expect(page.locator(".chart").filter(has_text="Volume of fluid").locator("circle")).to_have_count(2)
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Earlier").click()
    expect(page.locator(".pane.earlier option:checked")).to_have_text("2025-01-06 · Right eye · OCT")
    expect(page.locator(".frames output")).to_have_text(["6 of 11", "6 of 11"])

    page.goto(node.url + first)
    page.locator("#clinical summary").click()
    page.get_by_label("Under treatment").first.check()
    page.get_by_label("Injection dates").first.fill("2025-01-07, 2025-02-04")
    page.get_by_label("Acuity at this visit").first.fill("0.5")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#message")).to_contain_text("Snellen")
    page.get_by_label("Acuity at this visit").first.fill("6/12")
    with page.expect_navigation():
        page.get_by_role("button", name="Save").click()
    node.settle()
    page.goto(node.url + second)
    expect(page.locator(".eye")).to_contain_text("Under treatment; 2 injection")
    assert "urgent" not in page.locator(".timeline .chip").last.inner_text()
    assert "Urgent" not in page.locator(".banner h2").inner_text()

    with node.ledger.writing() as session:
        session.execute(update(Study).filter_by(patient_id="treated", date="2025-01-06").values(on_disk=False))
    page.reload()
    page.get_by_role("button", name="Earlier").click()
    expect(page.locator(".pane.earlier option:checked")).to_have_text("2025-01-06 · Right eye · key B-scan")
    expect(page.locator(".pane.earlier")).to_have_attribute("data-frame", "0")
    assert pixels(page, 1).max() > 150


def test_every_image_of_a_visit_is_offered_and_those_not_yet_opened_are_marked(node, log_in):
    visit = factory.study(PatientID="three")
    images = [factory.photograph("R", **visit), *(factory.line(**visit, ImageLaterality=side) for side in "RL")]
    page = log_in(node.url, "ann", analysed(node, *images))
    expect(page.locator(".unseen")).to_have_text(["Photograph"])
    page.locator(".unseen").click()
    expect(page.locator(".pane option:checked")).to_have_text(["Right eye · Photograph", "Left eye · OCT"])
    expect(page.locator(".unseen")).to_have_count(0)
