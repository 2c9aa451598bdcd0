"""Time whole scripts from starting Python to the result, with empty caches and with filled ones."""

import argparse
import compileall
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import minigrad as mg
from benchmarks.__main__ import machine
from benchmarks.race import CONTENDERS, check_equal, use_two_cpus

SCRIPTS = {
    "mlp": "`fit` with its defaults: a small MLP, 10,000 steps",
    "maml": "second-order MAML with `vmap`, 600 steps",
    "seq2seq": "attention seq2seq, 200 steps in about 60 shapes",
    "graph": "a graph network, 400 steps, each of a new size",
    "ode": "a neural ODE of 1,000 steps, 40 updates",
    "kalman": "a Kalman filter of 1,000 steps, 20 updates",
}
HEADINGS = {"jit": "minigrad", "plain": "without jit", "torch": "PyTorch", "jax": "JAX"}
CACHES = "MINIGRAD_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR"
EARLY = 3  # losses that must agree. Later ones drift apart, as rounding errors grow.
ROOT = Path(__file__).parents[2]


def parse(argv):
    parser = argparse.ArgumentParser("python -m benchmarks.scripts", description=__doc__)
    parser.add_argument("scripts", nargs="*", help=f"any of {', '.join(SCRIPTS)}; default: all")
    parser.add_argument(
        "-c",
        "--contenders",
        nargs="+",
        choices=CONTENDERS,
        default=["jit", "torch", "jax"],
        help="jit is minigrad's script as written, and plain, if asked for, the same without jit",
    )
    parser.add_argument("-r", "--repeats", type=int, default=3, help="default: 3")
    parser.add_argument("-q", "--quick", action="store_true", help="tiny problems, as a check")
    args = parser.parse_args(argv)

    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    for name in args.scripts:
        if name not in SCRIPTS:
            parser.error(f"no script is called {name!r}; --help lists them")
    args.scripts = [name for name in SCRIPTS if name in args.scripts or not args.scripts]
    args.contenders = [who for who in CONTENDERS if who in args.contenders]
    for who in args.contenders:
        if not importlib.util.find_spec(CONTENDERS[who]):
            parser.error(f"{who} is missing: install the [bench] extra, or leave it out with -c")
    return args


def commands(name, contenders, quick):
    """Python's arguments, for each contender that has a version of this script."""
    found = {}
    for who in contenders:
        if importlib.util.find_spec(module := f"{__package__}.{name}_{CONTENDERS[who]}"):
            wrapper = [f"{__package__}.without_jit"] if who == "plain" else []
            found[who] = ["-m", *wrapper, module, *(["--quick"] if quick else [])]
    return found


def run_script(arguments, cache):
    """The seconds until the script has printed its line of losses, and those losses."""
    settings = {variable: str(cache / variable) for variable in CACHES}
    settings["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"  # Else it keeps only slow ones.
    command = [sys.executable, "-u", *arguments]
    with tempfile.TemporaryFile("w+") as messages:
        start = time.perf_counter()
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=messages, cwd=ROOT, env=os.environ | settings
        ) as process:
            line = process.stdout.readline()
            seconds = time.perf_counter() - start
        if process.returncode or not line.split():
            messages.seek(0)
            raise RuntimeError(f"`{' '.join(command)}` gave no result:\n{messages.read()}")
    return seconds, np.array(line.split(), float)


def check_losses(label, losses, expected):
    if len(losses) != len(expected):
        raise AssertionError(f"{label} disagree: {len(losses)} losses and {len(expected)}.")
    if not np.isfinite([losses, expected]).all():
        raise AssertionError(f"{label}: a loss is not finite.")
    check_equal(label, [losses[:EARLY]], [expected[:EARLY]])


def race(name, versions):
    """Each contender's seconds on its first run and on its second. They take turns."""
    times, losses = {who: [] for who in versions}, {}
    with tempfile.TemporaryDirectory() as caches:
        for run in "first", "second":
            for who, arguments in versions.items():
                seconds, found = run_script(arguments, Path(caches, who))
                print(f"{name}, {who}, {run} run: {seconds:.2f} s", file=sys.stderr)
                times[who].append(seconds)
                losses[who, run] = found
                (other, _), expected = next(iter(losses.items()))
                check_losses(f"{name}: {who} and {other}", found, expected)
    return times


def cells(races, contenders):
    """The medians over the races. A ratio is taken within a race, so that drift cancels."""
    peers = [who for who in ("torch", "jax") if who in races[0]]

    def seconds(who):
        if who not in races[0]:
            return "-"
        return " / ".join(f"{time:.2f}" for time in np.median([r[who] for r in races], axis=0))

    def ratio(run):
        if "jit" not in races[0] or not peers:
            return "-"
        ratios = (min(r[peer][run] for peer in peers) / r["jit"][run] for r in races)
        return f"{statistics.median(ratios):.2f}"

    return *map(seconds, contenders), ratio(0), ratio(1)


def main(argv=None):
    args = parse(argv)
    compileall.compile_dir(Path(mg.__file__).parent, quiet=1)  # as pip has done for the peers
    races = {name: [] for name in args.scripts}
    for _ in range(args.repeats):
        for name in args.scripts:
            races[name].append(race(name, commands(name, args.contenders, args.quick)))

    columns = *map(HEADINGS.get, args.contenders), "Ratio, first run", "Ratio, second run"
    print(machine())
    print(f"\n| Script: seconds, first / second run | {' | '.join(columns)} |")
    print(f"|---|{'--:|' * len(columns)}")
    for name in args.scripts:
        title = f"{name}, quick" if args.quick else SCRIPTS[name]
        print(f"| {title} | {' | '.join(cells(races[name], args.contenders))} |")


if __name__ == "__main__":
    use_two_cpus()
    main()
