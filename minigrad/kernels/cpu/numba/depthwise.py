"""Depthwise convolution, vectorised along the channels.

The kernels know one filter per channel. For a multiplier above 1, each channel is first repeated.
Under a mask a tile is a single position, so that each can be skipped by itself.
"""

import math

import numpy as np

from minigrad.kernels.cpu import memory
from minigrad.kernels.cpu.numba import stencils
from minigrad.kernels.cpu.numba.gemm import NO_LIMITS
from minigrad.kernels.cpu.numba.layout import contiguous
from minigrad.kernels.cpu.numba.runtime import rows, simd
from minigrad.kernels.cpu.numba.runtime.jit import Input, Output, cut, kernel
from minigrad.kernels.cpu.numba.stencils import Stencil, as_rows, padded_rows, split_tasks
from minigrad.kernels.types import Array, Limits
from minigrad.kernels.window import Ints, Window, ceil_divide


def _stencil(window: Window, mask: Array | None, backward: bool = False) -> Stencil:
    if mask is not None:
        return stencils.single_stencil(window, backward)
    if stencils.can_slide(window):
        return stencils.sliding_stencil(window, backward)
    return stencils.tiled_stencil(window, 4, backward)


def _padding(stencil: Stencil, like: Array) -> Array:
    """The zeros that a sliding tile reads beyond the ends of the first axis."""
    slides = len(stencil.tap_steps) > 1
    length = int(stencil.offsets.max(initial=0)) + stencils.MAX_LANES + 1 if slides else 0
    return np.zeros((length, like.shape[-1]), like.dtype)


def _flat(mask: Array | None) -> Array | None:
    return None if mask is None else mask.ravel()


def _repeated(x: Array, filters: int) -> Array:
    """The rows of `x`, with a copy of each channel for each of its filters."""
    multiplier = filters // x.shape[-1]
    if multiplier == 1:
        return padded_rows(x)
    x, copies = contiguous(x), memory.empty((*x.shape[:-1], filters), x.dtype)
    for j in range(multiplier):  # Several times faster than np.repeat.
        copies[..., j::multiplier] = x
    return padded_rows(copies)


def conv(
    x: Array, weight: Array, bias: Array | None, window: Window, mask: Array | None, limits: Limits
) -> Array:
    filters, stencil = weight.shape[-1], _stencil(window, mask)
    out = memory.empty((len(x), *window.out_shape, filters), x.dtype)
    bias = np.zeros(filters, x.dtype) if bias is None else bias
    inputs = _repeated(x, filters), _padding(stencil, out), padded_rows(weight), padded_rows(bias)
    low, high = map(float, limits)
    _correlate(*split_tasks(stencil, out), *inputs, as_rows(out), None, _flat(mask), low, high)
    return out


def conv_grad_input(
    grad: Array, weight: Array, window: Window, groups: int, mask: Array | None
) -> Array:
    filters, stencil = weight.shape[-1], _stencil(window, mask, backward=True)
    out = memory.empty((len(grad), *window.in_shape, filters), grad.dtype)
    bias = np.zeros(filters, grad.dtype)
    inputs = padded_rows(grad), _padding(stencil, out), padded_rows(weight), padded_rows(bias)
    _correlate(*split_tasks(stencil, out), *inputs, as_rows(out), _flat(mask), None, *NO_LIMITS)
    copies = [out[..., j :: filters // groups] for j in range(filters // groups)]
    return sum(copies[1:], start=copies[0])


def conv_grad_weight(grad: Array, x: Array, window: Window, mask: Array | None) -> Array:
    filters, stencil = grad.shape[-1], _stencil(window, mask)
    (tasks, chunk, _), width = split_tasks(stencil, grad), 2 * simd.REGISTER_BYTES // x.itemsize
    shape = (tasks, math.prod(window.size), width * ceil_divide(filters, width))
    parts = memory.empty(shape, x.dtype)
    inputs = padded_rows(grad), _repeated(x, filters), _padding(stencil, grad)
    _weight_grad(tasks, chunk, stencil, *inputs, parts, _flat(mask))
    total = parts.sum(axis=0, dtype=np.float64)
    if filters % width:  # `rows.fit_column` moved the last stretch of columns back.
        last = max(0, filters - width)
        total = np.concatenate([total[:, :last], total[:, -width:]], axis=1)[:, :filters]
    return np.array(total, x.dtype).reshape(*window.size, 1, filters)


@kernel
def _correlate(
    task: int,
    chunk: Ints,
    stencil: Stencil,
    x: Input,
    padding: Input,
    weight: Input,
    bias: Input,
    out: Output,
    x_mask: Input | None,
    out_mask: Input | None,
    low: float,
    high: float,
) -> None:
    width = simd.lanes(x, 2)
    clamps = low > -math.inf or high < math.inf
    for t in cut(task, *chunk)[1]:
        targets, anchors, place, first, start, stop = stencils.tile(stencil, t)
        is_wanted = out_mask is None or out_mask[place + targets[0]]
        for column in range(0, x.shape[1], width):
            c = rows.fit_column(column, width, x)
            total = simd.full(x, 0, simd.times(width, targets))
            if is_wanted:
                total += rows.load(bias, (0,), 0, c, width)
                for i in range(start, stop):
                    shift = simd.item(stencil.offsets, i)
                    if x_mask is None or x_mask[first + anchors[0] + shift]:
                        tap = simd.item(stencil.taps, i)
                        factors = rows.load(weight, stencil.tap_steps, tap, c, width)
                        values = rows.load(x, anchors, shift, c, width, first, padding)
                        total = rows.correlate(total, values, factors, width)
                if clamps:
                    total = simd.clamp(total, low, high)
            rows.store(out, targets, place, c, total)


@kernel
def _weight_grad(
    task: int,
    chunk: Ints,
    stencil: Stencil,
    grad: Input,
    x: Input,
    padding: Input,
    parts: Output,
    mask: Input | None,
) -> None:
    """Sum this task's part of the weights' gradient."""
    width = simd.lanes(x, 2)
    part = parts[task]
    part.fill(0)
    for t in cut(task, *chunk)[1]:
        targets, anchors, place, first, start, stop = stencils.tile(stencil, t)
        if mask is not None and not mask[place + targets[0]]:
            continue
        for column in range(0, x.shape[1], width):
            c = rows.fit_column(column, width, x)
            factors = rows.load(grad, targets, place, c, width)
            factors *= rows.broadcast(grad, stencil.fractions, targets, 0, width)
            for i in range(start, stop):
                shift = simd.item(stencil.offsets, i)
                tap = simd.item(stencil.taps, i)
                values = rows.load(x, anchors, shift, c, width, first, padding)
                total = rows.load(part, stencil.tap_steps, tap, column, width)
                total = rows.correlate(total, values, factors, width)
                rows.store(part, stencil.tap_steps, tap, column, total)
