"""`amdnode analyze` as a researcher uses it."""

import csv
import json

import pytest
from PIL import Image
from pydicom import dcmread

from amdnode.demo import phantom
from testkit import factory
from testkit.tools import amdnode


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["source"]: row for row in csv.DictReader(file)}


def test_a_folder_gives_a_row_an_eye_overlays_and_pages_and_can_be_resumed(tmp_path):
    (tmp_path / "cube OD").mkdir()
    for number, frame in enumerate(factory.drusen_volume()):
        Image.fromarray(frame).save(tmp_path / f"cube OD/{number}.png")
    Image.fromarray(factory.fundus()).save(tmp_path / "=1_left.jpg", quality=95)
    (tmp_path / "broken.vol").write_text("no export")
    between, *within = phantom.SPACING_MM
    command = "analyze", ".", "--csv", "t.csv", "--out", "out", "--png", "--pdf", "--spacing-mm", *within, between
    first = amdnode(*command, cwd=tmp_path)
    assert first.returncode == 0, first.stderr
    assert "Skipped broken.vol: it is damaged" in first.stderr
    assert "5 B-scans in cube OD as one volume" in first.stderr
    rows = table(tmp_path / "t.csv")
    photograph, cube = rows["'=1_left.jpg"], rows["cube OD"]
    assert [photograph[name] for name in ("eye", "retinopathy_grade", "oct_drusen_volume_mm3")] == ["L", "R0", ""]
    assert [cube[name] for name in ("eye", "amd_grade", "bscans", "retinopathy_grade")] == [
        "R",
        "intermediate",
        "5",
        "",
    ]
    assert float(cube["oct_drusen_volume_mm3"]) > 0
    folder = tmp_path / "out" / f"study-{photograph['study_instance_uid']}"
    assert (folder / "report.pdf").read_bytes().startswith(b"%PDF")
    assert Image.open(folder / "overlay-L-1.png").mode == "RGB"
    assert not list(folder.glob("OT-*"))

    # As if it had been killed while it recorded the second study.
    journal, reports = tmp_path / "out/.progress", set(tmp_path.glob("out/*/SR-*"))
    journal.write_bytes(journal.read_bytes()[:-50])
    second = amdnode(*command, "--resume", cwd=tmp_path)
    assert second.returncode == 0, second.stderr
    assert table(tmp_path / "t.csv") == rows
    assert [path.parent.name for path in set(tmp_path.glob("out/*/SR-*")) - reports] == [
        f"study-{cube['study_instance_uid']}"
    ]
    assert "Skipped broken.vol" in second.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--resume"], "needs the --out or --csv"), (["--png"], "with --out"), (["--csv", "a.jpg"], "would replace")],
)
def test_options_that_cannot_work_are_refused(tmp_path, options, message):
    Image.fromarray(factory.fundus()).save(tmp_path / "a.jpg")
    result = amdnode("analyze", "a.jpg", *options, cwd=tmp_path)
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr
    assert Image.open(tmp_path / "a.jpg").format == "JPEG"


def test_analyze_prints_a_json_line_a_study_and_survives_files_that_are_not_dicom(tmp_path):
    photograph, scan = factory.photograph(), factory.scan()
    factory.save(tmp_path, photograph, scan)
    (tmp_path / "notes.txt").write_text("not DICOM")
    for _ in range(2):  # the second run finds the first one's results among its input
        result = amdnode("analyze", tmp_path, "--out", tmp_path / "out", "--json")
        assert result.returncode == 0, result.stderr
        lines = {line["study_instance_uid"]: line for line in map(json.loads, result.stdout.splitlines())}
        assert [line["declined"] for line in lines.values()] == [[], []]
    assert "notes.txt: it is not a readable DICOM file" in result.stderr
    (eye,) = lines[photograph.StudyInstanceUID]["eyes"]
    assert {"grade", "neovascular", "score", "abstain"} <= eye["amd"].keys()
    assert {"grade", "score", "referable_score", "abstain"} <= eye["retinopathy"].keys()
    assert (eye["laterality"], eye["maculopathy"]["grade"]) == ("L", "M0")
    written = (tmp_path / "out" / f"study-{scan.StudyInstanceUID}").iterdir()
    assert {dcmread(path).Modality for path in written} == {"SEG", "SR", "DOC"}


def test_analyze_keeps_a_uid_out_of_paths_and_markup(tmp_path, recwarn):
    (path,) = factory.save(tmp_path, factory.photograph(StudyInstanceUID="../../[/bold]\x1b[2J"))
    result = amdnode("analyze", path, "--out", tmp_path / "a" / "b")
    assert "../../[/bold]?[2J: referral none" in result.stdout
    assert len(list((tmp_path / "a" / "b").glob("*/SR-*.dcm"))) == 1


def test_analyze_with_nothing_to_analyse_fails_and_says_what_to_do(tmp_path):
    result = amdnode("analyze", tmp_path, "--out", tmp_path)
    assert result.returncode == 1
    assert "Found no DICOM image, JPEG, PNG or TIFF" in result.stderr


def test_analyze_compares_a_patients_studies_in_the_order_of_their_dates(tmp_path):
    images = [factory.line(StudyDate=day) for day in ("20260101", "20240101", "20250101")]
    result = amdnode("analyze", *factory.save(tmp_path, *images), "--out", tmp_path / "out", "--json", "--images")
    trends = [json.loads(line)["eyes"][0]["change"] for line in result.stdout.splitlines()]
    dates = [[one["date"][:4] for trend in own for one in trend["earlier"]] for own in trends]
    assert dates == [[], ["2024"], ["2024", "2025"]]
    assert len(list(tmp_path.glob("out/*/OT-*.dcm"))) == 3
