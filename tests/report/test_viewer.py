"""amdnode's results in OHIF, served from Orthanc, judged by the pixels that Chromium draws."""

import json
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import Image

from amdnode import pipeline
from amdnode.demo import phantom
from amdnode.domain.referral import Referral
from amdnode.domain.revision import Predecessor
from amdnode.grading.files import shipped_protocol
from amdnode.report.signed import build_signed
from testkit import factory
from testkit.peers import Orthanc, browser, http
from testkit.tools import ROOT, wait_for

BOX = """[...document.querySelectorAll('.cornerstone-canvas')]
    .map((canvas) => canvas.getBoundingClientRect().toJSON()).find((box) => box.height > 400)"""
RENDERED = """window.services?.cornerstoneViewportService.getViewportIds()
    .some((id) => services.cornerstoneViewportService.getCornerstoneViewport(id)?.viewportStatus === 'rendered')"""
OHIF = ROOT / ".cache/ohif/dist"
SOURCE = {
    "name": "pacs",
    "qidoRoot": "/dicom-web",
    "wadoRoot": "/dicom-web",
    "imageRendering": "wadors",
    "thumbnailRendering": "wadors",
}
CONFIG = {
    "routerBasename": "/",
    "extensions": [],
    "modes": [],
    "showStudyList": False,
    "maxNumberOfWebWorkers": 1,
    "disableConfirmationPrompts": True,
    "investigationalUseDialog": {"option": "never"},
    "defaultDataSourceName": "pacs",
    "dataSources": [
        {
            "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
            "sourceName": "pacs",
            "configuration": SOURCE,
        }
    ],
}


class Site(SimpleHTTPRequestHandler):
    def __init__(self, orthanc, *arguments):
        self.orthanc = orthanc
        super().__init__(*arguments, directory=OHIF)

    def do_GET(self):
        if self.path.startswith("/dicom-web"):
            reply = http.get(
                self.orthanc.url + self.path, headers={key: self.headers[key] for key in ("Accept", "Host")}
            )
            self.answer(reply.content, reply.headers.get("Content-Type"), reply.status_code)
        elif self.path == "/app-config.js":
            self.answer(f"window.config = {json.dumps(CONFIG)};".encode(), "text/javascript")
        else:
            self.path = "/" if self.path.startswith("/viewer") else self.path
            super().do_GET()

    def answer(self, content, kind, status=200):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def show(tmp_path_factory):
    """Stores an image with its results, and opens its study."""
    if not OHIF.exists():
        pytest.skip("OHIF is not there; `make .cache/ohif` fetches it")
    with (
        closing(Orthanc(tmp_path_factory.mktemp("ohif"), web=True)) as orthanc,
        ThreadingHTTPServer(("127.0.0.1", 0), partial(Site, orthanc)) as site,
        browser() as chromium,
    ):
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page = chromium.new_page(viewport={"width": 1200, "height": 760}, service_workers="block")
        page.set_default_timeout(120_000)
        page.add_init_script("localStorage.setItem('shownTours', JSON.stringify(['basicViewerTour']))")

        def call(image, results):
            orthanc.add(image, *results)
            page.goto(f"http://127.0.0.1:{site.server_port}/viewer?StudyInstanceUIDs={image.StudyInstanceUID}")
            page.wait_for_function(RENDERED, polling=300)
            return page

        yield call
        site.shutdown()


def analysed(image, folder, models):
    image.PatientID = image.StudyInstanceUID  # or the viewer would list the other tests' studies too
    return pipeline.analyze(factory.save(folder, image), models)


def screen(page):
    """The viewport's picture, without its frame and the text around it."""
    box = wait_for(lambda: page.evaluate(BOX))
    hidden = ".viewport-overlay, .orientation-marker { visibility: hidden }"
    content = page.screenshot(clip={key: box[key] for key in ("x", "y", "width", "height")}, style=hidden)
    picture = np.array(Image.open(BytesIO(content)).convert("RGB"), int)[3:-3, 3:-3]
    picture[np.ix_(np.r_[:60, -60:0], np.r_[:70, -70:0])] = 0  # the buttons in its corners
    return picture


