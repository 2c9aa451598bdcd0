import re
import subprocess
import sys
from pathlib import Path

import pytest

from minigrad import demo
from minigrad.kernels import compiled_available
from tests.data.idx_files import write_digits

WITHOUT_NUMBA = """
import runpy, sys
sys.modules["numba"] = None
runpy.run_module("minigrad.demo", run_name="__main__")
"""


def test_the_demo_reaches_97_percent(capsys):
    demo.main([])
    out = capsys.readouterr().out
    right, count = map(int, re.search(r"held-out accuracy .*\((\d+) of (\d+)\)", out).groups())
    assert right / count >= 0.97
    assert "agree with finite differences" in out and "AvgPool2d" in out and "GFLOP/s" in out
    assert ("On compiled kernels" in out) == compiled_available()


def test_idx_files_without_numba(tmp_path):
    write_digits(tmp_path, 65, size=10)
    command = [sys.executable, "-c", WITHOUT_NUMBA, "--data", tmp_path]
    child = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    assert "65 images of 10x10" in child.stdout and "On NumPy" in child.stdout
    assert all(line.startswith("epoch") for line in child.stderr.splitlines())


@pytest.mark.parametrize(("size", "words"), [(None, "has no train-labels"), (3, "at least 4x4")])
def test_bad_data_ends_with_one_line(tmp_path, size, words):
    if size:
        write_digits(tmp_path, 5, size)
    with pytest.raises(SystemExit, match=f"^error: .*{words}.*$"):
        demo.main(["--data", str(tmp_path)])
