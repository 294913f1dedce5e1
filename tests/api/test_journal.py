"""A resumed run keeps a result only while all that it came from is unchanged."""

import re
from contextlib import closing

import pytest

from amdnode.api.batch import Report
from amdnode.api.journal import Journal
from testkit import factory


@pytest.mark.parametrize("change", [None, "image", "settings", "visits", "output", "not resumed"])
def test_a_result_is_recalled_unless_something_changed(tmp_path, change):
    image, output = tmp_path / "caf\udce9.jpg", tmp_path / "report.pdf"
    for file in (image, output):
        file.write_text("1")
    visit = factory.visit("2024-01-01", id="ZYXWV", birth_date="1947-06-23")
    reports = [Report(result=factory.result(), sources={"1.2": image}, written=[output], visit=visit)]
    with closing(Journal(tmp_path / "journal", "models", resume=False)) as journal:
        journal.record(journal.key([image], ()), reports)
    assert not re.search("ZYXWV|1947", (tmp_path / "journal").read_text())
    if change == "image":
        image.write_text("22")
    elif change == "output":
        output.unlink()
    settings, visits = "others" if change == "settings" else "models", (1,) if change == "visits" else ()
    with closing(Journal(tmp_path / "journal", settings, resume=change != "not resumed")) as journal:
        assert journal.recall(journal.key([image], visits), visit.patient) == (None if change else reports)
