"""The docs' tables do not drift from the code."""

import re

from amdnode.config.destinations import Destination
from amdnode.config.fields import Peer, Section
from amdnode.config.settings import Archive
from amdnode.grading.files import shipped_protocol
from amdnode.ingest.triage import GRADED_CLASSES
from amdnode.node.receiving.listener import TRANSFER_SYNTAXES
from amdnode.report.codes import private_codes
from testkit.tools import ROOT


def test_the_conformance_tables_are_the_codes_own():
    page = (ROOT / "docs/conformance.md").read_text()
    assert re.findall(r"\| (1\.2\.[\d.]+) \|", page) == [*TRANSFER_SYNTAXES, *GRADED_CLASSES]
    listed = re.findall(r"\| `(.+)` \| (.+) \|", page)
    assert listed == [(code.value, code.meaning) for code in private_codes(shipped_protocol())]
    assert len(dict(listed)) == len(listed)


def test_every_setting_is_documented():
    page = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("configuration", "console"))
    for section in (*Section.__subclasses__(), Peer, Destination, Archive):
        for key in section.model_fields:
            assert re.search(rf"[`.]{key}[`.\[]", page), key


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("models/**/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page}: {target}"
