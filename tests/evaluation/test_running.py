"""What one study passes on to the next."""

import pytest

from amdnode.domain.cameras import Exposure
from amdnode.domain.referral import Referral
from amdnode.evaluation import scoring
from amdnode.evaluation.cases import EyeCase, LabelledStudy
from amdnode.evaluation.running import Analysed
from amdnode.grading.files import shipped_protocol
from amdnode.nets.engine import Models
from tests.evaluation.test_scoring import photo, prediction


@pytest.mark.parametrize("threads", [1, 2, 64])
def test_dirt_is_learnt_from_the_same_earlier_studies_on_any_number_of_cores(monkeypatch, threads):
    given = {}

    def analyse(study, *_):
        (case,) = study.cases
        number = int(case.rows[0].patient)
        given[number] = [one.study for one in study.earlier]
        own = Exposure(device="camera", shape=(1, 1), study=number, patient=number, specks=())
        yield Analysed(Referral.NONE, [prediction()], {case: []}, exposures=(own,))

    monkeypatch.setattr(scoring, "analyse", analyse)
    studies = [LabelledStudy([EyeCase([photo(patient=str(number))])]) for number in range(12)]
    (results,) = scoring.run_studies(studies, Models(None, "cpu", threads), [shipped_protocol()])
    assert [result.case for result in results] == [study.cases[0] for study in studies]
    assert given == {number: list(range(number - 4)) for number in range(12)}
