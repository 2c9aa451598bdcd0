"""An indirect matrix product (GEMM): every dense or grouped convolution, and both its gradients.

The matrices are never built. Each is an array with tables that say where its cells lie:

    out[out_rows[i] + j] = bias[j] + sum(a[a_rows[i] + a_depth[k]] * b[b_depth[k] + j] for each k)

With `a_rows` the corners of the windows and `a_depth` the offsets of their taps and channels, this
is a convolution. Swap the two and it is the weights' gradient. Leave rows out and it is masked.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from minigrad.kernels import memory
from minigrad.kernels.numba.layout import contiguous
from minigrad.kernels.numba.runtime import simd
from minigrad.kernels.numba.runtime.jit import Input, Output, ceil_divide, inline, kernel
from minigrad.kernels.protocol import Array, Limits

TILE = 6  # rows of two registers each: twelve sums, two of `b` and one of `a` fit in sixteen
DEPTH = 256  # rows in a panel of `b`, which then takes half of the first-level cache
PANEL = DEPTH * 16
TASKS = 16  # enough to keep the threads evenly busy
NO_LIMITS = (-math.inf, math.inf)


class Tables(NamedTuple):
    a_rows: Array
    a_depth: Array
    b_depth: Array
    out_rows: Array


class Groups(NamedTuple):
    """Independent products of `columns` columns each, and how far apart their matrices lie."""

    number: int
    columns: int
    a_step: int
    b_step: int
    out_step: int


class Block(NamedTuple):
    """The size of one task's block of the product."""

    rows: int
    columns: int
    depth: int


def multiply(
    a: Array,
    b: Array,
    out: Array,
    tables: Tables,
    groups: Groups,
    bias: Array | None = None,
    limits: Limits | None = None,
    accumulate: bool = False,
) -> None:
    """Write the product, plus the bias and clamped, to the rows of `out`; or add it to them."""
    block = _block_size(len(tables.a_rows), groups, max(1, len(tables.a_depth)))
    bias = np.zeros(groups.number * groups.columns, a.dtype) if bias is None else contiguous(bias)
    tasks, (low, high) = _count_tasks(tables, groups, block), map(float, limits or NO_LIMITS)
    arrays = a.ravel(), b.ravel(), out.reshape(1, -1), bias
    _product(tasks, *arrays, *tables, groups, block, low, high, accumulate)


def multiply_split_depth(a: Array, b: Array, tables: Tables, groups: Groups) -> Array:
    """Return a small product with a long sum. Tasks each take a stretch of the sum.

    Their parts are added in float64, so the error hardly grows with the batch.
    """
    rows, depth, columns = len(tables.a_rows), len(tables.a_depth), groups.number * groups.columns
    block = Block(_even_size(rows, 96 * TILE, TILE), _even_size(groups.columns, 64, 16), depth)
    blocks = _count_tasks(tables, groups, block)
    stretch = min(max(ceil_divide(depth * blocks, TASKS), 2 * DEPTH), 256 * DEPTH)
    parts = memory.empty((max(1, ceil_divide(depth, stretch)), rows * columns), a.dtype)
    block = block._replace(depth=max(1, ceil_divide(depth, len(parts))))
    arrays = a.ravel(), b.ravel(), parts, np.zeros(columns, a.dtype)
    _product(len(parts) * blocks, *arrays, *tables, groups, block, *NO_LIMITS, False)
    total = parts[0] if len(parts) == 1 else parts.sum(axis=0, dtype=np.float64).astype(a.dtype)
    return np.asarray(total.reshape(rows, columns))


def _even_size(n: int, most: int, multiple: int) -> int:
    """The size, a multiple of `multiple`, that cuts `n` into equal pieces of about `most`."""
    pieces = max(1, ceil_divide(n, most))
    return multiple * max(1, ceil_divide(n, pieces * multiple))


