"""One real node for the console's tests, and people at a browser."""

from contextlib import ExitStack, closing
from functools import cache

import pytest
from playwright.sync_api import expect
from pydicom import uid

from amdnode.demo.pacs import RESULT_CLASSES, Pacs, free_port
from amdnode.support import passwords
from testkit.console import serving_bench
from testkit.harness import Node, peer
from testkit.peers import browser

ROLES = {"staff": "staff", "ann": "grader", "bob": "grader", "it": "operator", "cam": "photographer"}
ROLES |= {"monitor": "metrics", "gateway": "sender"}
PASSWORD = "pässword"
_HASH = passwords.hashed(PASSWORD)
_matches = cache(passwords.matches)  # hashing is slow on purpose
USERS = [{"name": name, "password_hash": _HASH, "role": role} for name, role in ROLES.items()]
expect.set_options(timeout=60_000)


def basic(name, password=PASSWORD):
    return name.encode(), password.encode()


@pytest.fixture
def console(tmp_path, monkeypatch):
    """Starts a console with no daemon around it, and made-up results."""
    monkeypatch.setattr(passwords, "matches", _matches)
    with ExitStack() as stack:
        yield lambda **graders: stack.enter_context(
            serving_bench(tmp_path, console={"users": USERS}, graders={"quality_percent": 0} | graders)
        )


@pytest.fixture(scope="package")
def node(tmp_path_factory):
    """It delivers to PACS, and to FUSSY, which refuses the PDF. Each test brings patients of its own."""
    fussy_classes = [name for name in RESULT_CLASSES if name != uid.EncapsulatedPDFStorage]
    with closing(Pacs(free_port())) as pacs, closing(Pacs(free_port(), fussy_classes)) as fussy:
        settings = {
            "console": {"users": USERS},
            "graders": {"quality_percent": 0},
            "destinations": [peer(pacs.port), peer(fussy.port, name="FUSSY")],
        }
        with closing(Node(tmp_path_factory.mktemp("web"), pacs.port, **settings)) as node:
            node.pacs, node.fussy = pacs, fussy
            yield node


@pytest.fixture(scope="package")
def chromium():
    with browser(webgl=False) as chromium:
        yield chromium


@pytest.fixture
def log_in(chromium):
    """Gives a page of the smallest size that the console supports. No script may fail, or ask another host."""
    pages, faults = [], []

    def log_in(url, name, path="/"):
        pages.append(page := chromium.new_page(viewport={"width": 1024, "height": 700}))
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.goto(url + path)
        page.get_by_label("Name").fill(name)
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")
        expect(page.locator("header .user")).to_have_text(name)
        page.wait_for_load_state()  # the header shows before the scripts have run
        return page

    yield log_in
    for page in pages:
        page.close()
    assert faults == []
