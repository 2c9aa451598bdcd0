"""Checking many arrays and noting their addresses in one native call, for `mg.jit`.

Asking Python for the addresses would take longer than a small model's whole step.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from minigrad.compiler.memory import CACHE_LINE
from minigrad.kernels.cpu.numba.runtime import atomics
from minigrad.kernels.cpu.numba.runtime.cache import OPTIONS, build
from minigrad.kernels.cpu.numba.runtime.table import Words

LARGE = 1 << 14  # cells, from which on it pays to start an array on a cache line

# Where things lie in Python's lists and NumPy's arrays and dtypes, in bytes, by their C APIs.
HEAD = object.__basicsize__
ITEMS, TYPE = HEAD + 8, HEAD - 8
DATA, RANK, SHAPE, _, BASE, DTYPE, FLAGS = range(HEAD, HEAD + 56, 8)
SCALAR_TYPE, LETTERS, BIG_ENDIAN = HEAD, HEAD + 8, ord(">")
READY, OWNS_DATA, WRITEABLE = 0x101, 0x4, 0x400  # flags. The first is "C-contiguous" and "aligned".
HAS_PLAIN_COUNTS = HEAD == 16  # or else an object does not start with its count of references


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
def _compiled() -> Any:
    words = numba.int64[::1]
    (code,) = build(_bind, (numba.int64, words, words, words), nogil=False).overloads.values()
    return code


class Binder:
    """Fills `slots` with the addresses of arrays that should be like `specs`."""

    def __init__(self, specs: Sequence[Any], slots: Words) -> None:
        rows = [
            (id(np.ndarray), id(x.dtype.type) * x.dtype.isnative, x.ndim, *x.shape) for x in specs
        ]
        self.expected = np.array([word for row in rows for word in row], np.int64)
        self.slots, self.native = slots, _compiled().entry_point
        self.spare = np.zeros(len(specs) + 1, np.int64)  # which may be overwritten; never the last

    def bind(self, arrays: list[Any]) -> int:
        """Gives the place of the first array that is not as expected, or -1."""
        place: int = self.native(id(arrays), self.expected, self.slots, self.spare)
        return place

    def bind_slowly(self, arrays: list[Any]) -> None:
        """For arrays that are known to be right, of a dtype that `bind` cannot recognise."""
        self.slots[: len(arrays)], self.spare[:] = [x.ctypes.data for x in arrays], 0
