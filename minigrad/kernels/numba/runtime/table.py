"""Running a table of launches in one native call, for `mg.jit`.

A row holds a function `entry(row, task)`, its tasks, and for each of its operands the address of a
slot and an offset in bytes. A slot holds an array's address, so that a row never has to change.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from minigrad.kernels.numba.runtime import atomics, thread_pool
from minigrad.kernels.numba.runtime.cache import build
from minigrad.kernels.numba.runtime.thread_pool import JOB_STATE_TYPE, JobState

Words = NDArray[np.int64]
LENGTH, ENTRY, MOST_TASKS, TASKS, OPERANDS = range(5)  # the start of a row
TASKS_PER_THREAD = 4  # so that a thread that is held up does not hold up the rest

# Where things lie in Python's tuples and NumPy's arrays and dtypes, in bytes, by their C APIs.
ITEMS, TYPE = tuple.__basicsize__, object.__basicsize__ - 8
DATA, RANK, SHAPE, _, _, DTYPE, FLAGS = range(object.__basicsize__, object.__basicsize__ + 56, 8)
SCALAR_TYPE, LETTERS, BIG_ENDIAN = object.__basicsize__, object.__basicsize__ + 8, ord(">")
READY = 0x101  # the flags "C-contiguous" and "aligned"
_UNUSED = np.zeros(0, np.int64)  # as the job state, where no loop is shared


def _run(job_state: JobState, table: Words, start: int, stop: int, threads: int) -> None:
    while start < stop:
        tasks = min(table[start + MOST_TASKS], TASKS_PER_THREAD * threads if threads > 1 else 1)
        table[start + TASKS] = tasks = tasks // threads * threads if tasks > threads else tasks
        row = np.int64(table.ctypes.data) + 8 * start
        if tasks == 1:
            atomics.run_task(table[start + ENTRY], row, 0)
        else:
            thread_pool.share(job_state, table[start + ENTRY], row, tasks)
        start += table[start + LENGTH]


def _bind(arrays: int, expected: Words, slots: Words) -> int:
    at = slot = 0
    while at < len(expected):
        array, rank = atomics.peek(arrays + ITEMS + 8 * slot), expected[at + 2]
        if atomics.peek(array + TYPE) != expected[at]:
            return slot
        dtype = atomics.peek(array + DTYPE)  # equal dtypes need not be one object
        is_swapped = atomics.peek(dtype + LETTERS) >> 16 & 0xFF == BIG_ENDIAN
        if atomics.peek(dtype + SCALAR_TYPE) != expected[at + 1] or is_swapped:
            return slot
        is_ready = atomics.peek(array + FLAGS) & READY == READY
        if atomics.peek(array + RANK) & 0xFFFF != rank or not is_ready:
            return slot
        for axis in range(rank):
            if atomics.peek(atomics.peek(array + SHAPE) + 8 * axis) != expected[at + 3 + axis]:
                return slot
        slots[slot] = atomics.peek(array + DATA)
        at, slot = at + 3 + rank, slot + 1
    return -1


@functools.cache
def _compiled() -> tuple[Any, Any]:
    words, word = numba.int64[::1], numba.int64
    return build(_run, (JOB_STATE_TYPE, words, word, word, word)), build(
        _bind, (word, words, words)
    )


def run(table: Words, start: int, stop: int, most_tasks: int) -> None:
    """Run the rows of `table[start:stop]`, none of which has more than so many tasks."""
    launch = _compiled()[0]
    if most_tasks == 1:
        launch(_UNUSED, table, start, stop, 1)
        return
    thread_pool.with_workers(most_tasks, lambda state, n: launch(state, table, start, stop, n))


def expectation(arrays: Sequence[tuple[tuple[int, ...], np.dtype[Any]]]) -> Words:
    """For `bind`: what arrays of these shapes and dtypes look like."""
    rows = [(id(np.ndarray), id(d.type) * d.isnative, len(shape), *shape) for shape, d in arrays]
    return np.array([word for row in rows for word in row], np.int64)


def bind(arrays: tuple[Any, ...], expected: Words, slots: Words) -> int:
    """Put each array's address in its slot. Gives the first that is not as expected, or -1.

    Asking Python for the addresses would take longer than a small model's whole step.
    """
    return int(_compiled()[1](id(arrays), expected, slots))
