"""Which eyes and visits each figure counts, on made-up predictions."""

from pathlib import Path

import numpy as np
import pytest

from amdnode.dataset.tables import Box, Corpus, PhotoRow, ScanRow
from amdnode.domain.evidence import Analysis, Call, Quality, Reading, Score
from amdnode.domain.images import Kind
from amdnode.domain.lesions import DRUSEN, SUBRETINAL_FLUID, Finding, Lesion
from amdnode.domain.referral import Referral
from amdnode.evaluation import scans
from amdnode.evaluation.cases import EyeCase, LabelledStudy, find_studies
from amdnode.evaluation.predictions import Prediction
from amdnode.evaluation.running import Analysed
from amdnode.evaluation.scoring import score
from amdnode.evaluation.summary import confusion
from amdnode.grading.files import shipped_protocol
from amdnode.support.pictures import write_png

IMAGE = Path(__file__)  # any file that exists


def photo(eye="R", **labels):
    return PhotoRow(**{"image": IMAGE, "dataset": "site", "patient": "1", "split": "test"} | labels | sided(eye))


def scan(eye=None, **labels):
    return ScanRow(**{"image": IMAGE, "dataset": "site", "patient": "1", "split": "test"} | labels | sided(eye))


def sided(eye):
    return {"eye": eye} if eye else {}


def prediction(referral="none", r="R0", m="M0", amd="none", **more):
    grades = {"retinopathy": r, "maculopathy": m, "amd": amd}
    lowest = frozenset(scale for scale, grade in grades.items() if grade in ("R0", "M0", "none"))
    return Prediction(
        Referral.named(referral), Quality.USABLE, grades, lowest, abstained=None in grades.values(), **more
    )


def scored(*eyes):
    """Each eye is a row and its prediction."""
    cases, predictions = [EyeCase([row]) for row, _ in eyes], [given for _, given in eyes]
    analysed = Analysed(max(given.referral for given in predictions), predictions, {case: [] for case in cases})
    return score(LabelledStudy(cases), analysed, shipped_protocol())


def figures(*eyes):
    return {name: row[0] for name, row in scored(*eyes)[0].observations}


@pytest.mark.parametrize(
    ("labels", "counted"),
    [
        ({"dr": 0}, {"healthy_referred"}),
        ({"nhs_r": "R0", "nhs_m": "M0"}, {"healthy_referred"}),
        ({"keywords": "normal"}, {"healthy_referred"}),
        ({"dr": 0, "amd": "drusen"}, set()),
        ({"dr": 0, "keywords": "glaucoma"}, {"other_not_referred"}),
        ({"keywords": "glaucoma, myopia"}, {"other_not_referred", "other_but_glaucoma_not_referred"}),
        ({"amd": "none", "keywords": "diabetic retinopathy"}, set()),
        ({"dr": 1}, {"mild_dr_referred"}),
        ({"nhs_r": "R1", "nhs_m": "M0"}, {"mild_dr_referred"}),
        ({"dr": 1, "maculopathy": "1"}, {"referable_not_referred"}),
        ({"nhs_r": "R1", "nhs_m": "M1"}, {"referable_not_referred"}),
        ({"dr": 3}, {"referable_not_referred", "gravely_sick_not_referred"}),
        ({"nhs_r": "R3"}, {"referable_not_referred", "gravely_sick_not_referred", "proliferative_urgent"}),
        ({"nhs_r": "R0", "nhs_m": "U"}, {"ungradable_not_referred"}),
        ({"amd": "wet"}, {"gravely_sick_not_referred", "amd_staged_or_referred"}),
        ({}, set()),
    ],
)
def test_each_label_puts_an_eye_in_its_own_figures(labels, counted):
    watched = {"healthy_referred", "mild_dr_referred", "proliferative_urgent", "amd_staged_or_referred"}
    watched |= {f"{name}_not_referred" for name in ("other", "other_but_glaucoma", "referable", "gravely_sick")}
    assert figures((photo(**labels), prediction())).keys() & {*watched, "ungradable_not_referred"} == counted


def test_an_abstention_is_not_cleared_and_early_amd_is_found_without_a_referral():
    assert figures((photo(dr=0), prediction("review", r=None)))["healthy_referred"]
    assert figures((photo(amd="dry"), prediction(amd="early")))["amd_staged_or_referred"]
    assert not figures((photo(amd="dry"), prediction()))["amd_staged_or_referred"]


@pytest.mark.parametrize(("call", "found"), [(Call.UNSURE, True), (Call.ABSENT, False)])
def test_a_review_for_another_reason_does_not_find_wet_amd(call, found):
    given = prediction("review", scores={"neovascular": Score(0.1, call)})
    assert figures((photo(amd="wet"), given))["wet_amd_urgent_or_possible"] == found


