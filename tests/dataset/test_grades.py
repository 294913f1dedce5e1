"""A spreadsheet as people save it gives the same grades as a clean one, or a message that names the cause."""

from datetime import date, datetime

import openpyxl
import pytest

from amdnode.dataset.grades import Grades, read_grades
from amdnode.support.errors import UserError

CLEAN = "patient,date,eye,amd,dr\n007,2026-03-31,R,dry,2\n007,2026-03-31,L,none,0\n"


def graded(path):
    entries = Grades(read_grades(path, ["drusen"])[0]).about({"patient": ["007"]}, date(2026, 3, 31))
    return {entry.cells["eye"]: (entry.cells.get("amd"), entry.cells.get("dr")) for entry in entries}


def saved(folder, text, encoding="utf-8"):
    (folder / "grades.csv").write_bytes(text.encode(encoding))
    return folder / "grades.csv"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("2026-03-31", "31-Mar-2026"),
        CLEAN.replace("\n", "\0\n") + "\0\0",
        CLEAN.rstrip() + "\0",
        "Hospital No,Grade,patient,eye,amd,dr\nH1,consultant,7,R,dry,2\nH1,nurse,7,L,none,0",
        "\ufeffAudit of March\r\n;;\r\nPatient ID;Study date;Side;AMD grade;DR grade;Notes\r\n"
        '7;31.03.2026;OD;Intermediate;Moderate NPDR;"seen; again"\r\n7.0;31.03.2026;left; No ;0,0;\r\n;;;;;\r\n',
        "MRN\tDate\tAMD (right)\tRight DR\tAMD OS\tDR left eye\r007\t3/31/2026 09:15\tearly\t2\tnormal\tR0\r",
        CLEAN + "patient,date,eye,amd,dr\n007,2025-01-01,R,wet,4\n",
    ],
)
def test_a_table_gives_the_same_grades_however_it_was_typed(tmp_path, text):
    assert graded(saved(tmp_path, text)) == {"R": ("dry", "2"), "L": ("none", "0")}


def test_a_workbook_may_have_a_cover_sheet_numbers_dates_and_merged_cells(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Graded in clinic"])
    sheet = workbook.create_sheet()
    for row in (["Grades"], ["Patient", "Date", "Eye", "AMD", "DR"], [7.0, datetime(2026, 3, 31), "R", "dry", 2.0]):
        sheet.append([None, *row])
    sheet.append([None, None, None, "L", False, 0])
    sheet.merge_cells("B3:B4")
    sheet.merge_cells("C3:C4")
    sheet.cell(1_000_000, 5_000).number_format = "0"
    workbook.save(tmp_path / "grades.xlsx")
    assert graded(tmp_path / "grades.xlsx") == graded(saved(tmp_path, CLEAN))


def test_a_grade_that_was_not_given_is_no_healthy_one(tmp_path):
    table = saved(tmp_path, "patient,eye,amd,dr\n7,R,-,n/a\n7,L,?,ungradable")
    assert graded(table) == {"R": (None, None), "L": (None, None)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("dry,2", "dry,R4"), "line 2: dr is 'R4'"),
        ("patient,RE grade,LE grade\n7,R1M0,2", "grade is '2'. Use a grade such as R1M0"),
        ("patient,RE grade,LE grade\n7,R1M0,R1/R2", "grade is 'R1/R2'"),
        ("patient,RE grade,LE grade\n7,R1M0,R2M1?", "grade is 'R2M1\\?'"),
        ("patient,eye,R,M\n7,L,-1,0", "nhs_r is '-1'"),
        ("patient,eye,grade,M\n7,L,R1M1,0", "two columns give nhs_m"),
        (CLEAN.replace("dry,2", "dry,-1"), "dr is '-1'"),
        (CLEAN.replace("dry,2", "dry,<1"), "dr is '<1'"),
        (CLEAN.replace("dry", "wet?"), "amd is 'wet\\?'"),
        (CLEAN.replace("2026-03-31", "03/04/2026"), "whether the day comes first"),
        (CLEAN.replace("007", "1.23457E+11"), "has rounded the patient"),
        (CLEAN.replace("\n007", "\n"), "names no image, patient"),
        (CLEAN.replace("patient", "name"), "no line names the columns"),
        (CLEAN.replace("amd", "drusen"), "drusen is 'dry'. Give yes, no, or a mask's path"),
        (CLEAN.replace("dry", '"dry'), "a quote"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        graded(saved(tmp_path, text))


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(UserError, match="not UTF-8"):
        graded(saved(tmp_path, CLEAN, "utf-16"))


def screened(folder, text, *columns):
    entries = Grades(read_grades(saved(folder, text), [], columns)[0]).about({"patient": ["007"]}, None)
    return {entry.cells["eye"]: (entry.cells.get("nhs_r"), entry.cells.get("nhs_m")) for entry in entries}


@pytest.mark.parametrize(
    "text",
    [
        "Hospital No,RE grade,LE grade\n007,R2M1,U",
        "Hospital No.,NHS number,Right eye,Left eye\n7,943 476 5919,r2h m1 p0,Ungradable",
        "NHS No,R grade,L grade\n7,R2/M1,RU MU",
        "patient,R,L\n7,R2-M1,u",
        "patient,eye,R grade,M grade\n7,R,2,1.0\n7,L,U,U",
        "patient,eye,Retinopathy (R),Maculopathy (M)\n7,OD,R2,M1\n7,OS,U,U",
        "patient,RE R,RE M,L R,L M\n7,R2L,M1,U,U",
        "patient,R grade (right),M grade (right),R grade (left),M grade (left)\n7,R2,M1,U,U",
        "patient,Retinopathy R,Maculopathy R,Retinopathy L,Maculopathy L\n7,R2,M1,U,U",
    ],
)
def test_a_screening_programmes_grades_keep_their_scale_and_their_eye(tmp_path, text):
    assert screened(tmp_path, text) == {"R": ("R2", "M1"), "L": ("U", "U")}


@pytest.mark.parametrize(
    ("cells", "icdr"),
    [("R0M0,", "0"), ("R1M0,", None), ("R2M0,", None), ("R3AM0,", "4"), ("R3SM0,", None), ("R0M0,1", "1")],
)
def test_only_r0_and_active_r3_imply_an_icdr_grade(tmp_path, cells, icdr):
    (entry,), _ = read_grades(saved(tmp_path, f"image,grade,icdr\na.jpg,{cells}"), [])
    assert (entry.cells["nhs_r"], entry.cells["maculopathy"], entry.cells.get("dr")) == (cells[:2], "0", icdr)


def test_other_headings_can_be_mapped(tmp_path):
    text = "Akte,patient,Befund rechts,Befund links\n7,Doe,R1M0,R0"
    columns = "Akte=patient", "Patient=ignore", "befund rechts=right grade", "Befund links = left nhs_r"
    assert screened(tmp_path, text, *columns) == {"R": ("R1", "M0"), "L": ("R0", None)}
    for wrong, message in (("Akte", "write HEADING=MEANING"), ("Akte=name", "one of image"), ("x=eye", "no column x")):
        with pytest.raises(UserError, match=message):
            screened(tmp_path, text, *columns, wrong)
