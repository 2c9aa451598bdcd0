"""Products of matrices or stacks of them, without BLAS, whose idle threads slow ours down.

It is cut up as the convolutions' product is. But it needs no tables and reads either matrix
transposed, so a layer's weight is never copied whole.
"""

import math
from typing import Any

import numpy as np

from minigrad.kernels import memory
from minigrad.kernels import numpy as numpy_kernels
from minigrad.kernels.numba.gemm import DEPTH, PANEL, TASKS, TILE
from minigrad.kernels.numba.layout import contiguous
from minigrad.kernels.numba.runtime import simd
from minigrad.kernels.numba.runtime.jit import Input, Output, ceil_divide, inline, kernel
from minigrad.kernels.protocol import Array

HEIGHT = 22 * TILE  # the most rows in a task; twice that if its panels must be transposed


def matmul(a: Array, b: Array, bias: Array | None = None) -> Array:
    if not (a.size and b.size) or a.dtype == bool:
        return numpy_kernels.matmul(a, b, bias)
    stack, (rows, depth), columns = a.shape[:-2], a.shape[-2:], b.shape[-1]
    # Read across its rows, a large `a` falls out of the cache before its next use.
    a_flipped = a.strides[-2] == a.itemsize and (rows * depth <= 1 << 16 or columns <= 64)
    b_flipped = b.strides[-2] == b.itemsize
    a, b = _lines(a, a_flipped), _lines(b, b_flipped)
    bias = np.zeros(columns, a.dtype) if bias is None else contiguous(bias)

    matrices = math.prod(stack)
    strips = matrices * ceil_divide(columns, 16)
    tallest = 2 * HEIGHT if b_flipped else HEIGHT
    bands = max(ceil_divide(rows, tallest), min(ceil_divide(4, strips), ceil_divide(rows, 32)))
    height, breadth = TILE * ceil_divide(rows, TILE * bands), ceil_divide(strips * bands, TASKS)
    breadth = 16 * min(breadth, 8)
    out = memory.empty((matrices, rows, columns), a.dtype)
    tasks = matrices * ceil_divide(rows, height) * ceil_divide(columns, breadth)
    _matmul(tasks, a, b, bias, out, a_flipped, b_flipped, height, breadth)
    return out.reshape(*stack, rows, columns)


def _lines(x: Array, is_flipped: bool) -> Array:
    """The rows of all the matrices, or else their columns, one after another."""
    x = contiguous(x.swapaxes(-1, -2) if is_flipped else x)
    return x if x.ndim == 2 else x.reshape(-1, x.shape[-1])


@kernel
def _matmul(
    task: int,
    a: Input,
    b: Input,
    bias: Input,
    out: Output,
    a_flipped: bool,
    b_flipped: bool,
    height: int,
    breadth: int,
) -> None:
    (matrices, rows, columns), width, panel = out.shape, simd.lanes(a, 2), simd.scratch(a, PANEL)
    depth = a.size // (matrices * rows)
    down, along = (1, rows) if a_flipped else (depth, 1)
    band, strip = divmod(task, (columns + breadth - 1) // breadth)
    matrix, band = divmod(band, (rows + height - 1) // height)
    a, b = simd.tail(a, matrix * rows * depth), simd.tail(b, matrix * depth * columns)
    bottom, right = min(band * height + height, rows), min(strip * breadth + breadth, columns)
    length = (depth - 1) // ((depth - 1) // DEPTH + 1) // 8 * 8 + 8  # Panels of about one size.
    for front in range(0, depth, length):
        steps = min(length, depth - front)
        for j in range(strip * breadth, right, width):
            count = right - j
            if b_flipped:
                _pack_columns(b, j * depth + front, depth, min(count, width), steps, panel)
            else:
                for k in range(steps):
                    values = simd.load(b, (front + k) * columns + j, width, count)
                    simd.store(panel, k * width, values, width)
            initial = simd.load(bias, j, width, count)
            for i in range(band * height, bottom, TILE):
                sums = _tile(a, i * down + front * along, down, along, bottom - i, steps, panel)
                for row in range(min(TILE, bottom - i)):
                    at = (matrix * rows + i + row) * columns + j
                    before = simd.load(out, at, width, count) if front else initial
                    simd.store(out, at, before + sums[row], count)


@inline
def _pack_columns(b: Input, at: int, depth: int, count: int, steps: int, panel: Output) -> None:
    """Make `count` rows of `b`, from `at` on, the columns of the panel."""
    side, width = simd.lanes(b, 1), simd.lanes(b, 2)
    for left in range(0, width, side):
        done = steps // side * side if left + side <= count else 0
        for k in range(0, done, side):
            for i, line in enumerate(simd.load_transposed(b, at + left * depth + k, depth, side)):
                simd.store(panel, (k + i) * width + left, line, side)
        for k in range(done, steps):
            simd.store(panel, k * width + left, simd.full(b, 0, side), side)
            for j in range(left, min(left + side, count)):
                panel[k * width + j] = simd.item(b, at + j * depth + k)


@inline
def _tile(
    a: Input, at: int, down: int, along: int, rows: int, steps: int, panel: Input
) -> tuple[Any, ...]:
    """Six rows of `a` times the panel. Those beyond `rows` repeat the last one."""
    last, width = (rows - 1) * down, simd.lanes(a, 2)
    r1, r2, r3 = min(down, last), min(2 * down, last), min(3 * down, last)
    r4, r5 = min(4 * down, last), min(5 * down, last)
    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = simd.full(a, 0, width)
    for k in range(steps):
        column, b = simd.tail(a, at + k * along), simd.load(panel, k * width, width, width)
        sum0 += simd.item(column, 0) * b
        sum1 += simd.item(column, r1) * b
        sum2 += simd.item(column, r2) * b
        sum3 += simd.item(column, r3) * b
        sum4 += simd.item(column, r4) * b
        sum5 += simd.item(column, r5) * b
    return sum0, sum1, sum2, sum3, sum4, sum5
