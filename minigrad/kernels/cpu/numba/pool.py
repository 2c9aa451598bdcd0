"""Max and average pooling, vectorised along the channels.

Backward, each input cell gathers from the windows that cover it, so no two tasks write to one
cell. If the windows do not overlap, it is as safe, and quicker, for each to scatter to its cells.
Images of one channel would leave the lanes empty, so they go to `planes.py` if it can take them.
"""

import math

import numpy as np

from minigrad.kernels import numpy as numpy_kernels
from minigrad.kernels.cpu import memory
from minigrad.kernels.cpu.numba import planes, stencils
from minigrad.kernels.cpu.numba.layout import zeros
from minigrad.kernels.cpu.numba.runtime import rows, simd
from minigrad.kernels.cpu.numba.runtime.jit import Input, Output, kernel
from minigrad.kernels.cpu.numba.stencils import Chunk, Stencil, as_rows, padded_rows, split_tasks
from minigrad.kernels.tables import cached
from minigrad.kernels.types import Array
from minigrad.kernels.window import Window


def _is_supported(images: Array) -> bool:
    return images.size > 0 and images.dtype.char in "fd"


def _are_planes(images: Array, window: Window) -> bool:
    return images.shape[-1] == 1 and planes.pools_planes(window)


def max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    if not _is_supported(x):
        return numpy_kernels.max_pool(x, window)
    out = memory.empty((len(x), *window.out_shape, x.shape[-1]), x.dtype)
    winners = memory.empty(out.shape, window.tap_dtype)
    if _are_planes(x, window):
        job = planes.split_tasks(window, len(x))
        planes.maximum(*job, as_rows(x), out.ravel(), winners.ravel())
        return out, winners
    # Each position takes registers for its best and its winner.
    stencil = stencils.tiled_stencil(window, 2)
    _maximum(*split_tasks(stencil, out), padded_rows(x), as_rows(out), as_rows(winners))
    return out, winners


@cached
def _writes_every_cell(window: Window) -> bool:
    """Gathering always does. Scattering misses the cells that no window reads."""
    reads = math.prod(int(counts.sum()) for counts in window.tap_counts(include_padding=False))
    return window.overlaps or reads == math.prod(window.in_shape)


def avg_pool(x: Array, window: Window, divisor: Array) -> Array:
    if not _is_supported(x):
        return numpy_kernels.avg_pool(x, window, divisor)
    out = memory.empty((len(x), *window.out_shape, x.shape[-1]), x.dtype)
    divisor = divisor.astype(x.dtype, copy=False).ravel()
    if _are_planes(x, window):
        planes.average(*planes.split_tasks(window, len(x)), as_rows(x), divisor, out.ravel())
        return out
    stencil = stencils.tiled_stencil(window, 4)
    _gather(*split_tasks(stencil, out), padded_rows(x), None, None, divisor, as_rows(out))
    return out


def max_pool_grad(grad: Array, winners: Array, window: Window) -> Array:
    if not _is_supported(grad):
        return numpy_kernels.max_pool_grad(grad, winners, window)
    return _pool_grad(grad, window, winners, None)


def avg_pool_grad(grad: Array, window: Window, divisor: Array) -> Array:
    if not _is_supported(grad):
        return numpy_kernels.avg_pool_grad(grad, window, divisor)
    return _pool_grad(grad, window, None, np.reciprocal(divisor, dtype=grad.dtype).ravel())


def _pool_grad(grad: Array, window: Window, winners: Array | None, scale: Array | None) -> Array:
    """Give a window's gradient to its winner, or `scale` times it to each of its cells."""
    allocate = memory.empty if _writes_every_cell(window) else zeros
    out = allocate((len(grad), *window.in_shape, grad.shape[-1]), grad.dtype)
    are_planes = _are_planes(grad, window)
    flatten = as_rows if are_planes else padded_rows
    grad, winners = flatten(grad), None if winners is None else flatten(winners)
    if are_planes:
        strips = planes.split_tasks(window, len(out))
        planes.scatter_grad(*strips, grad, winners, scale, out.ravel())
    elif window.overlaps:
        job = split_tasks(stencils.tiled_stencil(window, 4, backward=True), out)
        _gather(*job, grad, winners, scale, None, as_rows(out))
    else:
        job = split_tasks(stencils.tiled_stencil(window, 4), out)
        _scatter_grad(*job, grad, winners, scale, as_rows(out))
    return out


