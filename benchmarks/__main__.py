"""Time minigrad beside PyTorch and JAX, and print the tables of docs/performance.md."""

import argparse
import contextlib
import fnmatch
import importlib.metadata
import importlib.util
import platform
import re
import statistics
import sys
from pathlib import Path

import minigrad as mg
from benchmarks import cases
from benchmarks.race import CONTENDERS, new_process, race, use_two_cpus

TABLES = {"models": ("Adam step", cases.MODELS), "ops": ("Lone op", cases.OPS)}
ROWS = cases.MODELS | cases.OPS
COLUMNS = "jit", "plain", "PyTorch", "JAX", "jit against the faster peer", "plain against PyTorch"


def parse(argv):
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "rows",
        nargs="*",
        default=["models"],
        help="tables (models, which is the default, and ops), patterns such as 'cnn*', or rows: "
        + ", ".join(ROWS),
    )
    parser.add_argument("-c", "--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("-q", "--quick", action="store_true", help="one short run, not three")
    args = parser.parse_args(argv)

    names = []
    for pattern in args.rows:
        found = TABLES[pattern][1] if pattern in TABLES else fnmatch.filter(ROWS, pattern)
        if not found:
            parser.error(f"no table or row is called {pattern!r}; --help lists them")
        names += found
    args.rows = [name for name in ROWS if name in names]
    args.contenders = [name for name in CONTENDERS if name in args.contenders]
    for name in args.contenders:
        if not importlib.util.find_spec(CONTENDERS[name]):
            parser.error(f"{name} is missing: install the [bench] extra, or leave it out with -c")
    return args


def machine():
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    versions = [f"Python {platform.python_version()}"]
    for package in "numpy", "numba", "torch", "jax":
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{package} {importlib.metadata.version(package)}")
    processor = found[1] if found else platform.machine()
    return f"{processor}, {mg.get_num_threads()} threads. {', '.join(versions)}."


def run(names, contenders, turns, seconds, rows=ROWS):
    """Each row's seconds for each contender, in new processes."""
    with contextlib.ExitStack() as stack:
        processes = {who: stack.enter_context(new_process()) for who in contenders}
        times = {}
        for name in names:
            times[name] = race(processes, name, rows[name][1], turns, seconds)
            figures = (f"{who} {1e3 * time:.3g}" for who, time in times[name].items())
            print(f"{name}: {', '.join(figures)}", file=sys.stderr)
    return times


def cells(runs):
    """The medians over the runs. Ratios are taken within a run, so the machine's drift cancels."""

    def milliseconds(who):
        if who not in runs[0]:
            return "-"
        return f"{float(f'{1e3 * statistics.median(run[who] for run in runs):.3g}'):g}"

    def ratio(ours, *peers):
        peers = [peer for peer in peers if peer in runs[0]]
        if ours not in runs[0] or not peers:
            return "-"
        return f"{statistics.median(min(run[p] for p in peers) / run[ours] for run in runs):.2f}"

    return *map(milliseconds, CONTENDERS), ratio("jit", "torch", "jax"), ratio("plain", "torch")


def main(argv=None):
    args = parse(argv)
    repeats, turns, seconds = (1, 3, 0.08) if args.quick else (3, 5, 0.2)
    runs = [run(args.rows, args.contenders, turns, seconds) for _ in range(repeats)]
    print(machine())
    for heading, rows in TABLES.values():
        if names := [name for name in args.rows if name in rows]:
            print(f"\n| {heading}, ms | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
        for name in names:
            print(f"| {rows[name][0]} | {' | '.join(cells([run[name] for run in runs]))} |")


if __name__ == "__main__":
    use_two_cpus()
    main()
