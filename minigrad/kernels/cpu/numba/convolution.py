"""Convolution: the tables that turn a dense or grouped one into `gemm.multiply`.

Positions are of a few kinds, by the taps that they use: the interior, each edge and each corner;
and for the input's gradient under a stride of 2, even cells and odd ones. Each kind is a product of
its own, so padding is neither copied nor multiplied. If that would make the products too small, the
images are padded, which leaves no edges.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from minigrad.kernels import numpy as numpy_kernels
from minigrad.kernels.cpu import memory
from minigrad.kernels.cpu.numba import depthwise
from minigrad.kernels.cpu.numba.gemm import (
    NO_LIMITS,
    Pieces,
    Product,
    Tables,
    add_up,
    multiply,
    split,
    split_depth,
)
from minigrad.kernels.cpu.numba.layout import contiguous, pad, zeros
from minigrad.kernels.numpy.patches import grid, padded_layout
from minigrad.kernels.tables import cached
from minigrad.kernels.types import Array, Limits
from minigrad.kernels.window import Ints, Window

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
    if not (x.size and filters):
        return numpy_kernels.conv(x, weight, bias, window, groups, mask, limits)
    if _is_depthwise(channels, filters, groups):
        return depthwise.conv(x, weight, bias, window, mask, limits or NO_LIMITS)
    sizes = len(x), groups, channels, filters // groups
    padding, product, _ = _plan(window, sizes, False, mask is not None)
    product = product if mask is None else split(_masked(product.tables, mask))
    out = (memory.empty if mask is None else zeros)((len(x), *window.out_shape, filters), x.dtype)
    # This order is a plain transpose of PyTorch's, in which layers keep their weights.
    weight = contiguous(weight.reshape(-1, channels, filters).transpose(1, 0, 2))
    multiply(pad(x, padding), weight, out, product, bias, limits)
    return out


def conv_grad_weight(
    grad: Array, x: Array, window: Window, groups: int, mask: Array | None
) -> Array:
    channels, filters = x.shape[-1] // groups, grad.shape[-1]
    if not (x.size and filters):
        return numpy_kernels.conv_grad_weight(grad, x, window, groups, mask)
    if _is_depthwise(channels, filters, groups):
        return depthwise.conv_grad_weight(grad, x, window, mask)
    sizes = len(x), groups, channels, filters // groups
    shape = channels, *window.size, filters
    if mask is None:  # Each kind has a sum of its own to clear and add: is that less than padding?
        padding, product = _by_taps(window, sizes, math.prod(shape + window.size) > x.size)
    else:
        padding, forward, _ = _plan(window, sizes, False, True)
        product = _swapped(_masked(forward.tables, mask), [])
    total = add_up(pad(x, padding), contiguous(grad), shape, product)
    return total.transpose(*range(1, total.ndim - 1), 0, -1)


def conv_grad_input(
    grad: Array, weight: Array, window: Window, groups: int, mask: Array | None
) -> Array:
    channels, filters = weight.shape[-2:]
    if not (grad.size and channels):
        return numpy_kernels.conv_grad_input(grad, weight, window, groups, mask)
    if _is_depthwise(channels, filters, groups):
        return depthwise.conv_grad_input(grad, weight, window, groups, mask)
    weight = contiguous(weight.reshape(-1, channels, filters).transpose(2, 0, 1))  # (O, taps, C)
    if mask is not None:
        return _scatter(contiguous(grad), weight, window, groups, mask)
    sizes = len(grad), groups, filters // groups, channels
    padding, product, _ = _plan(window, sizes, True, False)
    out = memory.empty((len(grad), *window.in_shape, groups * channels), grad.dtype)
    multiply(pad(grad, padding), weight, out, product)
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
        multiply(grad, weight, out, split(tables), accumulate=True)
    return np.ascontiguousarray(out[layout.inside])


def _masked(tables: Tables, mask: Array) -> Tables:
    rows = np.flatnonzero(mask)
    return tables._replace(a_rows=tables.a_rows.take(rows), out_rows=tables.out_rows.take(rows))


def _swapped(forward: Tables, pieces: Pieces) -> Product:
    """The weights' gradient: its rows are taps and channels, and its sum runs over positions."""
    a_rows, a_depth, b_depth, out_rows, groups, columns, _ = forward
    swapped = [(front, back, top, bottom) for top, bottom, front, back in pieces]
    return split_depth(Tables(a_depth, a_rows, out_rows, b_depth, groups, columns), swapped)


