"""Timing: each library lives in a process of its own, and they take turns."""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np

from benchmarks.cases import Training
from benchmarks.libraries import LIBRARIES

TOLERANCE = 2e-4  # of the largest value in an array


class Pace(NamedTuple):
    rounds: int
    settle: float  # seconds, untimed, in which the last library's idle threads stop spinning
    burst: float  # seconds, timed


FULL, QUICK = Pace(5, 0.15, 0.15), Pace(1, 0, 0.01)

_job = None  # in a contestant's process


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _prepare(name, work):
    """Take on the work, and return its results: for training, the losses of three steps."""
    global _job
    _job = LIBRARIES[name].job(work)
    runs = 3 if isinstance(work, Training) else 1
    return _job and [array for _ in range(runs) for array in _job.read(_job.run())]


def _times(seconds):
    times, deadline = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        _job.run()
        times.append(time.perf_counter() - start)
    return times


def _turn(pace):
    warm = _times(pace.settle)
    return statistics.median(warm if warm[0] > 1 else _times(pace.burst))  # Once will do, if slow.


def _roofline():
    """The seconds that the machine's measured rates allow for the ops of the job."""
    import minigrad as mg

    with mg.Tape() as tape:
        _job.run()
    machine = mg.Hardware.measure()
    return tape.cost().seconds(mg.Hardware(machine.flops_per_second, machine.bytes_per_second))


def check_equal(label, results, expected):
    for index, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
        scale = TOLERANCE * np.abs(theirs).max(initial=0) if theirs.dtype.kind == "f" else 0
        if np.shape(ours) != theirs.shape or not np.all(np.abs(ours - theirs) <= scale):
            raise AssertionError(f"{label} disagree on result {index}: {ours} against {theirs}.")


class Race:
    """Use it in a `with` block, which ends the processes."""

    def __init__(self, names, pace):
        self.pace, self.processes = pace, {name: new_process() for name in names}

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.processes.values():
            process.shutdown()

    def ask(self, name, function, *arguments):
        return self.processes[name].submit(function, *arguments).result()

    def seconds(self, row, skip=()):
        """The median time of each library that has this work, and "roofline"."""
        entered, expected = [], None
        for name in self.processes:
            if name not in skip and (results := self.ask(name, _prepare, name, row.work)):
                entered.append(name)
                expected = expected or results
                check_equal(f"{row.name}: {name} and {entered[0]}", results, expected)
        turns = {name: [] for name in entered}
        for _ in range(self.pace.rounds):
            for name in entered:
                turns[name].append(self.ask(name, _turn, self.pace))
        medians = {name: statistics.median(times) for name, times in turns.items()}
        if "minigrad" in medians:
            medians["roofline"] = self.ask("minigrad", _roofline)
        return medians
