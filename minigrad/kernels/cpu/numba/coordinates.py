"""The coordinates of true cells: count them, then let each task fill its own stretch of rows."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from minigrad.kernels.cpu import memory
from minigrad.kernels.cpu.numba.runtime import simd
from minigrad.kernels.cpu.numba.runtime.jit import Input, Output, kernel
from minigrad.kernels.types import Array
from minigrad.kernels.window import ceil_divide

TASK = 1 << 15  # cells
WORD = 64  # cells that are looked at together, as the bits of one integer


def argwhere(condition: Array) -> Array:
    cells, tasks = condition.ravel().view(np.uint8), ceil_divide(condition.size, TASK)
    bounds = np.zeros(tasks + 1, np.int64)
    _count(tasks, cells, bounds)
    bounds = bounds.cumsum()
    out = memory.empty((bounds[-1], condition.ndim), np.int64)
    _locate(tasks, cells, bounds, np.array(condition.shape), out.ravel())
    return out


@kernel
def _count(task: int, cells: Input, counts: Output) -> None:
    total = 0
    for first in range(task * TASK, min(task * TASK + TASK, len(cells)), WORD):
        total += simd.count(simd.bits(simd.load(cells, first, WORD, len(cells) - first) != 0))
    counts[task + 1] = total


@kernel
def _locate(task: int, cells: Input, bounds: Input, shape: Input, out: Output) -> None:
    rank, length = len(shape), shape[-1]
    at, end = bounds[task] * rank, bounds[task + 1] * rank
    line = line_end = 0  # A line runs along the last axis.
    for first in range(task * TASK, min(task * TASK + TASK, len(cells)), WORD):
        word = simd.bits(simd.load(cells, first, WORD, len(cells) - first) != 0)
        while word != 0 and at < end:  # `end` matters if another thread writes to the condition.
            cell = first + trailing_zeros(word)
            word &= word - 1
            if cell >= line_end:
                line = cell // length
                line_end = (line + 1) * length
            rest = line
            for axis in range(rank - 2, 0, -1):
                rest, out[at + axis] = divmod(rest, shape[axis])
            out[np.uint64(at)] = rest  # An unsigned index needs no test for being negative.
            out[np.uint64(at + rank - 1)] = cell - line_end + length
            at += rank
