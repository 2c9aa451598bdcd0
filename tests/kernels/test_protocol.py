"""Every set has the kernels that `Kernels` declares, and mypy knows of no others."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

from minigrad.kernels import Kernels
from tests.helpers import KERNEL_SETS
from tests.kernels import fuzz

NAMES = [name for name in vars(Kernels) if not name.startswith("_")]
MISUSE = """
import numpy as np
from minigrad.kernels import choose
x = np.ones((2, 2))
choose(1, x.dtype).matmul(x, x)
choose(1, x.dtype).no_such_kernel(x)
choose(1, x.dtype).matmul("cat", x)
"""


@pytest.mark.parametrize("name", KERNEL_SETS)
def test_each_set_has_each_kernel(name):
    for kernel in NAMES:
        _, *declared = inspect.signature(getattr(Kernels, kernel)).parameters
        found = inspect.signature(getattr(fuzz.kernel_set(name), kernel)).parameters
        assert list(found) == declared


def test_mypy_rejects_an_unknown_kernel_and_a_wrong_argument(tmp_path):
    pytest.importorskip("mypy")
    (script := tmp_path / "misuse.py").write_text(MISUSE)
    command = [sys.executable, "-m", "mypy", script]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    errors = [line for line in run.stdout.splitlines() if "misuse.py" in line]
    assert len(errors) == 2, run.stdout + run.stderr
    assert 'no attribute "no_such_kernel"' in errors[0] and '"str"' in errors[1]
