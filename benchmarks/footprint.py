"""What is measured in fresh processes: memory, and the time to import and to start."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.libraries import LIBRARIES
from benchmarks.race import new_process

STATUS = Path("/proc/self/status")
FIRST_STEP = """
from benchmarks import cases, with_minigrad
with_minigrad.training(cases.cnn(64), False).run()
"""


def _resident(field):
    lines = dict(line.split(":", 1) for line in STATUS.read_text().splitlines())
    return 1024 * int(lines[field].split()[0])


def _peaks(name, work):
    bare, library = _resident("VmRSS"), LIBRARIES[name]
    import minigrad as mg

    compiled = name == "minigrad" and mg.kernels.compiled_available()
    with mg.use_kernels("numba") if compiled else contextlib.nullcontext():
        library.job(work.with_batch(1)).run()  # This loads all the code.
    loaded, job = _resident("VmRSS"), library.job(work)
    for _ in range(10):
        job.run()
    return _resident("VmHWM") - bare, _resident("VmHWM") - loaded


def peak_memory(name, work):
    """Peak bytes over ten steps: above the interpreter with NumPy, and above the loaded library."""
    with new_process() as process:
        return process.submit(_peaks, name, work).result()


def _seconds(code, **environment):
    timed = f"import time; start = time.perf_counter()\n{code}\nprint(time.perf_counter() - start)"
    done = subprocess.run(
        [sys.executable, "-c", timed],
        env=os.environ | environment,
        cwd=Path(__file__).parent.parent,
        capture_output=True,
        check=True,
    )
    return float(done.stdout)


def import_seconds(rounds):
    """The median times of `import minigrad`, which includes NumPy, and of `import numpy`."""
    with tempfile.TemporaryDirectory() as cache:  # Both from bytecode, as when installed.
        settings = {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        times = [
            [_seconds(f"import {name}", **settings) for name in ("minigrad", "numpy")]
            for _ in range(1 + rounds)
        ]
    return [statistics.median(column) for column in zip(*times[1:])]


def first_step_seconds():
    """From before the import to the end of the first CNN step: with an empty cache, then again."""
    with tempfile.TemporaryDirectory() as cache:
        return [_seconds(FIRST_STEP, NUMBA_CACHE_DIR=cache) for _ in range(2)]
