import gc

import numpy as np
import pytest

import minigrad as mg

# With ten thousand tests in memory, the cycle collector's usual pace slows the whole run.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded(doctest_namespace):
    """Every test starts from the same random state, and every doctest knows `mg` and `np`."""
    mg.manual_seed(0)
    doctest_namespace.update(mg=mg, np=np)
