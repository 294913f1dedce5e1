"""`amdnode dataset --signed`: what graders signed in the console becomes the labels of the images that they saw."""

from contextlib import closing
from dataclasses import replace
from datetime import datetime

import pytest

from amdnode.dataset.signed import signed_entries
from amdnode.dataset.tables import read_corpus
from amdnode.domain.signed import SignedEye, SignedGrade
from amdnode.node.review import audit, grades
from amdnode.workers.local import run
from testkit import factory
from testkit.harness import Bench
from testkit.tools import amdnode

CLEAR = {"amd": "none", "areds": "1", "retinopathy": "R0", "maculopathy": "M0"}


@pytest.mark.parametrize(
    ("eye", "labels"),
    [
        ({"grades": CLEAR, "referral": "none"}, {"dr": "0", "keywords": "normal fundus", "diagnosis": "normal"}),
        ({"grades": CLEAR}, {"amd": "none", "keywords": None, "diagnosis": None}),
        ({"grades": CLEAR | {"retinopathy": "R1"}, "referral": "none"}, {"nhs_r": "R1", "dr": None, "keywords": None}),
        ({"grades": dict.fromkeys(CLEAR)}, {"nhs_r": "U", "nhs_m": "U", "amd": None, "maculopathy": None}),
        ({"grades": {"amd": "late", "oedema": "present"}}, {"amd": "wet", "diagnosis": None, "nhs_r": None}),
        ({"grades": {"amd": "late"}, "atrophic": True}, {"amd": "dry", "keywords": "geographic atrophy"}),
        ({"grades": {"amd": "none", "oedema": "present", "icdr": "severe"}}, {"diagnosis": "dme", "dr": "3"}),
        ({"grades": {"amd": "stage II", "retinopathy": "B"}, "referral": "none"}, {"amd": None, "nhs_r": None}),
    ],
)
def test_a_signed_grade_says_no_more_than_the_grader_did(eye, labels):
    eyes = (SignedEye(**{"laterality": "R", "referral": "review"} | eye),)
    signed = SignedGrade(version=1, revision=1, grader="a", signed=datetime(2026, 1, 1), eyes=eyes)
    (entry,) = signed_entries(signed, factory.result())
    assert {name: entry.cells.get(name) for name in labels} == labels


def test_the_folder_holds_each_eyes_final_grade_even_if_its_header_names_no_side(tmp_path, models):
    study = factory.study()
    with closing(Bench(tmp_path)) as bench:
        command = "dataset", "--signed", "--config", bench.config_file, "--out", tmp_path / "labelled"
        bench.take(factory.photograph(None, **study), factory.line(**study), factory.line())
        bench.work(lambda job: run(replace(job, order=replace(job.order, kinds={"sr"})), models, None, lambda _: None))
        right = SignedEye(laterality="R", grades={"amd": "late", "oedema": "present"}, referral="urgent")
        for version, grade in enumerate(("R1", "R2")):
            left = SignedEye(laterality="L", grades=CLEAR | {"retinopathy": grade}, referral="routine")
            submission = grades.Submission(
                study_uid=study["StudyInstanceUID"], revision=1, version=version, eyes=(right, left), comment="again"
            )
            grades.sign(bench.ledger, bench.config, "grader", submission)
        result = amdnode(*command)
        assert result.returncode == 0, result.stderr
        assert "exported signed grades" in [event["action"] for event in audit.trail(bench.ledger, audit.Filter())]
    corpus = read_corpus(tmp_path / "labelled")
    assert [(row.eye, row.nhs_r, row.nhs_m, row.amd) for row in corpus.photos] == [("L", "R2", "M0", "none")]
    assert [(row.eye, row.diagnosis) for row in corpus.scans] == [("R", "wet")]
