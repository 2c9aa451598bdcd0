"""The thread pool that shares the tasks of a generated loop or of a Numba kernel.

The caller publishes a job in a shared array, the pool's state, and starts on it at once; workers
claim tasks as they arrive. They do so in native code, without the GIL, and poll for a moment before
they sleep, since waking a thread takes as long as a small kernel.
"""

import atexit
import os
import sys
import threading
from collections.abc import Callable

import numpy as np

from minigrad.kernels.cpu.codegen.routines import Routine, Word, native
from minigrad.kernels.cpu.threads import recent_num_threads

UNCLAIMED, UNFINISHED, FRONT, BACK, FAILED, ENTRY, JOB, THREADS = FIELDS = range(8)  # the state
POLLS_BEFORE_SLEEP = 2000  # about a millisecond of a worker finding no task
SPINS_BEFORE_YIELD = 500_000  # a fifth of that, while the caller waits for the last tasks
YIELD_CPU = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


def _claim_tasks(f: Routine, pool: Word, from_back: Word) -> Word:
    """Run tasks until all are claimed, and give whether there were any.

    Threads start from opposite ends, so each tends to meet the data that it wrote last time.
    """
    worked = f.variable(0)
    with f.loop(lambda: pool.atomic_load(UNCLAIMED)):
        f.return_if((unclaimed := pool.atomic_load(UNCLAIMED)).equals(0), worked)
        with f.when(pool.compare_exchange(UNCLAIMED, unclaimed, unclaimed - 1)):
            task = pool.fetch_add(from_back.select(BACK, FRONT), from_back.select(-1, 1))
            pool.fetch_add(FAILED, f.call(pool[ENTRY], pool[JOB], task))
            pool.fetch_add(UNFINISHED, -1)
            worked.set(1)
    return worked


def share(f: Routine, pool: Word, entry: Word, job: Word, start: Word, stop: Word) -> Word:
    """Run `entry(job, task)` for a range of tasks, and give how many failed. `pool` may be 0."""
    tasks, failed, spins = stop - start, f.variable(0), f.variable(0)
    with f.when(pool.equals(0) | (tasks < 2)):
        with f.range(start, stop) as task:
            failed.set(failed + f.call(entry, job, task))
        f.leave(failed)
    pool[ENTRY], pool[JOB], pool[FRONT], pool[BACK] = entry, job, start, stop - 1
    pool[UNFINISHED], pool[FAILED] = tasks, 0
    pool.fetch_add(UNCLAIMED, tasks)  # From here on the workers see the job.
    f.call(_claim_tasks, pool, 0)
    with f.loop(lambda: pool.atomic_load(UNFINISHED)):
        spins.set(spins + 1)
        with f.when(spins > SPINS_BEFORE_YIELD):  # A worker may be waiting for this very CPU.
            f.call(YIELD_CPU)
    return pool[FAILED]


def _poll(f: Routine, pool: Word, thread: Word) -> Word:
    python, polls = f.call("PyEval_SaveThread"), f.variable(0)
    with f.loop(lambda: (polls < POLLS_BEFORE_SLEEP) & (thread < pool.atomic_load(THREADS))):
        polls.set(f.call(_claim_tasks, pool, thread % 2).select(0, polls + 1))
        f.call(YIELD_CPU)
    return f.call("PyEval_RestoreThread", python)


class ThreadPool:
    """The workers, their state, and a lock that their one caller at a time holds."""

    def __init__(self) -> None:
        self.state = np.zeros(len(FIELDS), np.int64)
        self.address = self.state.ctypes.data
        self.in_use = threading.Lock()
        self.wakeups: list[threading.Lock] = []

    def wake(self, count: int) -> None:
        """Have `count` workers poll for tasks, and send any others to sleep."""
        self.state[THREADS] = count + 1
        while len(self.wakeups) < count:
            self._spawn()
        for wakeup in self.wakeups[:count]:
            if wakeup.locked():
                wakeup.release()

    def _spawn(self) -> None:
        poll, wakeup, thread = native(_poll), threading.Lock(), len(self.wakeups) + 1

        def serve() -> None:
            while wakeup.acquire():
                poll(self.address, thread)

        threading.Thread(target=serve, name="minigrad worker", daemon=True).start()
        self.wakeups.append(wakeup)


_pool = ThreadPool()
atexit.register(_pool.wake, 0)
if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=lambda: ThreadPool.__init__(_pool))


def with_workers(tasks: int, launch: Callable[..., int], *more: object) -> int:
    """Call `launch(pool, threads, *more)`: with the pool, or with 0 if that is taken."""
    workers = min(tasks, recent_num_threads()) - 1 if tasks > 1 else 0
    if workers and not _pool.in_use.locked():
        with _pool.in_use:
            _pool.wake(workers)
            return launch(_pool.address, workers + 1, *more)
    return launch(0, 1, *more)


def is_only_thread() -> bool:
    """Whether no other thread could be reading the caller's arrays. The workers read none."""
    return threading.active_count() == 1 + len(_pool.wakeups)
