from contextlib import closing

import pytest

from testkit.harness import Bench


@pytest.fixture
def bench(tmp_path):
    with closing(Bench(tmp_path)) as bench:
        yield bench
