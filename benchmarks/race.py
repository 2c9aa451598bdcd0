"""Timing: each contender lives in a process of its own, and they take turns."""

import ctypes
import importlib
import multiprocessing
import os
import platform
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np

import minigrad as mg
from benchmarks.cases import Training

TOLERANCE = 2e-4  # of the largest value in an array
CONTENDERS = {"jit": "minigrad", "plain": "minigrad", "torch": "torch", "jax": "jax"}  # libraries


class Job(NamedTuple):
    """One form of a piece of work. A contender is credited with its quickest form."""

    run: Callable  # does the work once, and waits for it
    read: Callable  # turns what `run` returned into a list of NumPy arrays, images as NCHW


_jobs = []  # in a contender's process


def use_two_cpus():
    """Confine this process and its children. Every library then starts two threads."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def make_jobs(contender, work):
    if hasattr(work, "jobs"):  # it is written once, for all the libraries
        return work.jobs(contender)
    module = importlib.import_module(f"benchmarks.with_{CONTENDERS[contender]}")
    return module.jobs(work, jit=True) if contender == "jit" else module.jobs(work)


def first_results(job, work):
    """What must agree: the losses of four training steps, or an op's output and gradients."""
    calls = 4 if isinstance(getattr(work, "inner", work), Training) else 1
    mg.manual_seed(0)
    return [array for _ in range(calls) for array in job.read(job.run())]


def check_equal(label, results, expected):
    for index, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
        scale = TOLERANCE * np.abs(theirs).max(initial=0) if theirs.dtype.kind == "f" else 0
        if np.shape(ours) != theirs.shape or not np.all(np.abs(ours - theirs) <= scale):
            with np.printoptions(threshold=8, edgeitems=1):
                raise AssertionError(f"{label} disagree on result {index}: {ours} and {theirs}.")


def wait_until_idle():
    """Thread pools spin for a while after their last job, which would slow the next contender."""
    for _ in range(50):
        start = time.process_time()
        time.sleep(0.02)
        if time.process_time() - start < 0.002:
            return


def _keep_freed_memory():
    """The peers' best setting of glibc's malloc: page faults slow PyTorch's CNN otherwise."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 512 << 20)


def _prepare(contender, work):
    if CONTENDERS.get(contender) != "minigrad":
        _keep_freed_memory()
    _jobs[:] = make_jobs(contender, work)
    results = [first_results(job, work) for job in _jobs]
    wait_until_idle()
    return results


def median_time(run, seconds):
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 3 or 1 :])  # The first calls wake the threads.


def _turn(seconds):
    times = [median_time(job.run, seconds) for job in _jobs]
    wait_until_idle()
    return times


def race(processes, name, work, turns, seconds):
    """The median seconds per call of each contender that can do `work`, once they all agree."""
    prepared = {who: process.submit(_prepare, who, work) for who, process in processes.items()}
    results = [(who, result) for who, future in prepared.items() for result in future.result()]
    for who, result in results[1:]:
        if not getattr(work, "draws", False) or CONTENDERS[who] == CONTENDERS[results[0][0]]:
            check_equal(f"{name}: {who} and {results[0][0]}", result, results[0][1])
    times = {who: [] for who, _ in results}
    for _ in range(turns):
        for who in times:
            times[who].append(processes[who].submit(_turn, seconds).result())
    return {who: np.median(times[who], axis=0).min() for who in times}
