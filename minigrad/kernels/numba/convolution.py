"""Convolution: the tables that turn a dense or grouped one into `gemm.multiply`."""

import math
from itertools import product

import numpy as np

from minigrad.kernels import numpy as numpy_kernels
from minigrad.kernels.numba import depthwise
from minigrad.kernels.numba.gemm import NO_LIMITS, Tables, multiply, multiply_split_depth
from minigrad.kernels.numba.layout import contiguous, pad, zeros
from minigrad.kernels.numpy.patches import corners, grid, padded_layout
from minigrad.kernels.protocol import Array, Limits
from minigrad.kernels.tables import cached
from minigrad.kernels.window import Window


def _is_depthwise(channels: int, filters: int, groups: int) -> bool:
    """Whether a group has one channel, and too few filters for a matrix product to pay."""
    return channels == 1 and (filters == 1 or (groups > 1 and filters < 8 * groups))


def _groups(number: int, a_step: int, b_step: int, columns: int) -> Array:
    """Where each group of channels starts."""
    return np.outer(np.arange(number), (a_step, b_step, columns, columns))


def _sums(outer: Array, inner: Array) -> Array:
    return np.add.outer(outer, inner).ravel()


@cached
def _forward_tables(window: Window, batch: int, channels: int, filters: int, groups: int) -> Tables:
    """Rows are output positions; the depth runs over taps, and within them over channels."""
    taps, inputs, columns = math.prod(window.size), np.arange(channels // groups), filters // groups
    return Tables(
        a_rows=corners(window, batch) * channels,
        a_depth=_sums(padded_layout(window).offsets * channels, inputs),
        b_depth=_sums(np.arange(taps), inputs * taps) * filters,  # in (C / groups, *taps, O)
        out_rows=np.arange(batch * math.prod(window.out_shape)) * filters,
        groups=_groups(groups, len(inputs), columns, columns),
        columns=columns,
    )


def _masked(tables: Tables, mask: Array | None) -> Tables:
    if mask is None:
        return tables
    rows = np.flatnonzero(mask)
    return tables._replace(a_rows=tables.a_rows.take(rows), out_rows=tables.out_rows.take(rows))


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
    tables = _masked(_forward_tables(window, len(x), x.shape[-1], filters, groups), mask)
    allocate = np.empty if mask is None else zeros
    out = allocate((len(x), *window.out_shape, filters), x.dtype)
    # This order is a plain transpose of PyTorch's, in which layers keep their weights.
    weight = contiguous(weight.reshape(-1, channels, filters).transpose(1, 0, 2))
    multiply(pad(x, window), weight, out, tables, bias, limits)
    return out


def conv_grad_weight(
    grad: Array, x: Array, window: Window, groups: int, mask: Array | None
) -> Array:
    channels, filters = x.shape[-1] // groups, grad.shape[-1]
    if not (x.size and filters):
        return numpy_kernels.conv_grad_weight(grad, x, window, groups, mask)
    if _is_depthwise(channels, filters, groups):
        return depthwise.conv_grad_weight(grad, x, window, mask)
    forward = _masked(_forward_tables(window, len(x), x.shape[-1], filters, groups), mask)
    out_rows = np.arange(0, len(forward.a_depth) * filters, filters)
    tables = Tables(forward.a_depth, forward.a_rows, forward.out_rows, out_rows, *forward[4:])
    total = multiply_split_depth(pad(x, window), contiguous(grad), tables)
    return total.reshape(*window.size, channels, filters)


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
    padding, phases = _backward_tables(window, len(grad), groups * channels, filters, groups)
    grad_x = np.empty((len(grad), *window.in_shape, groups * channels), grad.dtype)
    grad = pad(grad, padding)
    for tables in phases:
        multiply(grad, weight, grad_x, tables)
    return grad_x


def _by_inputs(window: Window, channels: int, filters: int, groups: int) -> Array:
    """The groups of a product whose columns are the input's channels."""
    outputs, columns = filters // groups, channels // groups
    return _groups(groups, outputs, outputs * math.prod(window.size) * columns, columns)


def _scatter(grad: Array, weight: Array, window: Window, groups: int, mask: Array) -> Array:
    """The input's gradient from the wanted outputs alone, added up tap by tap."""
    (filters, taps, columns), layout = weight.shape, padded_layout(window)
    channels, outputs = groups * columns, np.arange(filters // groups)
    forward = _masked(_forward_tables(window, len(grad), channels, filters, groups), mask)
    grad_x = zeros((len(grad), *layout.shape, channels), grad.dtype)
    starts = _by_inputs(window, channels, filters, groups)
    for tap, offset in enumerate(layout.offsets):
        b_depth, out_rows = (outputs * taps + tap) * columns, forward.a_rows + offset * channels
        tables = Tables(forward.out_rows, outputs, b_depth, out_rows, starts, columns)
        multiply(grad, weight, grad_x, tables, accumulate=True)
    return np.ascontiguousarray(grad_x[layout.inside])


@cached
def _backward_tables(
    window: Window, batch: int, channels: int, filters: int, groups: int
) -> tuple[Window, list[Tables]]:
    """The input's gradient as convolutions of the padded output gradient, one for each phase.

    With a stride of 2, even cells are read by one set of taps and odd cells by another. A phase is
    such a class of cells. Cell `i` of it gets gradient, through its tap `k`, from the output
    `(i + before) // stride - k * dilation // stride`.
    """
    pairs, axes = [], []
    for n, outputs, size, stride, dilation, (before, _) in zip(*window):
        cells, taps = np.arange(n), np.arange(size)
        nearest, back = (cells + before) // stride, taps * dilation // stride
        lead = max(0, int(back[-1] - nearest[0]))
        pairs.append((lead, max(0, int(nearest[-1]) + 1 - outputs)))
        phases = []
        for first in range(min(stride, n)):
            reads = taps * dilation % stride == (first + before) % stride
            sources = nearest[first::stride] + lead - back[-1]
            phases.append((cells[first::stride], sources, taps[reads], back[-1] - back[reads]))
        axes.append(phases)
    shape = tuple(n + sum(pair) for n, pair in zip(window.out_shape, pairs))
    ones = (1,) * len(shape)
    padding = Window(window.out_shape, shape, ones, ones, ones, tuple(pairs))

    examples, outputs = np.arange(batch), np.arange(filters // groups)
    products = []
    for phase in product(*axes):
        targets, origins, used, offsets = zip(*phase)
        weights = _sums(grid(used, window.size), outputs * math.prod(window.size))
        tables = Tables(
            a_rows=grid((examples, *origins), (batch, *shape)) * filters,
            a_depth=_sums(grid(offsets, shape) * filters, outputs),
            b_depth=weights * (channels // groups),
            out_rows=grid((examples, *targets), (batch, *window.in_shape)) * channels,
            groups=_by_inputs(window, channels, filters, groups),
            columns=channels // groups,
        )
        products.append(tables)
    return padding, products
