import os

import pytest
from hypothesis import settings

from amdnode.nets.engine import Models

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # torch's threads spin as they wait, and starve the other test process
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of the many commands that tests run compiles the package anew
os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"  # a timeout of weeks, as some machines set, overflows the hub's client
pytest.register_assert_rewrite("testkit")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def models():
    return Models()


@pytest.fixture(scope="session", autouse=True)
def _no_cache_in_the_home_folder(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("AMDNODE_CACHE", None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has every program and the real images, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("AMDNODE_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr[2]}"
    return report


def pytest_collection_modifyitems(items):
    """The longest files start first, so that no worker is left with one at the end."""
    first = ("test_site.py", "test_faults.py", "test_archive.py", "test_serve.py", "test_training.py")
    items.sort(key=lambda item: item.path.name not in first)
