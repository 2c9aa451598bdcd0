"""Which kernels run, and what happens when Numba cannot."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from minigrad.kernels import choose, reference, use_kernels
from minigrad.kernels import numpy as numpy_kernels

FLOAT32, LARGE = np.ones(1, np.float32), 10**9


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
    assert choose(LARGE, FLOAT32) is choose(LARGE, np.ones(1)) is compiled
    assert choose(1000, FLOAT32) is choose(10**6, np.ones(1)) is numpy_kernels
    with use_kernels("numba"):
        assert choose(1, FLOAT32) is compiled
        for dtype in np.float16, np.int32, ">f4":
            assert choose(LARGE, np.ones(1, dtype)) is numpy_kernels


def test_unknown_name_raises_at_once():
    with pytest.raises(ValueError, match=r"'reference'.*got 'cuda'"):
        use_kernels("cuda")


WITHOUT_NUMBA = """
import numpy as np
from minigrad import kernels
for _ in range(2):
    assert kernels.choose(10**9, np.ones(1, "float32")).__name__.endswith("numpy")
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


INTERRUPTED = """
import signal, sys
import minigrad as mg

class Finder:
    def find_spec(self, name, *_):
        if name == sys.argv[1]:
            sys.meta_path.remove(self)
            signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder())
x = mg.ones((300, 300), "float32")
try:
    exec(sys.argv[2])
except KeyboardInterrupt:
    print((x @ x / 300).sum().item(), mg.kernels.compiled_available())
"""


@pytest.mark.parametrize(
    ("module", "code", "is_compiled"),
    [
        ("numba.core.decorators", "(x @ x / 300)", True),
        ("numba.cpython.unicode", "(x @ x / 300)", True),
        ("numba.core.decorators", "import numba", False),
    ],
)
def test_ops_work_after_ctrl_c_inside_an_import_of_numba(
    compiled, module, code, is_compiled, monkeypatch, tmp_path
):
    if module.startswith("numba.cpython"):  # Numba imports it only to compile
        monkeypatch.setenv("MINIGRAD_CACHE_DIR", str(tmp_path))
    command = [sys.executable, "-c", INTERRUPTED, module, code]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.stdout.split() == ["90000.0", str(is_compiled)], run.stderr
    assert ("needs a restart" in run.stderr) != is_compiled


DROPPED = """
import {0}, minigrad as mg
del {0}.{1}
x = mg.ones((4, 8, 32, 32), "float32")
print(*(mg.conv2d(x, x[:, :, :3, :3]).max().item() for _ in range(2)))
"""


@pytest.mark.parametrize(
    "name", ["numba.core.caching.NullCache", "numba.cpython.unsafe.numbers.trailing_zeros"]
)
def test_a_numba_that_has_dropped_a_name_costs_one_warning(name):
    pytest.importorskip("numba")
    command = [sys.executable, "-W", "always", "-c", DROPPED.format(*name.rsplit(".", 1))]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (run.stdout, run.stderr.count("slower NumPy kernels")) == ("72.0 72.0\n", 1)
