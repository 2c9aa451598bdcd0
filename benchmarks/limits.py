"""How near each large jitted step comes to the machine's limits: python -m benchmarks.limits

The share of `sgemm` counts only the step's multiply-adds, against NumPy's float32 product of large
matrices, timed in turns with it. The speed-ups are estimates and not timings. They come from the
compiler's rough cycles and tasks for each loop, and ignore memory and Python.
"""

import argparse
import math
import statistics
from functools import partial
from unittest import mock

import numpy as np

import minigrad as mg
from benchmarks import cases
from benchmarks.__main__ import machine
from benchmarks.race import median_time, use_two_cpus, wait_until_idle
from benchmarks.with_minigrad import make_step
from minigrad.compiler.loops import Blocks, Loop, Repeat
from minigrad.kernels.cpu.launches import CYCLES_PER_LAUNCH, CYCLES_PER_TASK, Launches
from minigrad.kernels.cpu.target import CPU

LARGE = ["mlp", "cnn", "resnet", "gpt", "encoder", "lstm"]
THREADS = 8, 16
BARRIER = 5000  # cycles, to hand out a launch's tasks and to wait for the last
SIDE = 1024  # of the matrices


def cycles(waves, launches, threads):
    """Until the last thread is done. Each wave waits for the one before."""
    total = 0
    for steps in waves:
        if isinstance(repeat := steps[0], Repeat):
            turn = partial(cycles, [[step] for step in repeat.steps], launches)
            if isinstance(repeat, Blocks):
                total += math.ceil(repeat.turns / threads) * turn(1) + BARRIER * (threads > 1)
            else:
                total += repeat.turns * turn(threads)
        kernels = [launches.loops[x][0] for x in steps if isinstance(x, Loop)]
        costs = [kernel.cycles + CYCLES_PER_LAUNCH for kernel in kernels]
        tasks = [
            min(launches.code[kernel].units, max(1, kernel.cycles // CYCLES_PER_TASK))
            for kernel in kernels
        ]
        busy = min(threads, sum(tasks), max([1, *tasks, sum(costs) // (2 * CYCLES_PER_TASK)]))
        longest = max((cost / n * math.ceil(n / busy) for cost, n in zip(costs, tasks)), default=0)
        total += max(longest, sum(costs) / busy) + BARRIER * (busy > 1) if kernels else 0
    return total


def measure(name, turns, seconds):
    step, batch = make_step(name)
    flops, run = 2 * mg.estimate(partial(step, *batch)).macs, partial(mg.jit(step), *batch)
    with mock.patch.object(CPU, "program", autospec=True, side_effect=CPU.program) as compiles:
        for _ in range(3):
            run()
    waves = compiles.call_args.args[1].waves
    launches, matrix, rates = Launches(waves), cases.normal((SIDE, SIDE)), []
    for _ in range(turns):
        rates.append([])
        for work, job in (flops, run), (2 * SIDE**3, partial(np.matmul, matrix, matrix)):
            wait_until_idle()
            rates[-1].append(work / median_time(job, seconds) / 1e9)
    return [
        *(f"{statistics.median(column):.0f}" for column in zip(*rates)),
        f"{statistics.median(ours / sgemm for ours, sgemm in rates):.2f}",
        *(f"{cycles(waves, launches, 1) / cycles(waves, launches, n):.1f}" for n in THREADS),
    ]


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.limits", description=__doc__)
    parser.add_argument("-r", "--rows", nargs="+", choices=cases.MODELS, default=LARGE)
    parser.add_argument("-q", "--quick", action="store_true", help="3 short turns, not 15")
    args = parser.parse_args(argv)
    columns = ["GFLOP/s", "`sgemm`, GFLOP/s", "Share of `sgemm`"]
    columns += [f"Estimated speed-up on {n} threads" for n in THREADS]
    print(f"{machine()}\n\n| Jitted step | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in args.rows:
        cells = measure(name, *((3, 0.08) if args.quick else (15, 0.2)))
        print(f"| {cases.MODELS[name][0]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    use_two_cpus()
    main()
