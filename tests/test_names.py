"""One name means one thing."""

import re
from collections import Counter

from testkit.tools import ROOT


def test_no_two_classes_share_a_name():
    sources = "\n".join(path.read_text(encoding="utf-8") for path in (ROOT / "amdnode").rglob("*.py"))
    counts = Counter(re.findall(r"^class _?(\w+)", sources, re.MULTILINE))
    assert counts["StudyResult"] == 1
    assert [name for name, count in counts.items() if count > 1] == []
