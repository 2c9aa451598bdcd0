"""An indirect matrix product (GEMM): every `@`, every dense convolution, and their gradients.

The matrices are never built. Each is an array with tables that say where its cells lie:

    out[out_rows[i] + j] = bias[j] + sum(a[a_rows[i] + a_depth[k]] * b[b_depth[k] + j] for each k)

With `a_rows` the corners of the windows and `a_depth` the offsets of their taps and channels, this
is a convolution. Swap the two and it is the weights' gradient. Leave rows out and it is masked.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minigrad.engine import accurate_sum
from minigrad.kernels.cpu import processor
from minigrad.kernels.cpu.numba.layout import contiguous
from minigrad.kernels.cpu.numba.runtime import rows, simd
from minigrad.kernels.cpu.numba.runtime.jit import Input, Output, cut, inline, kernel
from minigrad.kernels.types import Array, Limits
from minigrad.kernels.window import Ints, ceil_divide

TILE = 6  # rows of two registers each: twelve sums, two of `b` and one of `a` fit in sixteen
DEPTH = 256  # rows in a panel of `b`, which then takes half of the first-level cache
PANEL, SUMS = DEPTH * 32, TILE * 32  # cells, for the widest strip
TASKS = 16  # enough to keep the threads evenly busy
NO_LIMITS = (-math.inf, math.inf)

# Tables may hold several products end to end: each has rows top:bottom, and the depth front:back.
Pieces = Sequence[tuple[int, int, int, int]]


class Tables(NamedTuple):
    a_rows: Array
    a_depth: Array
    b_depth: Array
    out_rows: Array
    groups: Array  # a row for each independent product: where it starts in a, b, out and bias
    columns: int
    b_step: int = 1  # between the columns of `b`. If it is not 1, `b_depth` must count 0, 1, 2, ...


class Product(NamedTuple):
    """The tables, cut into tasks. Each takes one band, so many groups and so many columns."""

    tables: Tables
    bands: Array  # a row for each: (top, bottom) in the rows, (front, back) in the depth, its part
    groups: int
    columns: int
    tasks: int
    parts: int  # of a long sum, each with an `out` of its own
    slots: Ints  # There for its length, a strip's bytes over 32, which Numba compiles for.


def split(tables: Tables, pieces: Pieces = ()) -> Product:
    """Tall tasks, which use each panel many times; narrow or short ones if that leaves too few."""
    groups, rows, columns = len(tables.groups), len(tables.a_rows), tables.columns
    pieces = pieces or [(0, rows, 0, len(tables.a_depth))]
    deepest = max(back - front for *_, front, back in pieces)
    tallest = TILE * (32 if deepest * columns > 4096 else 96)
    strip = _strip(tables)
    tallest = min(tallest, max(32, ceil_divide(rows * groups * ceil_divide(columns, strip), 4)))
    bands = [band for piece in pieces for band in _bands(tallest, *piece, 0)]
    width = _even_size(columns, min(max(strip, columns * groups * len(bands) // TASKS), 256), strip)
    is_small = min(rows, tallest) * width * deepest < 1 << 20  # not worth a task for each group
    return _as_tasks(tables, bands, ceil_divide(groups, TASKS) if is_small else 1, width, 1)


def split_depth(tables: Tables, pieces: Pieces = ()) -> Product:
    """For a small product with a long sum. Tasks each take a part, so that it cannot drift.

    Here the pieces may write to the same rows, and are added up too.
    """
    pieces = pieces or [(0, len(tables.a_rows), 0, len(tables.a_depth))]
    tallest, width = 96 * TILE, _even_size(tables.columns, 64, _strip(tables))
    blocks = ceil_divide(max(bottom - top for top, bottom, *_ in pieces), tallest)
    blocks *= len(tables.groups) * ceil_divide(tables.columns, width)
    longest = min(max(ceil_divide(len(tables.a_depth) * blocks, TASKS), 2 * DEPTH), 256 * DEPTH)
    parts = []
    for top, bottom, front, back in pieces:
        length = _even_size(back - front, longest, 1)
        parts += [(top, bottom, k, min(k + length, back)) for k in range(front, back, length)]
    bands = [band for part, ends in enumerate(parts) for band in _bands(tallest, *ends, part)]
    return _as_tasks(tables, bands, 1, width, len(parts))


def _strip(tables: Tables) -> int:
    """The float32 columns in a tile: two registers' worth, or one if that holds them all."""
    return processor.REGISTER_BYTES // 2 if tables.columns > 16 else 16


def _bands(tallest: int, top: int, bottom: int, *rest: int) -> list[Ints]:
    height = _even_size(bottom - top, tallest, TILE)
    return [(i, min(i + height, bottom), *rest) for i in range(top, bottom, height)]


def _even_size(n: int, most: int, multiple: int) -> int:
    """The size, a multiple of `multiple`, that cuts `n` into equal pieces of about `most`."""
    pieces = max(1, ceil_divide(n, most))
    return multiple * max(1, ceil_divide(n, pieces * multiple))


