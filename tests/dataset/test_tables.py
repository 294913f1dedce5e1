import pytest

from amdnode.dataset.keywords import plain_keywords
from amdnode.dataset.tables import read_corpus
from amdnode.support.errors import UserError
from testkit.tools import shared

CLEAN = "image,dataset,patient,split,eye,amd,dr\nimages/a.jpg,site,007,test,R,dry,\n"


def read(folder, text, encoding="utf-8"):
    (folder / "photos.csv").write_bytes(text.encode(encoding))
    return read_corpus(folder).photos


def test_an_empty_cell_is_unlabelled_and_ids_stay_text(tmp_path):
    (row,) = read(tmp_path, CLEAN)
    assert (row.image, row.patient, row.amd, row.dr) == (tmp_path / "images/a.jpg", "007", "dry", None)


def test_a_table_from_a_spreadsheet_reads_the_same(tmp_path):
    saved = 'Eyes\r\nImage, Dataset,Patient,Split,Eye,AMD,DR,,\r\n"images\\a.jpg", site ,007,Test,r,Dry\r\n,,,,\r\n'
    assert read(tmp_path, saved, "utf-8-sig") == read(tmp_path, CLEAN)


@pytest.mark.parametrize("delimiter", ";\t")
def test_other_delimiters_and_typed_forms_give_the_right_values(tmp_path, delimiter):
    typed = "image,dataset,patient,split,Fovea X,maculopathy,keywords\na.jpg,site,1,test,12.5,1.0,Normal\xa0fundus"
    (row,) = read(tmp_path, typed.replace(",", delimiter))
    assert (row.fovea_x, row.maculopathy, row.keywords) == (12.5, True, "normal fundus")


@pytest.mark.parametrize(
    ("typed", "normal", "other", "clouded"),
    [
        ("Normal", True, False, False),
        ("NAD.", True, False, False),
        ("healthy; no cataract", True, False, False),
        ("Dry AMD, mild NPDR", False, False, False),
        ("moderate non-proliferative retinopathy + lens dust", False, False, False),
        ("poor quality", False, False, True),
        ("abnormal fundus", False, True, False),
        ("AMD and glaucoma", False, True, False),
        ("normal fundus, early cataracts", False, True, True),
        ("no glaucoma", False, None, False),
        ("n/a", False, None, False),
        ("none", False, None, False),
        ("normal?", False, True, False),
        ("?AMD", False, False, False),
        ("normal, no DR but glaucoma", False, True, False),
        ("Normal; no DR. Vein occlusion", False, True, False),
        ("normal, no red reflex", False, True, False),
        ("normal, not gradable", False, False, True),
        ("normal, severe", False, True, False),
        ("AMD with vein occlusion", False, True, False),
        ("AMD/glaucoma", False, True, False),
        ("dry AMD with mild NPDR", False, False, False),
        ("AMD without DR", False, False, False),
    ],
)
def test_keywords_mean_what_a_grader_meant(tmp_path, typed, normal, other, clouded):
    for text in (typed, plain_keywords(typed) or ""):
        (row,) = read(tmp_path, f'image,dataset,patient,split,keywords\na.jpg,site,1,test,"{text}"')
        assert (row.is_normal, row.other_abnormality, row.clouded) == (normal, other, clouded)


@pytest.mark.parametrize(("column", "grade"), [("dr", 1), ("amd", "drusen"), ("maculopathy", 1)])
def test_a_grade_of_disease_outweighs_the_keyword_normal(tmp_path, column, grade):
    (row,) = read(tmp_path, f"image,dataset,patient,split,keywords,{column}\na.jpg,site,1,test,normal,{grade}")
    assert not row.is_normal


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("dry,", "dry,7"), "line 2: dr is '7'"),
        (CLEAN.replace("007", ""), "line 2: patient"),
        (CLEAN.replace("site", "site,north,x"), "more cells than columns"),
        (CLEAN.replace("patient", "who"), "no line names the columns"),
        (CLEAN.replace("amd", "dr"), "dr is there twice"),
    ],
)
def test_a_wrong_table_names_the_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


def test_no_patient_is_both_fitted_and_validated_on():
    corpus = read_corpus(shared("data"))
    fitted, validated = (
        {row.person for row in part.photos + part.scans} for part in map(corpus.select, ("fit", "validation"))
    )
    assert not fitted & validated
    assert len(validated) / len(fitted) == pytest.approx(1 / 6, abs=0.03)
