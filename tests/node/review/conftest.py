from contextlib import ExitStack, closing

import pytest

from testkit.console import GradingBench


@pytest.fixture
def clinic(tmp_path):
    """Makes a bench with these settings for graders."""
    with ExitStack() as stack:
        yield lambda **graders: stack.enter_context(
            closing(GradingBench(tmp_path, graders={"quality_percent": 0} | graders))
        )
