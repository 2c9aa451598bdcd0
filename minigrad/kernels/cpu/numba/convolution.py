"""Convolution: the tables that turn a dense or grouped one into `gemm.multiply`.

Positions are of a few kinds, by the taps that they use: the interior, each edge and each corner;
and for the input's gradient under a stride of 2, even cells and odd ones. Each kind is a product of
its own, so padding is neither copied nor multiplied. If that would make the products too small, the
images are padded, which leaves no edges.
"""

import math
from itertools import pairwise

import numpy as np

from minigrad.kernels.cpu import memory
from minigrad.kernels.cpu.numba import depthwise, gemm, stencils
from minigrad.kernels.cpu.numba.gemm import Pieces, Product, Tables
from minigrad.kernels.cpu.numba.layout import contiguous, pad, zeros
from minigrad.kernels.numpy.patches import padded_layout
from minigrad.kernels.tables import cached
from minigrad.kernels.types import Array, Limits
from minigrad.kernels.window import Ints, Pairs, Window

MAX_TAPS, MIN_POSITIONS = 49, 128  # for edges to be products of their own; positions for each tap


def _is_depthwise(channels: int, filters: int, groups: int) -> bool:
    """Whether a group has one channel, and too few filters for a matrix product to pay."""
    return channels == 1 and (filters == 1 or (groups > 1 and filters < 8 * groups))


def conv(
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Window,
    groups: int,
    mask: Array | None,
    limits: Limits | None,
) -> Array:
    channels, filters = weight.shape[-2:]
    if _is_depthwise(channels, filters, groups):
        return depthwise.conv(x, weight, bias, window, mask, limits or gemm.NO_LIMITS)
    sizes = len(x), groups, channels, filters // groups
    padding, product, _ = _plan(window, sizes, False, mask is not None)
    product = product if mask is None else gemm.split(_masked(product.tables, mask))
    out = (memory.empty if mask is None else zeros)((len(x), *window.out_shape, filters), x.dtype)
    # This order is a plain transpose of PyTorch's, in which layers keep their weights.
    weight = contiguous(weight.reshape(-1, channels, filters).transpose(1, 0, 2))
    gemm.multiply(pad(x, padding), weight, out, product, bias, limits)
    return out


def conv_grad_weight(
    grad: Array, x: Array, window: Window, groups: int, mask: Array | None
) -> Array:
    channels, filters = x.shape[-1] // groups, grad.shape[-1]
    if _is_depthwise(channels, filters, groups):
        return depthwise.conv_grad_weight(grad, x, window, mask)
    sizes = len(x), groups, channels, filters // groups
    shape = channels, *window.size, filters
    if mask is None:  # Each kind has a sum of its own to clear and add: is that less than padding?
        padding, product = _by_taps(window, sizes, math.prod(shape + window.size) > x.size)
    else:
        padding, forward, _ = _plan(window, sizes, False, True)
        product = _swapped(_masked(forward.tables, mask), [])
    total = gemm.add_up(pad(x, padding), contiguous(grad), shape, product)
    return total.transpose(*range(1, total.ndim - 1), 0, -1)


def conv_grad_input(
    grad: Array, weight: Array, window: Window, groups: int, mask: Array | None
) -> Array:
    channels, filters = weight.shape[-2:]
    if _is_depthwise(channels, filters, groups):
        return depthwise.conv_grad_input(grad, weight, window, groups, mask)
    weight = contiguous(weight.reshape(-1, channels, filters).transpose(2, 0, 1))  # (O, taps, C)
    if mask is not None:
        return _scatter(contiguous(grad), weight, window, groups, mask)
    sizes = len(grad), groups, filters // groups, channels
    padding, product, _ = _plan(window, sizes, True, False)
    out = memory.empty((len(grad), *window.in_shape, groups * channels), grad.dtype)
    gemm.multiply(pad(grad, padding), weight, out, product)
    return out


