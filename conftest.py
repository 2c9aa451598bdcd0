import numpy as np
import pytest

import minigrad as mg


@pytest.fixture(autouse=True)
def seeded(doctest_namespace):
    """Every test starts from the same random state, and every doctest knows `mg` and `np`."""
    mg.manual_seed(0)
    doctest_namespace.update(mg=mg, np=np)
