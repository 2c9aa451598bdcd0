"""The thread pool that shares a kernel's tasks.

The caller publishes a job in a shared array, the job state, and starts on it at once; workers claim
tasks as they arrive. They do so in compiled code, without the GIL, and poll for a moment before
they sleep, since waking a thread takes as long as a small kernel.
"""

import atexit
import os
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from minigrad.kernels.cpu.numba.runtime import atomics
from minigrad.kernels.cpu.numba.runtime.cache import OPTIONS, build
from minigrad.kernels.cpu.threads import recent_num_threads

UNCLAIMED, UNFINISHED, FRONT, BACK, FAILED, ENTRY, JOB, THREADS = FIELDS = range(8)
JobState = NDArray[np.int64]  # with a cell for each of these fields
JOB_STATE_TYPE = numba.int64[::1]
POLLS_BEFORE_SLEEP = 2000  # about a millisecond of a worker finding no task
SPINS_BEFORE_YIELD = 500_000  # a fifth of that, while the caller waits for the last tasks


@numba.njit(no_cpython_wrapper=True, **OPTIONS)  # type: ignore[untyped-decorator]
def _run_tasks(job_state: JobState, from_back: bool) -> bool:
    """Run tasks until all are claimed, and return whether there were any.

    Threads start from opposite ends, so each tends to meet the data that it wrote last time.
    """
    worked, (end, step) = False, (BACK, -1) if from_back else (FRONT, 1)
    while True:
        unclaimed = atomics.load(job_state, UNCLAIMED)
        if unclaimed == 0:
            return worked
        if atomics.compare_exchange(job_state, UNCLAIMED, unclaimed, unclaimed - 1):
            task = atomics.fetch_add(job_state, end, step)
            failed = atomics.run_task(job_state[ENTRY], job_state[JOB], task)
            atomics.fetch_add(job_state, FAILED, failed)
            atomics.fetch_add(job_state, UNFINISHED, -1)
            worked = True


@numba.njit(no_cpython_wrapper=True, **OPTIONS)  # type: ignore[untyped-decorator]
def share(job_state: JobState, entry: int, job: int, tasks: int) -> int:
    """Run `entry(job, task)` for each task, with any workers. Returns how many failed."""
    job_state[ENTRY], job_state[JOB] = entry, job
    job_state[FRONT], job_state[BACK] = 0, tasks - 1
    job_state[UNFINISHED], job_state[FAILED] = tasks, 0
    atomics.fetch_add(job_state, UNCLAIMED, tasks)  # From here on the workers see the job.
    _run_tasks(job_state, False)
    spins = 0
    while atomics.load(job_state, UNFINISHED) > 0:
        spins += 1
        if spins > SPINS_BEFORE_YIELD:  # A worker may be waiting for this very CPU.
            atomics.yield_cpu()
    return int(job_state[FAILED])


def _launch(job_state: JobState, _: int, address: int, tasks: int, arguments: Any) -> int:
    entry, job = atomics.pack_job(address, arguments)
    return int(share(job_state, entry, job, tasks))


def _poll(job_state: JobState, thread: int) -> None:
    polls = 0
    while polls < POLLS_BEFORE_SLEEP and thread < atomics.load(job_state, THREADS):
        polls = 0 if _run_tasks(job_state, thread % 2 == 1) else polls + 1
        atomics.yield_cpu()


class Launcher:
    """A compiled kernel, with the code that publishes its arguments as a job."""

    def __init__(self, kernel: Any, types: tuple[Any, ...]) -> None:
        (self.code,) = kernel.overloads.values()
        self.address = self.code.library.get_pointer_to_function(self.code.fndesc.llvm_func_name)
        signature = JOB_STATE_TYPE, *[numba.int64] * 3, numba.types.Tuple(types)
        self.checked = build(_launch, signature)
        (unchecked,) = self.checked.overloads.values()
        self.launch = self.checked if numba.config.BOUNDSCHECK else unchecked.entry_point


class ThreadPool:
    """The workers, their job state, and a lock that their one caller at a time holds."""

    def __init__(self) -> None:
        self.job_state = np.zeros(len(FIELDS), np.int64)
        self.in_use = threading.Lock()
        self.wakeups: list[threading.Lock] = []

    def wake(self, count: int) -> None:
        """Have `count` workers poll for tasks, and send any others to sleep."""
        self.job_state[THREADS] = count + 1
        while len(self.wakeups) < count:
            self._spawn()
        for wakeup in self.wakeups[:count]:
            if wakeup.locked():
                wakeup.release()

    def _spawn(self) -> None:
        poll = build(_poll, (JOB_STATE_TYPE, numba.int64))
        wakeup, thread = threading.Lock(), len(self.wakeups) + 1

        def serve() -> None:
            while wakeup.acquire():
                poll(self.job_state, thread)

        threading.Thread(target=serve, name="minigrad worker", daemon=True).start()
        self.wakeups.append(wakeup)


_pool = ThreadPool()
atexit.register(_pool.wake, 0)
if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=lambda: ThreadPool.__init__(_pool))


def with_workers(tasks: int, launch: Callable[..., object], *more: object) -> object:
    """Call `launch(job_state, threads, *more)`: with the pool, or alone if that is taken."""
    workers = min(tasks, recent_num_threads()) - 1 if tasks > 1 else 0
    if workers and not _pool.in_use.locked():
        with _pool.in_use:
            _pool.wake(workers)
            return launch(_pool.job_state, workers + 1, *more)
    return launch(np.zeros(len(FIELDS), np.int64), 1, *more)
