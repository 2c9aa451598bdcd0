import gc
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


@pytest.fixture(autouse=True)
def seeded(doctest_namespace):
    """Every test starts from the same random state, and every doctest knows `mg` and `np`."""
    mg.manual_seed(0)
    doctest_namespace.update(mg=mg, np=np)
