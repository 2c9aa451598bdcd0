import gc
import importlib.util
import os
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg

# With ten thousand tests in memory, the cycle collector's usual pace slows the whole run.
gc.set_threshold(50_000)

# The user's own cache of machine code is left alone, also by the processes that tests start.
os.environ["MINIGRAD_CACHE_DIR"] = str(Path(__file__).parent / ".pytest_cache" / "minigrad")


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skipped_without_a_wheel((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skipped_without_a_wheel((yield))


def skipped_without_a_wheel(report):
    """ONNX Runtime comes late to a new Python. Tests, examples and pages that import it skip."""
    lacks_it = report.failed and "No module named 'onnxruntime'" in report.longreprtext
    if lacks_it and not importlib.util.find_spec("onnxruntime"):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, "needs onnxruntime")
    return report


@pytest.fixture(autouse=True)
def seeded(doctest_namespace):
    """Every test starts from the same random state, and every doctest knows `mg` and `np`."""
    mg.manual_seed(0)
    doctest_namespace.update(mg=mg, np=np)