def _block_size(rows: int, groups: Groups, depth: int) -> Block:
    """Tall tasks, which use each panel many times, and narrow ones if that leaves too few."""
    height = _even_size(rows, TILE * (32 if depth * groups.columns > 4096 else 96), TILE)
    blocks = max(1, groups.number * ceil_divide(rows, height))
    width = _even_size(groups.columns, max(16, groups.columns * blocks // TASKS), 16)
    return Block(height, width, depth)


def _count_tasks(tables: Tables, groups: Groups, block: Block) -> int:
    """The tasks for each part of the depth."""
    row_blocks = ceil_divide(len(tables.a_rows), block.rows)
    return groups.number * row_blocks * ceil_divide(groups.columns, block.columns)


@kernel
def _product(
    task: int,
    a: Input,
    b: Input,
    parts: Output,
    bias: Input,
    a_rows: Input,
    a_depth: Input,
    b_depth: Input,
    out_rows: Input,
    groups: Groups,
    block: Block,
    low: float,
    high: float,
    accumulate: bool,
) -> None:
    """One block of the product, for one group, over one part of the depth."""
    task, column_block = divmod(task, (groups.columns + block.columns - 1) // block.columns)
    task, group = divmod(task, groups.number)
    part, row_block = divmod(task, (len(a_rows) + block.rows - 1) // block.rows)
    top, left, front = row_block * block.rows, column_block * block.columns, part * block.depth
    bottom = min(top + block.rows, len(a_rows))
    right = min(left + block.columns, groups.columns)
    back = min(front + block.depth, len(a_depth))
    a_shift, b_shift = group * groups.a_step, group * groups.b_step
    out_shift = part * parts.shape[1] + group * groups.out_step

    width, panel = simd.lanes(a, 2), simd.scratch(a, PANEL)
    panels = max(1, (back - front + DEPTH - 1) // DEPTH)
    for p in range(panels):
        start = front + (back - front) * p // panels
        stop = front + (back - front) * (p + 1) // panels
        adds = p > 0 or accumulate
        clamps = p == panels - 1 and (low > -math.inf or high < math.inf)
        for j in range(left, right, width):
            count = right - j
            for k in range(start, stop):  # Copied side by side, the rows of `b` stay in the cache.
                values = simd.load(b, b_shift + simd.item(b_depth, k) + j, width, count)
                simd.store(panel, (k - start) * width, values, width)
            biases = simd.load(bias, group * groups.columns + j, width, count)
            for i in range(top, bottom, TILE):
                sums = _tile(a, a_shift, a_rows[i:bottom], a_depth[start:stop], panel)
                for row in range(min(TILE, bottom - i)):
                    at = out_shift + simd.item(out_rows, i + row) + j
                    total = sums[row] + (simd.load(parts, at, width, count) if adds else biases)
                    simd.store(parts, at, simd.clamp(total, low, high) if clamps else total, count)


@inline
def _tile(a: Input, shift: int, rows: Input, depth: Input, panel: Input) -> tuple[Any, ...]:
    """Six rows of `a` times a panel of `b`. Nearly all of the time goes here."""
    last, width = len(rows) - 1, simd.lanes(a, 2)  # Missing rows repeat the last one.
    a0 = simd.tail(a, shift + simd.item(rows, 0))
    a1 = simd.tail(a, shift + simd.item(rows, min(1, last)))
    a2 = simd.tail(a, shift + simd.item(rows, min(2, last)))
    a3 = simd.tail(a, shift + simd.item(rows, min(3, last)))
    a4 = simd.tail(a, shift + simd.item(rows, min(4, last)))
    a5 = simd.tail(a, shift + simd.item(rows, min(5, last)))
    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = simd.full(a, 0, width)
    for k in range(len(depth)):
        at, b = simd.item(depth, k), simd.load(panel, k * width, width, width)
        sum0 += simd.item(a0, at) * b
        sum1 += simd.item(a1, at) * b
        sum2 += simd.item(a2, at) * b
        sum3 += simd.item(a3, at) * b
        sum4 += simd.item(a4, at) * b
        sum5 += simd.item(a5, at) * b
    return sum0, sum1, sum2, sum3, sum4, sum5
