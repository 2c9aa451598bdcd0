"""Convolution, pooling and `argwhere` in whole-array NumPy.

A convolution gathers each output's patch into a row of a matrix ("im2col") and multiplies that by
the weights. Only the rows that a mask wants are gathered.
"""

import functools
import math
from typing import Any, cast

import numpy as np

from minigrad.compiler.kernel import identity
from minigrad.engine import F
from minigrad.kernels.numpy.patches import corners, gather, pad, padded_layout, tap_views
from minigrad.kernels.tables import cached
from minigrad.kernels.types import Array, Limits
from minigrad.kernels.window import Window


def _rows(images: Array, mask: Array | None = None) -> Array:
    """(N, *spatial, C) -> (wanted positions, C)"""
    if mask is not None:
        return np.asarray(images[mask])
    return np.ascontiguousarray(images).reshape(math.prod(images.shape[:-1]), images.shape[-1])


def _by_group(array: Array, groups: int) -> Array:
    """(rows, *rest, C) -> (groups, rows, rest * C / groups), which `@` takes as a stack."""
    rows, rest, channels = len(array), math.prod(array.shape[1:-1]), array.shape[-1] // groups
    split = array.reshape(rows, rest, groups, channels).transpose(2, 0, 1, 3)
    return split.reshape(groups, rows, rest * channels)


def _from_groups(stack: Array) -> Array:
    """(groups, rows, C / groups) -> (rows, C)"""
    groups, rows, channels = stack.shape
    return stack.transpose(1, 0, 2).reshape(rows, groups * channels)


def _padded_zeros(like: Array, window: Window, channels: int) -> Array:
    """Zeros for the gradient of a padded batch."""
    return np.zeros((len(like), *padded_layout(window).shape, channels), like.dtype)


def _float16_in_float32(kernel: F) -> F:
    """A total in float16 stops growing after 2,048 equal terms, and BLAS has no such products."""

    @functools.wraps(kernel)
    def run(first: Array, *rest: Any, **more: Any) -> Any:
        if first.dtype.char != "e":
            return kernel(first, *rest, **more)
        wide = (x.astype("f") if getattr(x, "dtype", None) == "e" else x for x in (first, *rest))
        return kernel(*wide, **more).astype(first.dtype)

    return cast("F", run)


contiguous = np.ascontiguousarray


@_float16_in_float32
def conv(
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Window,
    groups: int,
    mask: Array | None,
    limits: Limits | None,
) -> Array:
    starts, filters = corners(window, len(x), mask), weight.shape[-1]
    rows = np.empty((len(starts), filters), x.dtype)
    matrices = _by_group(_rows(weight), groups)  # (groups, taps * C / groups, O / groups)
    for block, patches in gather(pad(x, window), window, starts):
        if groups == 1:
            np.matmul(patches.reshape(len(patches), -1), matrices[0], out=rows[block])
        elif groups == filters == x.shape[-1]:  # Each channel has one filter: nothing for BLAS.
            np.einsum("rtc,tc->rc", patches, matrices[..., 0].T, out=rows[block])
        else:
            rows[block] = _from_groups(_by_group(patches, groups) @ matrices)
        if bias is not None:
            rows[block] += bias
        if limits is not None:
            np.clip(rows[block], *limits, out=rows[block], casting="unsafe")
    shape = (len(x), *window.out_shape, filters)
    if mask is None:
        return rows.reshape(shape)
    out = np.zeros(shape, x.dtype)
    out[mask] = rows
    return out


@_float16_in_float32
def conv_grad_input(
    grad: Array, weight: Array, window: Window, groups: int, mask: Array | None
) -> Array:
    channels = groups * weight.shape[-2]
    grad_x, rows, weight = _padded_zeros(grad, window, channels), _rows(grad, mask), weight.copy()
    views = tap_views(grad_x, window)
    for tap in np.ndindex(window.size):
        if groups == 1:
            part = rows @ weight[tap].T
        elif groups == channels == grad.shape[-1]:
            part = rows * weight[tap]
        else:
            matrices = _by_group(weight[tap], groups).transpose(0, 2, 1)
            part = _from_groups(_by_group(rows, groups) @ matrices)
        if mask is None:
            views[tap] += part.reshape(views[tap].shape)
        else:
            views[tap][mask] += part
    return np.ascontiguousarray(grad_x[padded_layout(window).inside])