@kernel
def _maximum(
    task: int, chunk: Chunk, stencil: Stencil, x: Input, out: Output, winners: Output
) -> None:
    width, (examples, tiles) = simd.lanes(x, 2), stencils.task_ranges(task, chunk, stencil)
    for n in examples:
        for t in tiles:
            targets, anchors, start, stop = stencils.tile(stencil, t)
            for column in range(0, out.shape[1], width):
                c = rows.fit_column(column, width, out)
                lanes = simd.times(width, targets)
                best = simd.full(x, -np.inf, lanes)
                winner = simd.full(winners, simd.item(stencil.taps, start), lanes)
                for i in range(start, stop):
                    shift = n * stencil.sources + simd.item(stencil.offsets, i)
                    values = rows.load(x, anchors, shift, c, width)
                    stays = (values <= best) | (best != best)  # The first NaN wins, and for good.
                    best = simd.where(stays, best, values)
                    winner = simd.where(stays, winner, simd.item(stencil.taps, i))
                rows.store(out, targets, n * stencil.positions, c, best)
                rows.store(winners, targets, n * stencil.positions, c, winner)


@kernel
def _gather(
    task: int,
    chunk: Chunk,
    stencil: Stencil,
    x: Input,
    winners: Input | None,
    scale: Input | None,
    divisor: Input | None,
    out: Output,
) -> None:
    """Add up the cells that each position reads: those that it won, or all, scaled before or after.

    Numba compiles each case separately, and drops the branches on None.
    """
    width, (examples, tiles) = simd.lanes(x, 2), stencils.task_ranges(task, chunk, stencil)
    for n in examples:
        for t in tiles:
            targets, anchors, start, stop = stencils.tile(stencil, t)
            for column in range(0, out.shape[1], width):
                c = rows.fit_column(column, width, out)
                total = simd.full(x, 0, simd.times(width, targets))
                for i in range(start, stop):
                    offset, tap = simd.item(stencil.offsets, i), simd.item(stencil.taps, i)
                    shift = n * stencil.sources + offset
                    values = rows.load(x, anchors, shift, c, width)
                    if winners is not None:
                        won = rows.load(winners, anchors, shift, c, width) == tap
                        values = simd.where(won, values, 0)
                    if scale is not None:
                        values *= rows.broadcast(out, scale, anchors, offset, width)
                    total += values
                if divisor is not None:
                    total /= rows.broadcast(out, divisor, targets, 0, width)
                rows.store(out, targets, n * stencil.positions, c, total)


@kernel
def _scatter_grad(
    task: int,
    chunk: Chunk,
    stencil: Stencil,
    grad: Input,
    winners: Input | None,
    scale: Input | None,
    out: Output,
) -> None:
    width, (examples, tiles) = simd.lanes(grad, 2), stencils.task_ranges(task, chunk, stencil)
    for n in examples:
        for t in tiles:
            targets, anchors, start, stop = stencils.tile(stencil, t)
            for column in range(0, out.shape[1], width):
                c = rows.fit_column(column, width, out)
                values = rows.load(grad, targets, n * stencil.positions, c, width)
                if scale is not None:
                    values *= rows.broadcast(out, scale, targets, 0, width)
                if winners is not None:
                    winner = rows.load(winners, targets, n * stencil.positions, c, width)
                for i in range(start, stop):
                    shift, part = n * stencil.sources + simd.item(stencil.offsets, i), values
                    if winners is not None:
                        part = simd.where(winner == simd.item(stencil.taps, i), values, 0)
                    rows.store(out, anchors, shift, c, part)
