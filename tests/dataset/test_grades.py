"""A spreadsheet as people save it gives the same grades as a clean one, or a message that names the cause."""

from datetime import date, datetime

import openpyxl
import pytest

from amdnode.dataset.grades import Grades
from amdnode.support.errors import UserError

CLEAN = "patient,date,eye,amd,dr\n007,2026-03-31,R,dry,2\n007,2026-03-31,L,none,0\n"


def graded(path):
    entries = Grades(path, ["drusen"]).about({"patient": ["007"]}, date(2026, 3, 31))
    return {entry.cells["eye"]: (entry.cells.get("amd"), entry.cells.get("dr")) for entry in entries}


def saved(folder, text, encoding="utf-8"):
    (folder / "grades.csv").write_bytes(text.encode(encoding))
    return folder / "grades.csv"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("2026-03-31", "31-Mar-2026"),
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
        (CLEAN.replace("dry,2", "dry,R1"), "line 2: dr is 'R1'.*span two"),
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
