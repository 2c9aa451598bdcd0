"""Start-up, compile time and memory of `mg.jit`, each measured in a fresh process, on Linux."""

import argparse
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from benchmarks import cases
from benchmarks.race import make_jobs, new_process, use_two_cpus
from minigrad.kernels.cpu import memory

SMALL = ["tiny-mlp", "pinn", "cnn-1"]  # quick enough to call 10,000 times
FIRST_STEP = """
from benchmarks.with_minigrad import make_step, mg
step, batch = make_step("cnn")
mg.jit(step)(*batch)
"""


def in_new_process(function, *arguments):
    with new_process() as process:
        return process.submit(function, *arguments).result()


def call_seconds(job, calls):
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        job.run()
        times.append(time.perf_counter() - start)
    return times


def resident_megabytes(field):
    lines = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(lines[field].split()[0]) / 1e6


def first_calls(work):
    """The second call counts too: it may stage again, now that the optimiser has its state."""
    return call_seconds(make_jobs("jit", work)[0], 2)


def compile_seconds(work):
    """What the first three calls take beyond three later ones, with the compiler already loaded."""
    first_calls(cases.gru(3, 2))
    times = call_seconds(make_jobs("jit", work)[0], 6)
    return sum(times[:3]) - sum(times[3:])


def peak_megabytes(contender, work):
    """The peak of what a model, its optimiser and its step allocate; and the process's peak."""
    (earlier,) = make_jobs(contender, work)  # It loads all the code, and keeps its names interned.
    call_seconds(earlier, 6)
    resident = resident_megabytes("VmHWM")
    while memory.empty.__self__.blocks:  # Blocks that were lent before would go uncounted.
        time.sleep(memory.IDLE_SECONDS)
    tracemalloc.start()
    (job,) = make_jobs(contender, work)
    call_seconds(job, 3)
    gc.collect()
    tracemalloc.reset_peak()  # What staging left behind still counts; what it freed does not.
    call_seconds(job, 3)
    return tracemalloc.get_traced_memory()[1] / 1e6, resident


def resident_over_time(work):
    (job,), sizes = make_jobs("jit", work), []
    for call in range(1, 10_001):
        job.run()
        if call in (100, 1000, 10_000):
            sizes.append(resident_megabytes("VmRSS"))
    return sizes


def script_seconds(code, **environment):
    timed = f"import time; start = time.perf_counter()\n{code}\nprint(time.perf_counter() - start)"
    command, root = [sys.executable, "-c", timed], Path(__file__).parent.parent
    return float(subprocess.check_output(command, env=os.environ | environment, cwd=root))


# Each table yields its headings, then its rows.


def start_up(models):
    yield "Start-up", "Seconds"
    with tempfile.TemporaryDirectory() as cache:
        bytecode = {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}  # as if installed
        for code in "import numpy", "import minigrad":
            yield f"`{code}`", statistics.median(script_seconds(code, **bytecode) for _ in range(7))
        for kernels in "compiled", "cached":
            seconds = script_seconds(FIRST_STEP, MINIGRAD_CACHE_DIR=cache)
            yield f"import and first jitted CNN step, kernels {kernels}", seconds


def first_call(models):
    yield "Jitted, kernels cached", "First call, s", "Second call, s"
    for title, work in map(cases.MODELS.get, models or cases.MODELS):
        in_new_process(first_calls, work)  # This fills the cache.
        yield title, *in_new_process(first_calls, work)


def compiling(models):
    yield "Compiling", "n, s", "10 n, s", "Ratio"
    for title, make in [
        ("loop over GRUCell, n = 20 steps", lambda n: cases.gru(16, 20 * n)),
        ("MLP of width 16, n = 10 layers", lambda n: cases.mlp(32, *[16] * (10 * n + 1))),
        ("MLP of widths 8, 9, 10..., n = 5 layers", lambda n: cases.mlp(32, *range(8, 9 + 5 * n))),
    ]:
        small, large = (in_new_process(compile_seconds, make(n)) for n in (1, 10))
        yield title, small, large, large / small


def peak_memory(models):
    yield "Peak memory, MB", "jit", "plain", "Ratio", "Process, jit", "Process, plain"
    for title, work in map(cases.MODELS.get, models or cases.MODELS):
        jit, plain = (in_new_process(peak_megabytes, who, work) for who in ("jit", "plain"))
        yield title, jit[0], plain[0], jit[0] / plain[0], jit[1], plain[1]


def growth(models):
    yield "Resident memory under jit, MB", "100 calls", "1,000 calls", "10,000 calls"
    for title, work in map(cases.MODELS.get, models or SMALL):
        yield title, *in_new_process(resident_over_time, work)


TABLES = {table.__name__: table for table in (start_up, first_call, compiling, peak_memory, growth)}


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.footprint", description=__doc__)
    parser.add_argument("-t", "--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument(
        "-m", "--models", nargs="+", choices=cases.MODELS, help="default: all; for growth, a few"
    )
    args = parser.parse_args(argv)
    for name in args.tables:
        rows = TABLES[name](args.models)
        headings = next(rows)
        print(f"\n| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}")
        for title, *figures in rows:
            print(f"| {title} | {' | '.join(f'{x:.2f}' for x in figures)} |", flush=True)


if __name__ == "__main__":
    use_two_cpus()
    main()
