"""The compile cache and bounds checks. Each run is a new process, on a copy of the kernels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("numba")

ROOT = Path(__file__).parents[2]
PROBE = """
import numpy as np
from minigrad.kernels.cpu.numba.runtime import simd
from minigrad.kernels.cpu.numba.runtime.jit import Output, kernel
from minigrad.kernels.cpu.numba.runtime.other import number

@kernel
def write(task: int, out: Output):
    simd.store(out, 4, simd.full(out, number(), 8), 8)

out = np.zeros(12)
write(1, out[:LENGTH])
print(out[4])
"""
HELPER = "from minigrad.kernels.cpu.numba.runtime.jit import inline\nnumber = inline(lambda: {})"


@pytest.fixture
def folder(tmp_path):
    compiled = tmp_path / "minigrad/kernels/cpu/numba"
    shutil.copytree(
        ROOT / "minigrad/kernels", compiled.parents[1], ignore=lambda *_: ["__pycache__"]
    )
    shutil.copytree(ROOT / "minigrad/autograd", tmp_path / "minigrad/autograd")
    shutil.copytree(ROOT / "minigrad/compiler", tmp_path / "minigrad/compiler")
    shutil.copy(ROOT / "minigrad/_interrupts.py", tmp_path / "minigrad")
    shutil.copy(ROOT / "minigrad/engine.py", tmp_path / "minigrad")
    (compiled / "runtime/other.py").write_text(HELPER.format(1))
    (compiled / "probe.py").write_text("import sys\nLENGTH = int(sys.argv[1])" + PROBE)
    return compiled


def python(*arguments, cwd, **variables):
    inherited = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    inherited.pop("PYTHONPATH", None)
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, text=True
    )


def probe(folder, length="12", **variables):
    """What the probe printed, and whether it had to compile."""
    (folder.parents[2] / "__init__.py").touch()
    variables.setdefault("MINIGRAD_CACHE_DIR", str(folder / "cache"))
    run = python(
        "-m", "minigrad.kernels.cpu.numba.probe", length, cwd=folder.parents[3], **variables
    )
    return run.stdout.strip() or run.stderr.splitlines()[-1], run.stderr.count("compiling kernels")


def test_cache_is_used_but_never_stale_and_mends_itself(folder):
    assert probe(folder) == ("1.0", 1)
    assert probe(folder) == ("1.0", 0)
    assert probe(folder, "11", NUMBA_BOUNDSCHECK="1")[0].startswith("IndexError")

    (folder / "runtime/other.py").write_text(HELPER.format(22))
    assert probe(folder) == ("22.0", 1)

    for file in folder.glob("cache/*/*/*"):
        file.write_bytes(file.read_bytes()[:50])
    assert probe(folder) == ("22.0", 1)
    assert probe(folder) == ("22.0", 0)

    for file in folder.glob("cache/*/*/*"):  # The pickle stays sound, but not its code.
        content = file.read_bytes()
        file.write_bytes(content[:256] + bytes(512) + content[768:])
    assert probe(folder) == ("22.0", 1)
    assert probe(folder) == ("22.0", 0)


def test_nowhere_to_cache(folder):
    (folder / "cache").touch()  # Not even root can write inside a file.
    assert probe(folder) == ("1.0", 1)


def test_numbas_folder_serves_if_ours_is_not_set(folder, tmp_path):
    variables = {"MINIGRAD_CACHE_DIR": "", "NUMBA_CACHE_DIR": str(tmp_path / "chosen")}
    assert [probe(folder, **variables) for _ in range(2)] == [("1.0", 1), ("1.0", 0)]
    assert any(tmp_path.glob("chosen/*/*/*"))


CHECKED = """
from tests.kernels import fuzz
sets = [fuzz.kernel_set("numba")]
for kind, cases in dict(depthwise=60, conv=40, masked=40, pool=40, wide=2, many=8).items():
    for seed in range(cases):
        fuzz.check(kind, 4 * seed, sets)  # float32 only, for half the compiling
for seed in range(20):
    fuzz.compare(fuzz.planes(fuzz.np.random.default_rng(seed), fuzz.np.float32, (2, 2)), sets)
for m, k, n in (1, 1, 1), (5, 3, 23), (40, 37, 17), (17, 2051, 17), (3, 17_000, 2), (2100, 37, 70):
    a, b = (fuzz.np.ones(shape, "f4") for shape in [(m, k), (k, n)])
    for x, y in (a, b), (a.copy("F"), b.copy("F")), (a[::-1], fuzz.np.broadcast_to(b[0], b.shape)):
        assert (sets[0].matmul(x, y, b[0]) == k + 1).all()
sets[0].argwhere(fuzz.np.ones((3, 5, 7), bool))
"""


def test_kernels_stay_inside_their_arrays():
    run = python("-c", CHECKED, cwd=ROOT, NUMBA_BOUNDSCHECK="1", NUMBA_OPT="0")
    assert run.returncode == 0, run.stderr
