"""Depthwise convolution, vectorised along the channels.

The kernels know one filter per channel. For a multiplier above 1, each channel is first repeated.
Under a mask a tile is a single position, so that each can be skipped by itself.
"""

import math

import numpy as np

from minigrad.kernels import memory
from minigrad.kernels.compiled import rows, simd
from minigrad.kernels.compiled.jit import Input, Output, ceil_divide, kernel
from minigrad.kernels.compiled.layout import clear, contiguous
from minigrad.kernels.compiled.links import (
    Links,
    Share,
    as_rows,
    loadable,
    portion,
    share_out,
    single_links,
    sliding_links,
    tile,
)
from minigrad.kernels.compiled.product import NO_LIMITS
from minigrad.kernels.patches import Array
from minigrad.kernels.window import Window


def _links(window: Window, mask: Array | None, backward: bool = False) -> list[Links]:
    return sliding_links(window, backward) if mask is None else [single_links(window, backward)]


def _flat(mask: Array | None) -> Array | None:
    return None if mask is None else mask.ravel()


def _repeated(x: Array, filters: int) -> Array:
    """The rows of `x`, with a copy of each channel for each of its filters."""
    multiplier = filters // x.shape[-1]
    if multiplier == 1:
        return loadable(x)
    x, copies = contiguous(x), memory.empty((*x.shape[:-1], filters), x.dtype)
    for j in range(multiplier):  # Several times faster than np.repeat.
        copies[..., j::multiplier] = x
    return loadable(copies)


def conv(
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Window,
    groups: int,
    mask: Array | None,
    limits: tuple[float, float] | None,
) -> Array:
    filters = weight.shape[-1]
    out = memory.empty((len(x), *window.out_shape, filters), x.dtype)
    bias = loadable(np.zeros(filters, x.dtype) if bias is None else bias)
    operands = _repeated(x, filters), loadable(weight), bias, as_rows(out)
    low, high = map(float, limits or NO_LIMITS)
    for links in _links(window, mask):
        _correlate(*share_out(links, out), links, *operands, None, _flat(mask), low, high)
    return out


def conv_grad_input(
    grad: Array, weight: Array, window: Window, groups: int, mask: Array | None
) -> Array:
    filters = weight.shape[-1]
    out = memory.empty((len(grad), *window.in_shape, filters), grad.dtype)
    bias = loadable(np.zeros(filters, grad.dtype))
    operands = loadable(grad), loadable(weight), bias, as_rows(out)
    for links in _links(window, mask, backward=True):
        _correlate(*share_out(links, out), links, *operands, _flat(mask), None, *NO_LIMITS)
    copies = [out[..., j :: filters // groups] for j in range(filters // groups)]
    return sum(copies[1:], start=copies[0])


def conv_grad_weight(
    grad: Array, x: Array, window: Window, groups: int, mask: Array | None
) -> Array:
    filters, width = grad.shape[-1], 2 * simd.REGISTER_BYTES // x.itemsize
    operands = loadable(grad), _repeated(x, filters)
    sums = np.zeros((math.prod(window.size), width * ceil_divide(filters, width)))
    for links in _links(window, mask):
        tasks, share = share_out(links, grad)
        parts = memory.empty((tasks, *sums.shape), x.dtype)
        # A position that fills two or four slots of its tile counts a half or a quarter in each.
        fractions = 1 / np.bincount(links.targets.ravel()).clip(1).astype(x.dtype)
        _weigh(tasks, share, links, *operands, fractions, parts, _flat(mask))
        sums += parts.sum(axis=0, dtype=np.float64)
    total = sums.astype(x.dtype)
    last = max(0, filters - width)  # where `rows.load` began the last stretch of columns
    total = np.concatenate([total[:, :last], total[:, -width:]], axis=1)[:, :filters]
    return np.ascontiguousarray(total).reshape(*window.size, 1, filters)


@kernel
def _correlate(
    task: int,
    share: Share,
    links: Links,
    x: Input,
    weight: Input,
    bias: Input,
    out: Output,
    x_mask: Input | None,
    out_mask: Input | None,
    low: float,
    high: float,
) -> None:
    width, (examples, tiles) = simd.lanes(x, 2), portion(task, share, links)
    clamps = low > -math.inf or high < math.inf
    for n in examples:
        for t in tiles:
            targets, anchors, start, stop = tile(links, t)
            is_wanted = out_mask is None or out_mask[n * links.positions + targets[0]]
            for column in range(0, x.shape[1], width):
                c = rows.fit(column, width, x)
                total = rows.full(x, targets, 0, width)
                if is_wanted:
                    total += rows.load(bias, (0,), 0, c, width)
                    for i in range(start, stop):
                        shift = n * links.sources + simd.item(links.offsets, i)
                        if x_mask is None or x_mask[anchors[0] + shift]:
                            factors = rows.load(
                                weight, links.reach, simd.item(links.taps, i), c, width
                            )
                            values = rows.load(x, anchors, shift, c, width)
                            total = rows.correlate(total, values, factors, width)
                    if clamps:
                        total = simd.clamp(total, low, high)
                rows.store(out, targets, n * links.positions, c, total)


@kernel
def _weigh(
    task: int,
    share: Share,
    links: Links,
    grad: Input,
    x: Input,
    fractions: Input,
    parts: Output,
    mask: Input | None,
) -> None:
    """Sum this task's part of the weights' gradient."""
    width, (examples, tiles) = simd.lanes(x, 2), portion(task, share, links)
    part = parts[task]
    clear(part, 0, part.size)
    for n in examples:
        for t in tiles:
            targets, anchors, start, stop = tile(links, t)
            if mask is not None and not mask[n * links.positions + targets[0]]:
                continue
            for column in range(0, x.shape[1], width):
                c = rows.fit(column, width, x)
                factors = rows.load(grad, targets, n * links.positions, c, width)
                factors *= rows.spread(fractions, targets, 0, width)
                for i in range(start, stop):
                    shift = n * links.sources + simd.item(links.offsets, i)
                    values, tap = rows.load(x, anchors, shift, c, width), simd.item(links.taps, i)
                    total = rows.load(part, links.reach, tap, column, width)
                    total = rows.correlate(total, values, factors, width)
                    rows.store(part, links.reach, tap, column, total)
