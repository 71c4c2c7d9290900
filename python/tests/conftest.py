"""Libraries that the tests share. The tests run on the installed wheel, and not on the checkout."""

import os
from pathlib import Path

import models
import pytest

import tensor_tune

REPOSITORY = Path(__file__).parents[2]


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return refuse_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return refuse_skips((yield))


def refuse_skips(report):
    if report.skipped and os.environ.get("CI") and "needs a GPU" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"CI allows no skip: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    os.environ["TUNE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty one."""
    monkeypatch.setenv("TUNE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def dense(shared_cache):
    return tensor_tune.compile(models.dense(), tune=False)


@pytest.fixture(scope="session")
def rows(shared_cache):
    return tensor_tune.compile(models.dense(rows="rows"), tune=False, dims={"rows": (1, 40)})


@pytest.fixture(scope="session")
def summing_path(shared_cache):
    return tensor_tune.build(models.summing(), tune=False, state={"next": "total"}).library


@pytest.fixture(scope="session")
def slow_path(shared_cache):
    return tensor_tune.build(models.slow(), tune=False, threads=1).library