@cached
def _by_taps(window: Window, sizes: Ints, must_pad: bool) -> tuple[Window, Product]:
    padding, forward, pieces = _plan(window, sizes, False, must_pad)
    return padding, _swapped(forward.tables, pieces)


def _starts(groups: int, a_step: int, b_step: int, columns: int) -> Array:
    return np.outer(np.arange(groups), (a_step, b_step, columns, columns))


class _Kind(NamedTuple):
    """Along one axis, `targets[i]` reads the cell `origins[i] + offsets[k]` through `taps[k]`."""

    targets: Array
    origins: Array
    taps: Array
    offsets: Array  # in rising order


def _phases(window: Window, backward: bool) -> Iterator[list[_Kind]]:
    """For each axis, the kinds that it would have if it had no ends."""
    for n, outputs, size, stride, dilation, (before, _) in zip(*window):
        cells, taps = np.arange(n if backward else outputs), np.arange(size)
        if not backward:
            yield [_Kind(cells, cells * stride - before, taps, taps * dilation)]
            continue
        phases = []
        for first in range(min(stride, n)):
            targets, used = (
                cells[first::stride],
                taps[(taps * dilation - first - before) % stride == 0],
            )
            back = used[::-1] * dilation // stride
            phases.append(_Kind(targets, (targets + before) // stride, used[::-1], -back))
        yield phases


def _overhang(phases: list[_Kind], n: int) -> tuple[int, int]:
    """How many cells they read before an axis of length `n`, and after it."""
    ends = [kind.origins[[0, -1]] + kind.offsets[[0, -1]] for kind in phases if len(kind.taps)]
    return -int(np.min(ends, initial=0)), int(np.max(ends, initial=n - 1)) + 1 - n


def _within(kind: _Kind, lead: int, n: int) -> Iterator[_Kind]:
    """Its runs of positions that keep the same taps, on `n` cells of which `lead` are padding."""
    origins = kind.origins + lead
    firsts, lasts = np.searchsorted(kind.offsets, [-origins, n - origins])
    for run in np.split(np.arange(len(origins)), np.flatnonzero(np.diff(firsts + lasts)) + 1):
        used = slice(firsts[run[0]], lasts[run[0]])
        least = kind.offsets[used][:1].sum()
        cells = np.clip(origins[run] + least, 0, n - 1)  # Those with no taps may lie anywhere.
        yield _Kind(kind.targets[run], cells, kind.taps[used], kind.offsets[used] - least)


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
    axes, pairs, shape = [], [], []
    for phases, n in zip(_phases(window, backward), read):
        pairs.append(pair := _overhang(phases, n) if pads else (0, 0))
        shape.append(n + sum(pair))
        axes.append([kind for phase in phases for kind in _within(phase, pair[0], shape[-1])])

    # The weight is (a group's channels, taps, all columns); backward (all channels, taps, columns).
    line, b_step = (columns, channels * taps * columns) if backward else (groups * columns, columns)
    examples, inner, kinds = np.arange(batch), np.arange(channels), []
    for kind in itertools.product(*axes):
        targets, origins, used, offsets = zip(*kind)
        a_rows = grid((examples, *origins), (batch, *shape)) * groups * channels
        a_depth = np.add.outer(grid(offsets, shape) * groups * channels, inner).ravel()
        b_depth = np.add.outer(grid(used, window.size), inner * taps).ravel() * line
        out_rows = grid((examples, *targets), (batch, *written)) * groups * columns
        kinds.append((a_rows, a_depth, b_depth, out_rows))
    a_rows, a_depth, b_depth, out_rows = map(np.concatenate, zip(*kinds))
    starts, ones = _starts(groups, channels, b_step, columns), (1,) * len(shape)
    tables = Tables(a_rows, a_depth, b_depth, out_rows, starts, columns)
    padding = Window(read, tuple(shape), ones, ones, ones, tuple(pairs))
    ends = np.cumsum([(0, 0), *((len(rows), len(depth)) for rows, depth, *_ in kinds)], 0).tolist()
    pieces = [
        (top, bottom, front, back) for (top, front), (bottom, back) in itertools.pairwise(ends)
    ]
    return padding, split(tables, pieces), pieces
