"""Running a table of launches in one native call, for `mg.jit`.

A row holds a function `entry(row, task)`, its tasks, and for each of its operands the address of a
slot and an offset in bytes. A slot holds an array's address, so that a row never has to change.
"""

import functools
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from minigrad.kernels.cpu.numba.runtime import atomics, thread_pool
from minigrad.kernels.cpu.numba.runtime.cache import build
from minigrad.kernels.cpu.numba.runtime.thread_pool import JOB_STATE_TYPE, JobState

Words = NDArray[np.int64]
LENGTH, ENTRY, MOST_TASKS, TASKS, OPERANDS = range(5)  # the start of a row
FAILED, REACHED = range(2)  # a run's status: a loop may set the first, which ends the run
TASKS_PER_THREAD = 4  # so that a thread that is held up does not hold up the rest
_UNUSED = np.zeros(0, np.int64)  # as the job state, where no loop is shared


def _run(
    job_state: JobState, table: Words, status: Words, start: int, stop: int, threads: int
) -> None:
    while start < stop and not status[FAILED]:
        tasks = min(table[start + MOST_TASKS], TASKS_PER_THREAD * threads if threads > 1 else 1)
        table[start + TASKS] = tasks = tasks // threads * threads if tasks > threads else tasks
        row = np.int64(table.ctypes.data) + 8 * start
        if tasks == 1:
            atomics.run_task(table[start + ENTRY], row, 0)
        else:
            thread_pool.share(job_state, table[start + ENTRY], row, tasks)
        start += table[start + LENGTH]
    status[REACHED] = start


@functools.cache
def _compiled() -> Any:
    """Without Numba's dispatcher, as the types never vary."""
    words, word = numba.int64[::1], numba.int64
    (code,) = build(_run, (JOB_STATE_TYPE, words, words, word, word, word)).overloads.values()
    return code


def run(table: Words, status: Words, start: int, stop: int, most_tasks: int) -> None:
    """Run the rows of `table[start:stop]`, none of which has more than so many tasks."""
    launch = _compiled().entry_point
    if most_tasks == 1:
        launch(_UNUSED, table, status, start, stop, 1)
        return
    thread_pool.with_workers(
        most_tasks, lambda jobs, n: launch(jobs, table, status, start, stop, n)
    )
