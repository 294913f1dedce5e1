"""An image is dated by when it was made, and never by a clock that cannot be right."""

from datetime import datetime
from pathlib import Path

import pytest

from amdnode.ingest.header import Instance
from testkit.factory import item


@pytest.mark.parametrize(
    ("dates", "taken"),
    [
        ({"AcquisitionDateTime": "20200102101112.5+0100", "ContentDate": "20250302"}, "2020-01-02 10:11:12"),
        ({"AcquisitionDate": "20200102", "AcquisitionTime": "0930", "StudyDate": "20250302"}, "2020-01-02 09:30"),
        ({"SeriesDate": "20200102", "ContentDate": "20250302"}, "2020-01-02"),
        ({"AcquisitionDateTime": "20990102", "StudyDate": "20250302", "StudyTime": "08"}, "2025-03-02 08:00"),
        ({"AcquisitionDateTime": "19700101000512", "StudyDate": "20250302"}, "2025-03-02"),
        ({"AcquisitionDateTime": "20000101000512", "StudyDate": "20250302"}, "2025-03-02"),
        ({"StudyDate": "20990102"}, None),
        ({"StudyDate": "19990102", "PatientBirthDate": "20010101"}, None),
    ],
)
def test_the_first_believable_date_counts(dates, taken):
    instance = Instance(Path(), item(**dates))
    assert instance.taken == (taken and datetime.fromisoformat(taken))
    assert instance.clock_is_wrong == (taken is None)


def test_no_date_is_no_wrong_clock():
    assert not Instance(Path(), item()).clock_is_wrong


def test_age_is_that_on_the_day_of_the_image():
    header = item(PatientBirthDate="19720601", AcquisitionDateTime="20200102", ContentDate="20250302")
    assert Instance(Path(), header).age_years == 47
