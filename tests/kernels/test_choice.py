"""Which kernels run, and what happens when Numba cannot."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from minigrad import kernels
from minigrad.kernels import choose, reference, use_kernels
from minigrad.kernels import numpy as numpy_kernels

FLOAT32, LARGE = np.dtype(np.float32), 10**9


def test_blocks_nest_unwind_and_belong_to_one_thread():
    with use_kernels("reference"):
        with pytest.raises(KeyError), use_kernels("numpy"):
            assert choose(LARGE, FLOAT32) is numpy_kernels
            raise KeyError
        assert choose(1, FLOAT32) is reference
        with ThreadPoolExecutor(1) as other:
            assert other.submit(choose, 1, FLOAT32).result() is numpy_kernels
    assert choose(1, FLOAT32) is numpy_kernels


def test_auto_compiles_only_for_large_inputs_of_known_dtypes(compiled):
    assert choose(LARGE, FLOAT32) is choose(LARGE, np.dtype(np.float64)) is compiled
    assert choose(1000, FLOAT32) is choose(10**6, np.dtype(np.float64)) is numpy_kernels
    with use_kernels("numba"):
        assert choose(1, FLOAT32) is compiled
        for dtype in np.float16, np.int32, FLOAT32.newbyteorder():
            assert choose(LARGE, np.dtype(dtype)) is numpy_kernels


def test_unknown_name_raises_at_once():
    with pytest.raises(ValueError, match=r"'reference'.*got 'cuda'"):
        use_kernels("cuda")


@pytest.mark.parametrize("n, error", [(0, ValueError), (2.0, TypeError), (True, TypeError)])
def test_bad_thread_counts(n, error):
    with pytest.raises(error, match="set_num_threads"):
        kernels.set_num_threads(n)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_thread_count_follows_the_usable_cpus():
    cpus = os.sched_getaffinity(0)
    assert kernels.get_num_threads() == len(cpus)
    os.sched_setaffinity(0, [min(cpus)])
    try:
        assert kernels.get_num_threads() == 1
    finally:
        os.sched_setaffinity(0, cpus)


WITHOUT_NUMBA = """
import numpy as np
from minigrad import kernels
for _ in range(2):
    assert kernels.choose(10**9, np.dtype("float32")).__name__.endswith("numpy")
assert not kernels.compiled_available()
kernels.use_kernels("numba")
"""


@pytest.mark.parametrize(
    "failure, warnings",
    [
        ("ImportError('Numba needs an older NumPy')", 1),
        ("ModuleNotFoundError('No module named numba', name='numba')", 0),
    ],
)
def test_auto_falls_back_and_speaks_only_of_a_broken_numba(tmp_path, failure, warnings):
    (tmp_path / "numba.py").write_text(f"raise {failure}")
    run = subprocess.run(
        [sys.executable, "-W", "always", "-c", WITHOUT_NUMBA],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert run.stderr.count("slower NumPy kernels") == warnings
    assert "ImportError: use_kernels('numba') needs Numba" in run.stderr
