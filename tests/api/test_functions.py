"""`amdnode.analyze`, and the manual's examples of it."""

import copy
import re
import sys

import pytest
from PIL import Image

import amdnode
from testkit import factory
from testkit.tools import ROOT, run


def test_the_manuals_examples_run(tmp_path, monkeypatch, capsys):
    (tmp_path / "images").mkdir()
    (path,) = factory.save(tmp_path / "images", factory.line())
    monkeypatch.chdir(tmp_path)
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL):
        exec(example, {})
    printed = ["R routine intermediate", "['routine']", f"[('images/{path.name}', 'routine')]"]
    assert capsys.readouterr().out.splitlines() == printed
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]


def test_a_dataset_gives_its_files_result_and_is_left_as_it_was(tmp_path):
    image = factory.as_jpeg(factory.photograph())
    before = copy.deepcopy(image)
    (result,) = amdnode.analyze(image, out=tmp_path / "out")
    assert image == before
    assert isinstance(result, amdnode.StudyResult)
    assert result.eyes[0].retinopathy.grade == "R0"
    assert amdnode.analyze(iter(factory.save(tmp_path, image))) == [result]
    assert {"SR", "DOC"} <= {path.name.split("-")[0] for path in tmp_path.glob("out/*/*.dcm")}


def test_what_cannot_be_analysed_is_never_passed_over_in_silence(tmp_path):
    with pytest.raises(FileNotFoundError):
        amdnode.analyze(tmp_path / "mistyped")
    with pytest.raises(amdnode.UserError, match="three distances"):
        amdnode.analyze(tmp_path, spacing_mm=(0.004, -1, 0.1))
    Image.fromarray(factory.fundus()).save(cut := tmp_path / "cut.jpg")
    cut.write_bytes(cut.read_bytes()[:-9000])
    (tmp_path / "notes.txt").write_text("text")
    with pytest.warns(UserWarning, match="notes.txt"):
        (report,) = amdnode.analyze_each(tmp_path)
    (row,) = report.rows()
    assert (row["source"], row["referral"], row["retinopathy_grade"]) == (str(cut), "review", "not graded")
    assert "damaged" in row["declined"]
    assert "photograph_exudate_count" not in row


def test_the_package_imports_without_any_library():
    script = "import sys, amdnode; print({'numpy', 'pydantic', 'pydicom', 'typer'} & set(sys.modules))"
    assert run(sys.executable, "-c", script).stdout.strip() == "set()"


def test_a_cameras_dirt_is_learnt_from_the_patients_before(tmp_path):
    for number, side in enumerate("LRRL"):
        pixels = factory.painted(side, dark=((880, 900, 8), (560, 830, 8)))
        Image.fromarray(pixels).save(tmp_path / f"{number}.bmp")
    first, *_, last = (study.eyes[0] for study in amdnode.analyze(tmp_path))
    assert (first.retinopathy.score > 0.15, first.images[0].dirt_spots or 0) == (True, 0)
    assert (last.retinopathy.score < 0.05, last.images[0].dirt_spots > 0) == (True, True)
