"""Max and average pooling, vectorised along the channels.

Backward, each input cell gathers from the windows that cover it, so no two tasks write to one
cell. Images of one channel would leave the lanes empty, so they go to `planes.py` where it can
take them.
"""

import math

import numpy as np

from minigrad.kernels.cpu import memory
from minigrad.kernels.cpu.numba import planes, stencils
from minigrad.kernels.cpu.numba.layout import zeros
from minigrad.kernels.cpu.numba.runtime import rows, simd
from minigrad.kernels.cpu.numba.runtime.jit import Input, Output, cut, kernel
from minigrad.kernels.cpu.numba.stencils import Stencil, as_rows, padded_rows, split_tasks
from minigrad.kernels.types import Array
from minigrad.kernels.window import Ints, Window


def _are_planes(images: Array, window: Window) -> bool:
    return images.shape[-1] == 1 and planes.pools_planes(window)


def max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    winners = memory.empty((len(x), *window.out_shape, x.shape[-1]), window.tap_dtype)
    return _pool(x, window, winners, None), winners


def avg_pool(x: Array, window: Window, divisor: Array) -> Array:
    return _pool(x, window, None, divisor.astype(x.dtype, copy=False).ravel())


def _pool(x: Array, window: Window, winners: Array | None, divisor: Array | None) -> Array:
    out = memory.empty((len(x), *window.out_shape, x.shape[-1]), x.dtype)
    picks = None if winners is None else as_rows(winners)
    if _are_planes(x, window):
        planes.pool(*planes.split_tasks(window, len(x)), as_rows(x), divisor, as_rows(out), picks)
    else:  # For a maximum, each position takes registers for its best and its winner.
        job = split_tasks(stencils.tiled_stencil(window, 4 if winners is None else 2), out)
        _gather(*job, padded_rows(x), None, None, divisor, as_rows(out), picks)
    return out


def max_pool_grad(grad: Array, winners: Array, window: Window) -> Array:
    return _pool_grad(grad, window, winners, None)


def avg_pool_grad(grad: Array, window: Window, divisor: Array) -> Array:
    return _pool_grad(grad, window, None, np.reciprocal(divisor, dtype=grad.dtype).ravel())


def _pool_grad(grad: Array, window: Window, winners: Array | None, scale: Array | None) -> Array:
    """Give a window's gradient to its winner, or `scale` times it to each of its cells."""
    are_planes = _are_planes(grad, window)
    # Planes scatter their gradients, which misses any cells that no window reads.
    covers = math.prod((*window.out_shape, *window.size)) == math.prod(window.in_shape)
    allocate = zeros if are_planes and not covers else memory.empty
    out = allocate((len(grad), *window.in_shape, grad.shape[-1]), grad.dtype)
    flatten = as_rows if are_planes else padded_rows
    grad, winners = flatten(grad), None if winners is None else flatten(winners)
    if are_planes:
        strips = planes.split_tasks(window, len(out))
        planes.scatter_grad(*strips, grad, winners, scale, out.ravel())
    else:
        job = split_tasks(stencils.tiled_stencil(window, 4, backward=True), out)
        _gather(*job, grad, winners, scale, None, as_rows(out), None)
    return out


@kernel
def _gather(
    task: int,
    chunk: Ints,
    stencil: Stencil,
    x: Input,
    winners: Input | None,
    scale: Input | None,
    divisor: Input | None,
    out: Output,
    picks: Output | None,
) -> None:
    """Add up the cells that each position reads: those that it won, or all, scaled before or after.

    With `picks`, keep the largest instead, and note its tap there.
    Numba compiles each case separately, and drops the branches on None.
    """
    width = simd.lanes(x, 2)
    for t in cut(task, *chunk)[1]:
        targets, anchors, place, first, start, stop = stencils.tile(stencil, t)
        for column in range(0, out.shape[1], width):
            c = rows.fit_column(column, width, out)
            total = simd.full(x, 0 if picks is None else -np.inf, simd.times(width, targets))
            if picks is not None:
                pick = simd.full(picks, simd.item(stencil.taps, start), simd.times(width, targets))
            for i in range(start, stop):
                offset, tap = simd.item(stencil.offsets, i), simd.item(stencil.taps, i)
                shift = first + offset
                values = rows.load(x, anchors, shift, c, width)
                if winners is not None:
                    won = rows.load(winners, anchors, shift, c, width) == tap
                    values = simd.where(won, values, 0)
                if scale is not None:
                    values *= rows.broadcast(out, scale, anchors, offset, width)
                if picks is None:
                    total += values
                else:
                    stays = (values <= total) | (total != total)  # The first NaN wins, for good.
                    total, pick = simd.where(stays, total, values), simd.where(stays, pick, tap)
            if divisor is not None:
                total /= rows.broadcast(out, divisor, targets, 0, width)
            rows.store(out, targets, place, c, total)
            if picks is not None:
                rows.store(picks, targets, place, c, pick)
