"""`Cost.seconds()` against the clock, for every model: python -m benchmarks.roofline

The prediction comes from shapes and `Hardware.measure()`. A step is the plain one, with its
optimiser. The exit status is 1 if a prediction is off by more than a factor of two.
"""

import argparse
import functools
import time

import minigrad as mg
from benchmarks import cases
from benchmarks.with_minigrad import make_step
from minigrad.frontend.table import Table

INFERENCE = {"cnn": cases.cnn, "mobilenet": cases.mobilenet}  # also timed on one image


def runs(names):
    for name in names:
        step, batch = make_step(name)
        yield name, "training step", functools.partial(step, *batch)
        if name in INFERENCE:
            work = INFERENCE[name](1)
            model, image = work.model(mg.nn).eval(), mg.Tensor(work.batch()[0])
            yield name, "one image", mg.no_grad()(functools.partial(model, image))


def quickest(run, patience, clock):
    """The shortest of the runs that fit into `patience` seconds, after one that compiles."""
    run()
    times = []
    while len(times) < 3 or sum(times) < patience:
        start = clock()
        run()
        times.append(clock() - start)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", choices=cases.MODELS, default=[*cases.MODELS])
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each row")
    parser.add_argument(
        "--one-core", action="store_true", help="one thread, in CPU time: steady on a busy machine"
    )
    args = parser.parse_args()
    clock = time.process_time if args.one_core else time.perf_counter
    if args.one_core:
        mg.set_num_threads(1)

    machine, rows, ratios = mg.Hardware.measure(), [], []
    for name, work, run in runs(args.models):
        cost = mg.estimate(run)
        predicted, measured = cost.seconds(machine), quickest(run, args.seconds, clock)
        ratios.append(predicted / measured)
        figures = cost.flops / 1e6, cost.bytes / 1e6, predicted * 1e3, measured * 1e3, ratios[-1]
        rows.append([name, work, *(f"{figure:,.2f}" for figure in figures)])
    header = ["model", "work", "MFLOPs", "MB", "predicted ms", "measured ms", "ratio"]
    rates = (
        f"{machine.flops_per_second / 1e9:.0f} GFLOP/s, {machine.bytes_per_second / 1e9:.0f} GB/s, "
        f"{machine.seconds_per_op * 1e6:.1f} microseconds per op"
    )
    print(Table(header, rows, labels=2, notes=[rates]).text())
    return int(not all(0.5 <= ratio <= 2 for ratio in ratios))


if __name__ == "__main__":
    raise SystemExit(main())