def _scatter(grad: Array, weight: Array, window: Window, groups: int, mask: Array) -> Array:
    """The input's gradient from the wanted outputs alone, added up tap by tap."""
    (filters, taps, channels), outputs = weight.shape, np.arange(len(weight) // groups)
    sizes = len(grad), groups, channels, filters // groups
    padding, product, _ = _plan(window, sizes, False, True)
    forward, layout = _masked(product.tables, mask), padded_layout(padding)
    out = zeros((len(grad), *layout.shape, groups * channels), grad.dtype)
    starts = _starts(groups, len(outputs), weight.size // groups, channels)
    for tap, offset in enumerate(forward.a_depth[::channels]):
        b_depth, out_rows = (outputs * taps + tap) * channels, forward.a_rows + offset
        tables = Tables(forward.out_rows, outputs, b_depth, out_rows, starts, channels)
        gemm.multiply(grad, weight, out, gemm.split(tables), accumulate=True)
    return np.ascontiguousarray(out[layout.inside])


def _masked(tables: Tables, mask: Array) -> Tables:
    rows = np.flatnonzero(mask)
    return tables._replace(a_rows=tables.a_rows.take(rows), out_rows=tables.out_rows.take(rows))


def _swapped(forward: Tables, pieces: Pieces) -> Product:
    """The weights' gradient: its rows are taps and channels, and its sum runs over positions."""
    a_rows, a_depth, b_depth, out_rows, groups, columns, _ = forward
    swapped = [(front, back, top, bottom) for top, bottom, front, back in pieces]
    return gemm.split_depth(Tables(a_depth, a_rows, out_rows, b_depth, groups, columns), swapped)


@cached
def _by_taps(window: Window, sizes: Ints, must_pad: bool) -> tuple[Window, Product]:
    padding, forward, pieces = _plan(window, sizes, False, must_pad)
    return padding, _swapped(forward.tables, pieces)


def _starts(groups: int, a_step: int, b_step: int, columns: int) -> Array:
    return np.outer(np.arange(groups), (a_step, b_step, columns, columns))


def _without_edges(window: Window, backward: bool) -> tuple[Window, Pairs]:
    """The same walk, once the images that are read are padded so that it cannot leave them."""
    axes, pairs = [], []
    for n, outputs, size, stride, dilation, (before, after) in zip(*window):
        span = (size - 1) * dilation
        if backward:
            lead, trail = max(0, span - before) // stride, (n - 1 + before) // stride + 1 - outputs
            outputs, before = lead + outputs + max(0, trail), before + lead * stride
        else:
            lead, trail = before, (outputs - 1) * stride + span + 1 - before - n
            n, before = lead + n + max(0, trail), 0
        pairs.append((lead, max(0, trail)))
        axes.append((n, outputs, size, stride, dilation, (before, after)))
    return Window(*zip(*axes)), tuple(pairs)


@cached
def _plan(
    window: Window, sizes: Ints, backward: bool, must_pad: bool
) -> tuple[Window, Product, Pieces]:
    """How to pad the images that are read, the product, and its kinds.

    Padded, its rows are in the order of the positions.
    `sizes` are the batch, the groups, and the channels in a group that are read and written.
    """
    (batch, groups, channels, columns), taps = sizes, math.prod(window.size)
    read, written = (window.in_shape, window.out_shape)[:: -1 if backward else 1]
    pads = must_pad or taps > MAX_TAPS or batch * math.prod(written) < MIN_POSITIONS * taps
    window, pairs = _without_edges(window, backward) if pads else (window, ((0, 0),) * len(read))
    stencil = stencils.single_stencil(window, backward)
    keys = stencil.starts + stencil.stops  # the same within a kind only

    # The weight is (a group's channels, taps, all columns); backward (all channels, taps, columns).
    line, b_step = (columns, channels * taps * columns) if backward else (groups * columns, columns)
    examples, inner, kinds = np.arange(batch)[:, None], np.arange(channels), []
    for key in np.unique(keys):
        targets = np.flatnonzero(keys == key)
        used = slice(stencil.starts[targets[0]], stencil.stops[targets[0]])
        offsets, cells = stencil.offsets[used], stencil.anchors[targets, 0]
        least = min(offsets, default=0)
        cells = np.clip(cells + least, 0, stencil.sources - 1)  # Those with no taps lie anywhere.
        a_rows = (examples * stencil.sources + cells).ravel() * groups * channels
        a_depth = np.add.outer((offsets - least) * groups * channels, inner).ravel()
        b_depth = np.add.outer(stencil.taps[used], inner * taps).ravel() * line
        out_rows = (examples * stencil.positions + targets).ravel() * groups * columns
        kinds.append((a_rows, a_depth, b_depth, out_rows))
    a_rows, a_depth, b_depth, out_rows = map(np.concatenate, zip(*kinds))
    starts, ones = _starts(groups, channels, b_step, columns), (1,) * len(read)
    tables = Tables(a_rows, a_depth, b_depth, out_rows, starts, columns)
    padded = window.out_shape if backward else window.in_shape
    padding = Window(read, padded, ones, ones, ones, pairs)
    ends = np.cumsum([(0, 0), *((len(rows), len(depth)) for rows, depth, *_ in kinds)], 0).tolist()
    pieces = [(top, bottom, front, back) for (top, front), (bottom, back) in pairwise(ends)]
    return padding, gemm.split(tables, pieces), pieces