@_float16_in_float32
def conv_grad_weight(
    grad: Array, x: Array, window: Window, groups: int, mask: Array | None
) -> Array:
    rows, channels, filters = _rows(grad, mask), x.shape[-1] // groups, grad.shape[-1]
    shape = (groups, math.prod(window.size) * channels, filters // groups)
    total = np.zeros(shape, np.float64 if x.dtype == np.float32 else x.dtype)  # a long sum
    for block, patches in gather(pad(x, window), window, corners(window, len(x), mask)):
        if groups == filters == x.shape[-1]:
            total[..., 0] += np.einsum("rtc,rc->tc", patches, rows[block]).T
        else:
            total += _by_group(patches, groups).transpose(0, 2, 1) @ _by_group(rows[block], groups)
    return _from_groups(total).astype(x.dtype).reshape(*window.size, channels, filters)


def pools_planes(window: Window) -> bool:
    """Whether channels-first memory is best pooled in place, as many images of one channel."""
    return False


def max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    starts, layout = corners(window, len(x)), padded_layout(window)
    out = np.empty((len(starts), x.shape[-1]), x.dtype)
    winners = np.empty(out.shape, window.tap_dtype)
    countdown = np.arange(len(layout.offsets), dtype=winners.dtype)[::-1, None, None]
    has_padding = layout.shape != window.in_shape
    if has_padding:  # It may tie with a real cell, and must not win even then.
        is_real = pad(np.ones((*x.shape[:-1], 1), bool), window, False).reshape(-1, 1)
    padded = pad(x, window, identity("max", x.dtype))
    for block, patches in gather(padded, window, starts, taps_first=True):
        wins = patches == patches.max(axis=0, out=out[block])  # (taps, outputs, C)
        wins |= patches != patches  # A NaN never loses.
        if has_padding:
            wins &= is_real[layout.offsets[:, None] + starts[block]]
        # The first tap that wins. NumPy's `argmax` is slow along a short axis.
        winners[block] = countdown[0] - (wins.view(np.uint8) * countdown).max(axis=0)
    shape = (len(x), *window.out_shape, x.shape[-1])
    return out.reshape(shape), winners.reshape(shape)


def _winning_cells(winners: Array, window: Window) -> Array:
    """Where each winner lies in the flattened, padded batch."""
    channels = winners.shape[-1]
    cells = (padded_layout(window).offsets * channels).take(_rows(winners), mode="clip")
    cells += corners(window, len(winners))[:, None] * channels
    cells += np.arange(channels)
    return np.asarray(cells.ravel())


def max_pool_grad(grad: Array, winners: Array, window: Window) -> Array:
    grad_x = _padded_zeros(grad, window, grad.shape[-1])
    np.add.at(grad_x.ravel(), _winning_cells(winners, window), grad.ravel())
    return np.ascontiguousarray(grad_x[padded_layout(window).inside])


def max_pool_pick(x: Array, winners: Array, window: Window) -> Array:
    return pad(x, window).take(_winning_cells(winners, window)).reshape(winners.shape)


def avg_pool(x: Array, window: Window, divisor: Array) -> Array:
    starts = corners(window, len(x))
    sums = np.empty((len(starts), x.shape[-1]), np.promote_types(x.dtype, np.float32))
    for block, patches in gather(pad(x, window), window, starts, taps_first=True):
        patches.sum(axis=0, dtype=sums.dtype, out=sums[block])
    out = sums.reshape(len(x), *window.out_shape, x.shape[-1])
    out /= divisor[..., None]
    return out.astype(np.result_type(x, divisor, 1.0), copy=False)


def avg_pool_grad(grad: Array, window: Window, divisor: Array) -> Array:
    grad_x, part = _padded_zeros(grad, window, grad.shape[-1]), grad / divisor[..., None]
    views = tap_views(grad_x, window)
    if window.overlaps:
        for tap in np.ndindex(window.size):
            views[tap] += part
    else:
        views[...] = part
    return np.ascontiguousarray(grad_x[padded_layout(window).inside])


def argwhere(condition: Array) -> Array:
    if condition.size <= 1 << 14:  # One call to NumPy, where each takes longer than its work.
        return _all_coordinates(condition.shape).compress(condition.ravel(), axis=0)
    return np.argwhere(condition)


@cached
def _all_coordinates(shape: tuple[int, ...]) -> Array:
    return np.argwhere(np.ones(shape, bool)).copy()