def _as_tasks(tables: Tables, bands: list[Ints], groups: int, width: int, parts: int) -> Product:
    each = ceil_divide(len(tables.groups), groups) * ceil_divide(tables.columns, width)
    table = np.array(bands, np.int64).reshape(-1, 5)
    slots = (0,) * (_strip(tables) // 8)
    return Product(tables, table, groups, width, len(bands) * each, parts, slots)


def multiply(
    a: Array,
    b: Array,
    out: Array,
    product: Product,
    bias: Array | None = None,
    limits: Limits | None = None,
    accumulate: bool = False,
) -> None:
    """Write the product, plus the bias and clamped, to the rows of `out`; or add it to them."""
    bias, (low, high) = out.ravel()[:0] if bias is None else contiguous(bias), limits or NO_LIMITS
    arrays = a.ravel(), b.ravel(), out.reshape(product.parts, -1), bias
    _product(product.tasks, *arrays, product, float(low), float(high), accumulate)


def add_up(a: Array, b: Array, shape: Ints, product: Product) -> Array:
    """The sum of the parts of a product from `split_depth`."""
    parts = np.zeros((product.parts, *shape), a.dtype)
    if product.parts:
        multiply(a, b, parts, product)
    total: Array = parts[0] if product.parts == 1 else accurate_sum(parts, (0,))
    return total


@kernel
def _product(
    task: int,
    a: Input,
    b: Input,
    parts: Output,
    bias: Input,
    product: Product,
    low: float,
    high: float,
    accumulate: bool,
) -> None:
    tables = product.tables
    task, columns = cut(task, tables.columns, product.columns)
    task, groups = cut(task, len(tables.groups), product.groups)
    top, bottom, front, back, part = product.bands[task]
    slots, panel, sums = product.slots, simd.scratch(a, PANEL), simd.scratch(a, SUMS)
    width = simd.times(simd.lanes(a, 1), slots)
    panels = max(1, (back - front + DEPTH - 1) // DEPTH)
    length = ((back - front + panels - 1) // panels + 7) // 8 * 8  # Panels of about one size.
    for group in groups:
        starts = tables.groups[group]
        matrix, out = a[starts[0] :], parts[part][starts[2] :]
        for p in range(panels):
            start, stop = front + p * length, min(front + p * length + length, back)
            adds, depth = p > 0 or accumulate, tables.a_depth[start:stop]
            clamps = p == panels - 1 and (low > -math.inf or high < math.inf)
            for j in range(columns.start, columns.stop, width):
                count, strip = columns.stop - j, b[starts[1] + j * tables.b_step :]
                if tables.b_step == 1:
                    _pack_rows(strip, tables.b_depth[start:stop], count, panel, slots)
                else:
                    step = tables.b_step
                    _pack_columns(strip[start:], step, len(depth), count, panel, slots)
                biases = simd.full(a, 0, width)
                if len(bias):
                    biases = simd.load(bias, starts[3] + j, width, count)
                for i in range(top, bottom, TILE):
                    _tile(matrix, tables.a_rows[i:bottom], depth, panel, sums, slots)
                    for row in range(min(TILE, bottom - i)):
                        at = simd.item(tables.out_rows, i + row) + j
                        total = simd.load(sums, row * width, width, width)
                        total += simd.load(out, at, width, count) if adds else biases
                        total = simd.clamp(total, low, high) if clamps else total
                        simd.store(out, at, total, count)


@inline
def _pack_rows(b: Input, places: Input, count: int, panel: Output, slots: Ints) -> None:
    """Copied side by side, the rows of `b` stay in the cache."""
    width = simd.times(simd.lanes(b, 1), slots)
    for k in range(len(places)):
        simd.store(panel, k * width, simd.load(b, simd.item(places, k), width, count), width)


@inline
def _pack_columns(b: Input, step: int, length: int, count: int, panel: Output, slots: Ints) -> None:
    """The same for a transposed `b`, as a layer's weight is: square by square, then the edges."""
    side, width = simd.lanes(b, 1), simd.times(simd.lanes(b, 1), slots)
    for left in range(0, width, side):
        done = length // side * side if left + side <= count else 0
        for k in range(0, done, side):
            for i, line in enumerate(simd.load_transposed(b, left * step + k, step, side)):
                simd.store(panel, (k + i) * width + left, line, side)
        for k in range(done, length):
            simd.store(panel, k * width + left, simd.full(b, 0, side), side)
            for j in range(left, min(left + side, count)):
                panel[k * width + j] = simd.item(b, j * step + k)


@inline
def _tile(a: Input, starts: Input, depth: Input, panel: Input, sums: Output, slots: Ints) -> None:
    """Six rows of `a` times a panel of `b`. Nearly all of the time goes here.

    They go as four and two, since LLVM would take apart a vector whose length is no power of two.
    """
    width = simd.times(simd.lanes(a, 1), slots)
    upper = _row(starts, 0), _row(starts, 1), _row(starts, 2), _row(starts, 3)
    lower = _row(starts, 4), _row(starts, 5)
    upper_sums = simd.full(a, 0, simd.times(width, upper))
    lower_sums = simd.full(a, 0, simd.times(width, lower))
    for k in range(len(depth)):
        at, b = simd.item(depth, k), simd.load(panel, k * width, width, width)
        upper_sums += rows.broadcast(a, a, upper, at, width) * b
        lower_sums += rows.broadcast(a, a, lower, at, width) * b
    simd.store(sums, 0, upper_sums, 4 * width)
    simd.store(sums, 4 * width, lower_sums, 2 * width)


@inline
def _row(starts: Input, row: int) -> int:
    """Where a row of a tile starts. Missing rows repeat the last one."""
    return int(simd.item(starts, min(row, len(starts) - 1)))
