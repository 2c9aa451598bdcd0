"""The annotations say something: mypy rejects calls that cannot work."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """\
import numpy as np
import minigrad as mg

x = mg.ones((1, 1, 3, 3))
y: mg.Tensor = mg.exp(mg.conv2d(x, np.ones((1, 1, 2, 2)), [0.5])).sum() + 1
mg.conv2d("cat", {})  # rejected
mg.exp(1, 2, 3)  # rejected
x.no_such_method()  # rejected
"""


def test_mypy_rejects_wrong_calls_and_no_others(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    found = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("rejected")}
    assert {int(n) for n in re.findall(r"program.py:(\d+): error", found.stdout)} == wrong, found
