"""A site's own protocol files."""

import json

import pytest

from amdnode.grading.eyes import grade_eyes
from amdnode.grading.files import SHIPPED, load_protocol, outdated_copies, shipped_protocol
from amdnode.support.errors import UserError
from testkit import factory
from testkit.factory import reading, spots
from testkit.tools import amdnode, assert_valid

OWN_SCALE = """
name = "Clinic"
version = 3

[scales.blots]
title = "Blots près de la fovéa"
images = ["photograph"]
sign = "retinopathy"
needs_macula = true
grades = [
    { grade = "B0", referral = "none", meaning = "No blot" },
    { grade = "B1", referral = "urgent", meaning = "Two blots" },
]
rules = [{ name = "two blots", grade = "B1", lesions = ["haemorrhage"], at_least = 2 }]
"""


def edited(folder, name, old, new):
    text = (SHIPPED / name).read_text(encoding="utf-8")
    assert old in text
    (folder / name).write_text(text.replace(old, new, 1), encoding="utf-8")
    return folder


def test_an_edited_file_changes_the_grade_and_the_protocols_identity(tmp_path):
    own = load_protocol(edited(tmp_path, "nhs.toml", "at_least = 8", "at_least = 3"))
    sick = [reading(present=["retinopathy", "referable"], spots=spots("haemorrhage", count=3))]
    found = [grade_eyes(sick, [], one, 70)[0].verdicts["retinopathy"].grade.grade for one in (shipped_protocol(), own)]
    assert found == ["R1", "R2"]
    assert own.identity != shipped_protocol().identity


def test_a_new_file_adds_a_scale_and_an_empty_one_removes_its_namesakes(tmp_path):
    (tmp_path / "clinic.toml").write_text(OWN_SCALE, encoding="utf-8")
    (tmp_path / "areds.toml").touch()
    (eye,) = grade_eyes([reading(spots=spots("haemorrhage", count=2))], [], load_protocol(tmp_path), 70)
    assert list(eye.verdicts) == ["amd", "retinopathy", "maculopathy", "icdr", "blots"]
    assert str(eye.referral) == "urgent"


def test_a_file_as_windows_saves_it_is_the_same_protocol(tmp_path):
    text = (SHIPPED / "beckman.toml").read_text(encoding="utf-8")
    (tmp_path / "Beckman.TOML").write_text(text, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "._Beckman.TOML").write_bytes(b"\0\5\x16\7")
    assert load_protocol(tmp_path) == shipped_protocol()


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("nhs.toml", "at_least = 8", "atleast = 8", r"scales.retinopathy.rules\[2\].atleast is not a protocol key"),
        ("nhs.toml", "at_least = 8", "at_least = true", "valid integer"),
        ("nhs.toml", '["haemorrhage"]', '["hemorrhage"]', "use one of haemorrhage"),
        ("nhs.toml", 'lesions = ["haemorrhage"]', "", "needs a list of lesions"),
        ("nhs.toml", 'sign = "proliferative"', "", "a sign, lesions or both"),
        ("nhs.toml", 'sign = "proliferative"', 'sign = "oedema"', "no model gives the sign oedema"),
        ("nhs.toml", 'grade = "R3"\n', 'grade = "R4"\n', "gives R4"),
        ("nhs.toml", '"urgent"', '"soon"', "use one of none, routine"),
        ("nhs.toml", '"urgent"', '"none"', "mildest first"),
        ("nhs.toml", "R3, proliferative", "R3" * 40, "64 bytes"),
        ("nhs.toml", 'name = "NHS R/M"', "", "must start with name"),
        ("nhs.toml", "over_um = 125", "over_um = 1,25", "not valid TOML"),
        ("beckman.toml", '["photograph", "OCT"]', '["photograph"]', "must include OCT"),
        ("icdr.toml", 'code = "icdr-0", ', "", "its own code"),
        ("general.toml", "1800", "1.8", "disc_diameter_um = 1.8 is wrong"),
        ("general.toml", 'review_referral = "review"', 'review_referral = "none"', "review_referral"),
        ("general.toml", "youngest_amd_years = 50", "", "youngest_amd_years is missing"),
    ],
)
def test_a_mistake_is_refused_with_its_file_and_key(tmp_path, name, old, new, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        load_protocol(edited(tmp_path, name, old, new))


def test_a_folder_that_would_be_ignored_or_is_ambiguous_is_refused(tmp_path):
    (tmp_path / "nhs.toml.txt").touch()
    with pytest.raises(UserError, match=r"holds no \.toml"):
        load_protocol(tmp_path)
    (tmp_path / "nhs (1).toml").write_bytes((SHIPPED / "nhs.toml").read_bytes())
    with pytest.raises(UserError, match=r"both set scales\.retinopathy"):
        load_protocol(tmp_path)


def test_from_copying_the_files_to_a_valid_result(tmp_path):
    folder = tmp_path / "protocols"
    folder.mkdir()
    edited(folder, "nhs.toml", "R0, no retinopathy seen", "R0, kein Befund")
    (folder / "clinic.toml").write_text(OWN_SCALE, encoding="utf-8")
    assert amdnode("protocols", folder).returncode == 0
    assert (folder / "icdr.toml").read_bytes() == (SHIPPED / "icdr.toml").read_bytes()
    (image,) = factory.save(tmp_path, factory.photograph())
    summary = json.loads(amdnode("analyze", image, "--out", tmp_path / "out", "--protocols", folder, "--json").stdout)
    assert summary["eyes"][0]["blots"]["grade"] == "B0"
    assert "Clinic 3" in summary["made_by"]["protocol"]
    (report,) = tmp_path.glob("out/*/SR-*.dcm")
    assert b"kein Befund" in report.read_bytes()
    assert_valid(report)


def test_a_copy_from_an_earlier_release_keeps_its_referrals_and_is_named(tmp_path):
    shipped = (SHIPPED / "nhs.toml").read_text()
    old = shipped.replace("version = 2", "version = 1").replace('"R1", referral = "none"', '"R1", referral = "routine"')
    (tmp_path / "nhs.toml").write_text(old)
    (tmp_path / "icdr.toml").write_text("")
    (tmp_path / "oedema.toml").write_text((SHIPPED / "oedema.toml").read_text())
    assert str(load_protocol(tmp_path).scales["retinopathy"].grades[1].referral) == "routine"
    assert outdated_copies(tmp_path) == {tmp_path / "nhs.toml": SHIPPED / "nhs.toml"}
