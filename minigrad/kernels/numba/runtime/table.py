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

from minigrad.kernels.memory import CACHE_LINE
from minigrad.kernels.numba.runtime import atomics, thread_pool
from minigrad.kernels.numba.runtime.cache import OPTIONS, build
from minigrad.kernels.numba.runtime.thread_pool import JOB_STATE_TYPE, JobState

Words = NDArray[np.int64]
LENGTH, ENTRY, MOST_TASKS, TASKS, OPERANDS = range(5)  # the start of a row
FAILED, REACHED = range(2)  # a run's status: a loop may set the first, which ends the run
LARGE = 1 << 14  # cells, from which on it pays to start an array on a cache line
TASKS_PER_THREAD = 4  # so that a thread that is held up does not hold up the rest

# Where things lie in Python's lists and NumPy's arrays and dtypes, in bytes, by their C APIs.
HEAD = object.__basicsize__
ITEMS, TYPE = HEAD + 8, HEAD - 8
DATA, RANK, SHAPE, _, BASE, DTYPE, FLAGS = range(HEAD, HEAD + 56, 8)
SCALAR_TYPE, LETTERS, BIG_ENDIAN = HEAD, HEAD + 8, ord(">")
READY, OWNS_DATA, WRITEABLE = 0x101, 0x4, 0x400  # flags. The first is "C-contiguous" and "aligned".
HAS_PLAIN_COUNTS = HEAD == 16  # or else an object does not start with its count of references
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


@numba.njit(no_cpython_wrapper=True, **OPTIONS)  # type: ignore[untyped-decorator]
def _is_private(array: int) -> bool:
    """Whether nothing sees an array's memory but its one holder, and the list that it came in."""
    base, counts = atomics.peek(array + BASE), 0xFFFFFFFF
    if not HAS_PLAIN_COUNTS or atomics.peek(array) & counts > 2:
        return False
    if base and (atomics.peek(base + TYPE) != atomics.peek(array + TYPE)):
        return False
    if base and atomics.peek(base) & counts > 1:  # views refer to the base, not to one another
        return False
    is_owned = atomics.peek((base or array) + FLAGS) & OWNS_DATA
    return bool(is_owned and atomics.peek(array + FLAGS) & WRITEABLE)


def _bind(arrays: int, expected: Words, slots: Words, spare: Words) -> int:
    at = slot = 0
    while at < len(expected):
        array, rank = atomics.peek(atomics.peek(arrays + ITEMS) + 8 * slot), expected[at + 2]
        if atomics.peek(array + TYPE) != expected[at]:
            return slot
        dtype = atomics.peek(array + DTYPE)  # equal dtypes need not be one object
        is_swapped = atomics.peek(dtype + LETTERS) >> 16 & 0xFF == BIG_ENDIAN
        if atomics.peek(dtype + SCALAR_TYPE) != expected[at + 1] or is_swapped:
            return slot
        is_ready = atomics.peek(array + FLAGS) & READY == READY
        if atomics.peek(array + RANK) & 0xFFFF != rank or not is_ready:
            return slot
        size = 1
        for axis in range(rank):
            if atomics.peek(atomics.peek(array + SHAPE) + 8 * axis) != expected[at + 3 + axis]:
                return slot
            size *= expected[at + 3 + axis]
        slots[slot] = atomics.peek(array + DATA)
        spare[slot] = (size < LARGE or slots[slot] % CACHE_LINE == 0) and _is_private(array)
        at, slot = at + 3 + rank, slot + 1
    return -1


@functools.cache
def _compiled() -> tuple[Any, ...]:
    """Without Numba's dispatchers, as the types never vary."""
    words, word = numba.int64[::1], numba.int64
    launch = build(_run, (JOB_STATE_TYPE, words, words, word, word, word))
    bind = build(_bind, (word, words, words, words), nogil=False)
    return tuple(each.overloads[each.signatures[0]] for each in (launch, bind))


def run(table: Words, status: Words, start: int, stop: int, most_tasks: int) -> None:
    """Run the rows of `table[start:stop]`, none of which has more than so many tasks."""
    launch = _compiled()[0].entry_point
    if most_tasks == 1:
        launch(_UNUSED, table, status, start, stop, 1)
        return
    thread_pool.with_workers(
        most_tasks, lambda jobs, n: launch(jobs, table, status, start, stop, n)
    )


class Binder:
    """Fills `slots` with the addresses of arrays that should have these shapes and dtypes.

    Asking Python for the addresses would take longer than a small model's whole step.
    """

    def __init__(
        self, specs: Sequence[tuple[tuple[int, ...], np.dtype[Any]]], slots: Words
    ) -> None:
        rows = [(id(np.ndarray), id(d.type) * d.isnative, len(shape), *shape) for shape, d in specs]
        self.expected = np.array([word for row in rows for word in row], np.int64)
        self.slots, self.native = slots, _compiled()[1].entry_point
        self.spare = np.zeros(len(specs) + 1, np.int64)  # which may be overwritten; never the last

    def bind(self, arrays: list[Any]) -> int:
        """Gives the place of the first array that is not as expected, or -1."""
        return self.native(id(arrays), self.expected, self.slots, self.spare)  # type: ignore[no-any-return]

    def bind_slowly(self, arrays: list[Any]) -> None:
        """For arrays that are known to be right, of a dtype that `bind` cannot recognise."""
        self.slots[: len(arrays)], self.spare[:] = [x.ctypes.data for x in arrays], 0