def test_a_visit_is_healthy_only_if_both_eyes_are_and_cleared_only_if_both_are():
    healthy = (photo("R", dr=0), prediction())
    assert figures(healthy, (photo("L", dr=0), prediction("review")))["visit_healthy_referred"]
    assert not figures(healthy, (photo("L", dr=0), prediction()))["visit_healthy_referred"]
    assert not {"visit_healthy_referred", "visit_any_dr_auc"} & figures(healthy, (photo("L"), prediction())).keys()
    found_by_the_other_eye = figures((photo("R", dr=2), prediction()), (photo("L", dr=0), prediction("routine")))
    assert found_by_the_other_eye["referable_not_referred"]
    assert not found_by_the_other_eye["visit_referable_not_referred"]
    assert "visit_abstained" not in figures(healthy)


def test_a_visits_grade_is_referable_disease_then_ungradable_then_the_rest():
    visits = [
        (("R1", "R1"), ("U", None)),
        (("R2", "R1"), ("U", None)),
        (("R0", "R3"), ("R1", None)),
    ]
    results = [
        result
        for visit in visits
        for result in scored(
            *((photo(side, nhs_r=r), prediction(r=given)) for side, (r, given) in zip("RL", visit, strict=True))
        )
    ]
    matrices = confusion(results, shipped_protocol())["site"]

    def cells(matrix):
        rows = zip(matrix.reference, matrix.counts, strict=True)
        return {(true, given): n for true, row in rows for given, n in zip(matrix.amdnode, row, strict=True) if n}

    eyes = {("R1", "R1"): 1, ("U", "U"): 2, ("R2", "R1"): 1, ("R0", "R3"): 1, ("R1", "U"): 1}
    assert cells(matrices["eyes"]["retinopathy"]) == eyes
    assert cells(matrices["visits"]["retinopathy"]) == {("U", "U"): 1, ("R2", "U"): 1, ("R1", "R3"): 1}


def test_a_study_is_a_right_and_a_left_eye_of_one_visit():
    photos = [photo("R"), photo("R", camera="b"), photo("L"), photo("L", visit="later"), photo(None)]
    studies, _ = find_studies(Corpus(photos, [scan("R"), scan("L"), scan("R", patient="2", volume="v")]))
    assert [[len(case.rows) for case in study.cases] for study in studies] == [[2, 1], [1], [1], [1, 1], [1]]


def test_other_diseases_on_oct_are_neither_healthy_nor_amd():
    hole = figures((scan(finding="macular_hole"), prediction("urgent", amd="late", neovascular=True)))
    assert (hole["other_not_referred"], hole["other_called_amd"]) == (False, True)
    assert "other_not_referred" not in figures((scan(finding="suspected_wet"), prediction()))
    drusen = figures((scan(diagnosis="drusen"), prediction("review", amd=None, neovascular=True)))
    assert (drusen["drusen_called_wet_amd"], drusen["drusen_graded_no_amd"]) == (True, False)


def test_boxes_score_drusen_by_touch_and_atrophy_by_columns():
    atrophy = Lesion("atrophy", "Atrophy", None, (0, 0, 0))
    outlines = np.zeros((1, 50, 100), np.uint8)
    outlines[0, 12, 12], outlines[0, 40, 60:80] = 1, 2
    reading = Reading(Kind.OCT, None, Quality.USABLE, {}, findings=(Finding(DRUSEN, 1), Finding(atrophy, 1)))
    boxes = [
        Box(image=IMAGE, kind=kind, left=left, top=10, right=left + 9, bottom=20)
        for kind, left in (("soft_drusen", 10), ("soft_drusen", 30), ("hard_drusen", 40), ("atrophy", 75))
    ]
    given = prediction(scores={"atrophy": Score(0.7, Call.PRESENT)})
    observed = dict(scans.observe([scan(boxes=boxes)], given, Analysis(reading, outlines))[1])
    assert list(observed["soft_drusen_boxes_outlined"]) == [1, 2]
    assert list(observed["atrophy_columns_dice"]) == [2 * 5, 20 + 10]
    assert observed["atrophy_auc"] == (0.7, True)


def test_a_pool_counts_if_it_is_wide_and_is_found_if_a_quarter_of_it_is_outlined(tmp_path):
    true, outlines = np.zeros((40, 100), np.uint8), np.zeros((1, 40, 100), np.uint8)
    true[2:6, :20], true[10:14, :40], true[20:24, :40] = 2, 2, 2
    outlines[0, 2:6, :20], outlines[0, 10:14, :10], outlines[0, 20:24, :9] = 1, 1, 1
    write_png(tmp_path / "mask.png", true)
    row = scan(mask=tmp_path / "mask.png", mask_values="2", column_mm=0.01)
    reading = Reading(Kind.OCT, None, Quality.USABLE, {}, findings=(Finding(SUBRETINAL_FLUID, 1),))
    assert list(
        dict(scans.observe([row], prediction(), Analysis(reading, outlines))[1])["subretinal_fluid_pools_found"]
    ) == [1, 2]
