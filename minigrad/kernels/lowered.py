"""The kernels on Exprs, for any Target: sums and maxima over a view of the windows."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from minigrad.compiler import views
from minigrad.compiler.expr import Expr, Ints, constant, fall_back_unless, where
from minigrad.compiler.products import contract
from minigrad.compiler.target import current_build
from minigrad.kernels.reference import contiguous, grouped, pools_planes  # noqa: F401
from minigrad.kernels.types import Array, Limits
from minigrad.kernels.window import Window

MOST_TAPS = 27  # of a pooling window whose taps are written out one by one


def _patches(x: Expr, out: Ints, size: Ints, stride: Ints, dilation: Ints) -> Expr:
    """(N, *spatial, C) -> (N, *out, *taps, C), as a view."""
    example, *axes, channel = x.strides
    steps = [axis * step for steps in (stride, dilation) for axis, step in zip(axes, steps)]
    return views.view(x, (x.shape[0], *out, *size, x.shape[-1]), (example, *steps, channel))


def _windows(x: Expr, window: Window, fill: Any = 0) -> Expr:
    return _patches(views.pad(x, [(0, 0), *window.margins, (0, 0)], fill), *window[1:5])


def _gate(mask: Expr | None, ndim: int) -> Expr | None:
    """With so many axes, of which the mask's own are the first."""
    return None if mask is None else mask[(..., *[None] * (ndim - mask.ndim))]


def _correlate(patches: Expr, weight: Expr, mask: Expr | None) -> Expr:
    """(N, *out, *taps, G * C) times (*taps, G, C, O) gives (N, *out, G * O)."""
    rank, (groups, channels, _) = weight.ndim - 3, weight.shape[-3:]
    if channels == 1:  # the groups will go into the vector
        weight = views.laid_out(weight)
    summed = (*range(1 + rank, 1 + 2 * rank), 2 + 2 * rank)
    patches = grouped(patches, groups)[..., None]
    out = contract(patches, weight, summed, _gate(mask, patches.ndim))
    return out.reshape(*out.shape[:-2], math.prod(out.shape[-2:]))


def conv(
    x: Expr,
    weight: Expr,
    bias: Expr | None,
    window: Window,
    groups: int,
    mask: Expr | None,
    limits: Limits | None,
) -> Expr:
    rank = x.ndim - 2
    weight = grouped(weight, groups).transpose(*range(rank), rank + 1, rank, rank + 2)
    out = _correlate(_windows(x, window), weight, mask)
    out = out if bias is None else out + bias
    out = out if mask is None else where(mask[..., None], out, 0)
    return out if limits is None else out.clip(limits[0], limits[1] if limits[1] < np.inf else None)


