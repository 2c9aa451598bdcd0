"""The size of a product's tiles, by a rough model of the card's time."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from minigrad.compiler.expr import Ints
from minigrad.kernels.cuda.driver import THREADS
from minigrad.kernels.window import ceil_divide

PROCESSORS = 132  # that the models assume. Results are the same on a card with any number.
SHARED_BYTES = 20480  # for the two factors
# A thread's rows and columns, with its cycles for each multiply-add and the blocks that then fit.
OWN_CELLS = {(4, 4): (1.8, 3), (8, 4): (1.5, 2), (8, 8): (1.3, 1)}


class Axes(NamedTuple):
    """What each axis of a product is to it."""

    stack: list[int]
    rows: list[int]
    columns: list[int]
    summed: list[int]

    def sizes(self, shape: Ints) -> Ints:
        return tuple(math.prod(shape[axis] for axis in axes) for axes in self)


class Tile(NamedTuple):
    cycles: float  # of the whole product
    widths: Ints  # a block's rows and columns
    depth: int
    own: Ints  # a thread's rows and columns


def axes_of(kept: Sequence[int], summed: Sequence[int], a: Ints, b: Ints) -> Axes:
    """From the strides of the two factors."""
    rows = sorted((i for i in kept if a[i] and not b[i]), key=lambda i: -abs(a[i]))
    columns = sorted((i for i in kept if b[i] and not a[i]), key=lambda i: -abs(b[i]))
    return Axes([i for i in kept if i not in rows + columns], rows, columns, [*summed])


def suits_tiles(sizes: Ints) -> bool:
    """Or else it is so thin or small that it is better done as a reduction."""
    return min(sizes[1:]) >= 4 and math.prod(sizes) >= 1 << 19


@functools.lru_cache(4096)
def best_tile(sizes: Ints, itemsize: int, most_rows: int = 256) -> Tile:
    (stack, rows, columns, depth), lengths = sizes, (4, 8, 16, 32, 64, 128, 256)
    found = []
    for m, n, k, own in itertools.product(lengths, lengths, lengths, OWN_CELLS):
        slices, (cost, resident) = THREADS * math.prod(own) // (m * n), OWN_CELLS[own]
        fits = 0 < 4 * slices <= k and (m + n) * k * itemsize <= SHARED_BYTES and m <= most_rows
        lacks_registers = own != (4, 4) and (slices > 1 or itemsize > 4)
        if not fits or lacks_registers:
            continue
        blocks = stack * ceil_divide(rows, m) * ceil_divide(columns, n)
        turns = ceil_divide(depth, k)
        work, end = m * n * k / 128 * cost + (m + n) * k / 12 + 30, 300 + 20 * math.prod(own)
        latency = turns * max(work + 100, 500) + end + 500
        waiting = ceil_divide(blocks, PROCESSORS * resident) * latency
        working = ceil_divide(blocks, PROCESSORS) * (turns * work + end)
        is_wasteful = m >= 2 * rows or n >= 2 * columns
        found.append((is_wasteful, Tile(max(waiting, working), (m, n), k, own)))
    return min(found)[1]