def settled(page, before):
    """The picture once it has changed, and then stayed as it is for a second."""
    picture = wait_for(lambda: [now] if (now := screen(page)).any() and (now != before).any() else None)[0]
    while page.wait_for_timeout(1000) or ((now := screen(page)) != picture).any():
        picture = screen(page)
    return now


def open_series(page, words):
    page.locator("[data-cy=study-browser-thumbnail-no-image]", has_text=words).dblclick()


def overlay(picture):
    """Drusen are drawn in a blue that neither a fundus nor a B-scan holds."""
    return (picture[..., 2] - picture[..., 0] > 50) & (picture[..., 1] - picture[..., 0] > 35) & (picture[..., 1] > 90)


def test_the_overlay_lies_on_a_photographs_lesions_and_both_reports_open(show, tmp_path, models):
    spots = tuple((x, y, 13) for x in range(640, 830, 45) for y in range(520, 670, 45))
    image = factory.photograph("L", factory.painted(yellow=spots))
    results = analysed(image, tmp_path, models)
    _, report, _ = objects = list(results.objects)
    replaced = Predecessor(1, report.SeriesInstanceUID, report.SOPInstanceUID, Referral.ROUTINE, 0)
    signature, files = factory.signature({"amd": "late"}, "urgent", "L"), factory.save(tmp_path, image, report)
    objects += build_signed(signature, results.summary, files, replaced, shipped_protocol(), frozenset({"sr"}))
    page = show(image, objects)
    bare = settled(page, 0)
    green = bare[..., 1].astype(np.uint8)
    bright = green > cv2.medianBlur(green, 31).astype(int) + 12
    open_series(page, "lesions")
    wait_for(lambda: overlay(screen(page)).sum() > 300)
    drawn = overlay(screen(page))
    assert bright[drawn].mean() > 0.6
    assert max(bright[flipped].mean() for flipped in (drawn[::-1], drawn[:, ::-1])) < 0.3
    open_series(page, "report, referral routine")
    page.get_by_text("At least intermediate AMD").first.wait_for()
    page.get_by_text("Not assessed").first.wait_for()
    open_series(page, "verified report")
    page.get_by_text("Late AMD, neovascular").first.wait_for()


@pytest.mark.parametrize("geometry", ["full", "empty", "absent"])
def test_the_overlay_lies_on_the_right_bscan(show, tmp_path, models, geometry):
    frames = phantom.synthetic_volume(5, [(-1.2, 0.25, 0.24, 26)])
    frames[3, 420:440, 400:440] = 243  # tells the B-scan with the druse from the others, whatever the viewer's order
    image = factory.scan(frames, phantom.SPACING_MM)
    for frame, groups in enumerate(image.PerFrameFunctionalGroupsSequence):
        groups.FrameContentSequence = [factory.item(InStackPositionNumber=frame + 1)]
        if geometry == "empty":
            factory.place(image, frame, None)
        elif geometry == "absent":
            del groups.PlanePositionSequence
            image.SharedFunctionalGroupsSequence[0].pop("PlaneOrientationSequence", None)
    page = show(image, analysed(image, tmp_path, models).objects)
    open_series(page, "lesions")
    wait_for(lambda: page.evaluate("services.segmentationService.getSegmentations().length"))
    page.locator("canvas.cornerstone-canvas").first.click(position={"x": 5, "y": 200})
    seen, shown = [], 0
    for key in ("Home", *["ArrowDown"] * 4):
        page.keyboard.press(key)
        picture = shown = settled(page, shown)
        rows, columns = (np.flatnonzero((picture.min(axis=2) > 4).mean(axis=axis) > 0.3) for axis in (1, 0))
        picture = cv2.resize(picture[rows[0] : rows[-1], columns[0] : columns[-1]].astype(np.uint8), (512, 496)).astype(
            int
        )
        seen.append((picture[425:435, 410:430].mean() > 200, np.argwhere(overlay(picture))))
    assert sorted((marked, bool(len(points))) for marked, points in seen) == [(False, False)] * 4 + [(True, True)]
    (points,) = (points for marked, points in seen if marked)
    assert points.mean(axis=0) == pytest.approx((270, 256 - 1.2 / 0.0117), abs=8)