def conv_grad_weight(grad: Expr, x: Expr, window: Window, groups: int, mask: Expr | None) -> Expr:
    rank, y = x.ndim - 2, grouped(views.laid_out(grad), groups)
    patches = grouped(_windows(views.recomputed(x), window), groups)  # as after batch norm
    y = y[(..., *[None] * rank, slice(None), None, slice(None))]
    gate = _gate(mask if mask is None else views.laid_out(mask), y.ndim)
    out = contract(patches[..., None], y, tuple(range(1 + rank)), gate)  # (*taps, G, C, O)
    out = out.transpose(*range(rank), rank + 1, rank, rank + 2)
    return out.reshape(*window.size, x.shape[-1] // groups, grad.shape[-1])


def _phases(n: int, size: int, stride: int, dilation: int, before: int) -> Iterator[Any]:
    """Along one axis, each class of cells that the same taps read: with a stride of 2, the even
    cells and the odd. Yields the cells, those taps, and the output that the first of each meet at.
    """
    for first in range(min(stride, n)):
        taps = [k for k in range(size) if (first + before - k * dilation) % stride == 0][::-1]
        if taps:
            step = stride // math.gcd(stride, dilation)
            start = (first + before - taps[0] * dilation) // stride
            cells, gap = range(first, n, stride), step * dilation // stride
            yield cells, range(taps[0], -1, -step), start, gap


def conv_grad_input(
    grad: Expr, weight: Expr, window: Window, groups: int, mask: Expr | None
) -> Expr:
    """A convolution of the padded gradient for each phase, with the taps reversed."""
    rank, shape = grad.ndim - 2, (len(grad), *window.in_shape, weight.shape[-2] * groups)
    axes = [list(_phases(n, k, s, d, pair[0])) for n, _, k, s, d, pair in zip(*window)]
    widths = []
    for outputs, phases in zip(window.out_shape, axes):
        reach = [(at, at + len(cells) + (len(taps) - 1) * gap) for cells, taps, at, gap in phases]
        starts, ends = zip((0, outputs), *reach)
        widths.append((-min(starts), max(ends) - outputs))
    if mask is not None and grad.shape[-1] == groups:  # a tap's one product is not worth a gate
        grad, mask = where(mask[..., None], grad, 0), None
    sources = [grad] if mask is None else [grad, mask[..., None]]
    sources = [views.pad(x, [(0, 0), *widths, (0, 0)], 0) for x in sources]
    weight = grouped(weight, groups)
    weight, pieces = weight.transpose(*range(rank), rank + 1, rank + 2, rank), []
    for phase in itertools.product(*axes):
        cells, taps, starts, gaps = zip(*phase)
        corner = slice(None), *(slice(at + lead, None) for at, (lead, _) in zip(starts, widths))
        geometry = (*map(len, cells),), (*map(len, taps),), (1,) * rank, gaps
        patches, *gate = (_patches(x[corner], *geometry) for x in sources)
        own = weight[tuple(slice(k.start, None, k.step) for k in taps)]
        piece = _correlate(patches, own, next(iter(gate), None))
        pieces.append(((slice(None), *(slice(i.start, None, i.step) for i in cells)), piece))
    is_whole = len(pieces) == 1 and pieces[0][1].shape == shape
    return pieces[0][1] if is_whole else views.assemble(0, pieces, shape, grad.dtype)


def _taps(window: Window) -> list[Ints]:
    fall_back_unless(math.prod(window.size) <= MOST_TAPS)
    return list(np.ndindex(window.size))


def max_pool(x: Expr, window: Window) -> tuple[Expr, Expr]:
    fall_back_unless(x.dtype.kind == "f")
    patches = _windows(x, window, -np.inf)
    values = [patches[(..., *tap, slice(None))] for tap in _taps(window)]
    # Padding may tie with a real cell, and must not win even then: start from the first real tap.
    firsts = [
        np.maximum(0, -((np.arange(outputs) * stride - before) // dilation))
        for _, outputs, _, stride, dilation, (before, _) in zip(*window)
    ]
    best = values[0]
    winners = constant(np.ravel_multi_index(np.ix_(*firsts), window.size).astype("i4"))[..., None]
    for number, value in enumerate(values[1:], 1):
        wins = ~(value <= best) & (best == best)
        best, winners = where(wins, value, best), where(wins, number, winners)
    return best, views.broadcast(winners.astype(window.tap_dtype), best.shape)


def _spread(shares: Expr, window: Window) -> Expr:
    """The transpose of `_windows`: add each (N, *out, *taps, C) to the cell that it stands for."""
    rank, widths = len(window.size), window.margins
    batch, channels = shares.shape[0], shares.shape[-1]
    if window.size == window.stride and set(window.dilation) == {1}:  # the windows tile the image
        order = [0, *(i + k for i in range(1, rank + 1) for k in (0, rank)), 2 * rank + 1]
        covered = [n * k for n, k in zip(window.out_shape, window.size)]
        out = shares.transpose(order).reshape(batch, *covered, channels)
        missed = [max(0, n + w[0] - c) for n, c, w in zip(window.in_shape, covered, widths)]
        out = views.pad(out, [(0, 0), *((0, n) for n in missed), (0, 0)], 0)
    else:
        axes, pieces = list(zip(window.dilation, window.out_shape, window.stride)), []
        for tap in _taps(window):
            cells = [slice(k * d, k * d + (n - 1) * s + 1, s) for k, (d, n, s) in zip(tap, axes)]
            pieces.append(((slice(None), *cells), shares[(..., *tap, slice(None))]))
        padded = (n + sum(pair) for n, pair in zip(window.in_shape, widths))
        out = views.assemble(0, pieces, (batch, *padded, channels), shares.dtype, adds=True)
    inside = (slice(pair[0], pair[0] + n) for n, pair in zip(window.in_shape, widths))
    return out[(slice(None), *inside)]


def _at_each_tap(y: Expr, window: Window) -> Expr:
    return y[(..., *[None] * len(window.size), slice(None))]


def max_pool_grad(grad: Expr, winners: Expr, window: Window) -> Expr:
    size, rank = window.size, len(window.size)
    numbers = np.arange(math.prod(size), dtype=np.int32).reshape(*size, 1)
    y = _at_each_tap(grad if current_build().target.avoids_delays else views.laid_out(grad), window)
    both = np.broadcast_shapes(y.shape, numbers.shape)
    winners = views.broadcast(_at_each_tap(winners, window), both)
    shares = where(winners.astype(np.int32) == constant(numbers), y, 0)
    order = [0, *(i + k for i in range(1, rank + 1) for k in (0, rank)), 2 * rank + 1]
    return _spread(views.laid_out(shares, order), window)


def avg_pool(x: Expr, window: Window, divisor: Array) -> Any:
    rank = len(window.size)
    return _windows(x, window).sum(tuple(range(1 + rank, 1 + 2 * rank))) / divisor[..., None]


def avg_pool_grad(grad: Expr, window: Window, divisor: Array) -> Expr:
    share = _at_each_tap(views.laid_out(grad / divisor[..., None]), window)
    shape = (*grad.shape[:-1], *window.size, grad.shape[-1])
    return _spread(views.broadcast(share, shape), window)
