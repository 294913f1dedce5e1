"""The console in Chromium, its guards, and the metrics."""

from contextlib import closing
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families
from pydicom import uid

from amdnode.demo.pacs import RESULT_CLASSES, Pacs, free_port
from amdnode.support.passwords import hashed
from testkit import factory
from testkit.harness import Node
from testkit.peers import browser, certificates, http
from testkit.tools import amdnode, wait_for

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NAME = "<img src=x onerror=alert(1)>"
WET = factory.macula(((0.5, 0, 0.9, 60),), ((-1, 0, 1, 40),), PatientName=NAME, Manufacturer='Scan"Co\\n')


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """Its PACS refuses the PDF."""
    classes = [name for name in RESULT_CLASSES if name != uid.EncapsulatedPDFStorage]
    console = {"users": [{"name": "staff", "password_hash": hashed("s")}]}
    with (
        closing(Pacs(free_port(), classes)) as pacs,
        closing(Node(tmp_path_factory.mktemp("web"), pacs.port, console=console)) as node,
    ):
        node.send(
            WET, factory.photograph("L", factory.fundus() // 20, Manufacturer="DimCam", StudyInstanceUID="1.2/../&x")
        )
        node.settle()
        yield node


def metrics(node):
    families = text_string_to_metric_families(http.get(f"{node.url}/metrics", auth=("staff", "s")).text)
    return {(one.name.removeprefix("amdnode_"), *one.labels.values()): one.value for f in families for one in f.samples}


def test_health_and_metrics(node):
    assert http.get(f"{node.url}/healthz").json() == {"healthy": True, "problems": []}
    found = metrics(node)
    assert (found["abstain_ratio", "DimCam"], found["abstain_ratio", 'Scan"Co\\n']) == (1, 0)
    assert (found["deliveries", "PACS", "refused"], found["listed_studies", "urgent"]) == (2, 1)
    assert found["oldest_unacknowledged_urgent_seconds",] > 0


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("GET", {"Host": "rebound.example"}, 421),
        ("GET", {"Host": "localhost.example:80"}, 421),
        ("GET", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ("POST", {"Origin": "http://elsewhere.example"}, 403),
        ("POST", {"Origin": "http://127.0.0.1:1"}, 403),
        ("POST", {"Origin": "null"}, 403),
        ("POST", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"}, 403),
    ],
)
def test_foreign_hosts_and_other_sites_are_turned_away(node, method, headers, status):
    path = "list" if method == "GET" else f"acknowledge?uid={WET.StudyInstanceUID}"
    assert http.request(method, f"{node.url}/{path}", headers=headers).status_code == status
    assert node.status()["listed"]["urgent"] == 1


def test_a_grader_and_an_operator_can_do_their_work(node):
    def yellow():
        picture = np.asarray(Image.open(BytesIO(page.locator(".layers").screenshot())).convert("RGB"), int)
        return np.sum(picture[..., 0] - picture[..., 2] > 150)

    with browser() as chromium:
        page, asked, complaints = chromium.new_page(http_credentials={"username": "staff", "password": "s"}), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(node.url)
        page.get_by_text("does not accept DOC").first.wait_for()
        page.get_by_role("button", name="Retry all").click()
        wait_for(lambda: len(node.events("refused")) == 4)
        page.get_by_role("link", name="1.2/../&x").first.click()
        page.get_by_text("Not graded").first.wait_for()
        page.get_by_role("link", name="Grader's list").click()
        expect(page.locator(".chip")).to_have_text(["urgent", "review"], timeout=30_000)
        page.get_by_role("link", name=NAME).click()

        page.get_by_text("6 of 11").wait_for()
        wait_for(lambda: yellow() > 100)
        page.get_by_label("Pigment epithelial detachment").uncheck()
        assert yellow() == 0
        page.get_by_label("Pigment epithelial detachment").check()
        page.locator(".layers").hover()
        for _ in range(3):
            page.mouse.wheel(0, 100)
        page.get_by_text("9 of 11").wait_for()
        assert yellow() == 0
        assert (
            http.get(
                node.url + page.get_by_role("link", name="Open the PDF").get_attribute("href"), auth=("staff", "s")
            ).content[:4]
            == b"%PDF"
        )

        page.get_by_role("button", name="Acknowledge").click()
        page.wait_for_url("**/list")
        expect(page.locator(".chip")).to_have_text(["review"], timeout=30_000)
    assert (complaints, [url for url in asked if not url.startswith(node.url)]) == ([], [])
    assert metrics(node)["oldest_unacknowledged_urgent_seconds",] == 0
    actions = {line.split(",")[1] for line in node.command("audit", WET.StudyInstanceUID).stdout.splitlines()[1:]}
    assert actions == {"received", "sent", "viewed", "acknowledged"}


def test_with_tls_and_users_each_role_reaches_its_own_pages_alone(tmp_path):
    certificates(tmp_path)
    made = amdnode("password", input="correct horse\n").stdout.split('"')[1]
    users = [
        {"name": "grader", "password_hash": made},
        {"name": "monitor", "password_hash": hashed("m"), "role": "metrics"},
    ]
    console = {"tls": {"certificate": "node.pem", "key": "node.key"}, "users": users}
    with closing(Node(tmp_path, free_port(), console=console)) as node:

        def answers(login):
            url, paths = (
                node.url.replace("http", "https"),
                ("healthz", "metrics", "list", "picture?uid=1&image=0&frame=0"),
            )
            return [http.get(f"{url}/{path}", auth=login, verify=tmp_path / "ca.pem").status_code for path in paths]

        assert answers(("grader", "correct horse")) == [200, 200, 200, 404]
        assert answers(("monitor", "m")) == [200, 200, 403, 403]
        assert answers(None) == answers(("grader", "m")) == answers(("nobody", "")) == [200, 401, 401, 401]
