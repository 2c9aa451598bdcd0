"""Winograd's convolution along the first spatial axis: half the multiplications, or fewer.

Four outputs of a filter with 3 taps take 12 products. But correlation is the transpose of
multiplying polynomials, which can be done by multiplying their values at 6 points (Cook-Toom):

    out = A.T @ ((G @ weight) * (B.T @ x))

Here each "number" is a whole slice of an image, and `*` is an ordinary convolution over the other
axes and the channels. The three small matrices cost little beside it, if there are many channels.

They mix slices that an output does not depend on, trusting them to cancel. NaN and infinity do not,
so a result that is not finite is worked out again directly.
"""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from minigrad.kernels import memory
from minigrad.kernels.compiled import dense, simd
from minigrad.kernels.compiled.jit import Input, Output, ceil_divide, kernel
from minigrad.kernels.compiled.layout import contiguous, pad
from minigrad.kernels.compiled.product import NO_LIMITS, Groups, Tables, multiply, multiply_deep
from minigrad.kernels.patches import Array, first_slice, grid, padded_walk
from minigrad.kernels.window import Window

OUTPUTS = 4  # slices of the output in a tile
POINTS = (1, 0, -1, 0.5, -2, 2, -0.5)  # and infinity. More would cost too many digits.
TRANSFORM_COST = 40  # One transformed cell takes as long as so many multiply-adds.
CHUNK = 1 << 21  # cells of transformed slices that exist at a time
STRETCH = 1 << 10  # cells of each slice that are combined at a time, in the first-level cache
TASK = 1 << 12  # cells of each slice


def pays(images: Array, window: Window, channels: int, filters: int) -> bool:
    """Whether the method applies, and saves more than its transforms cost.

    float64 is chosen for its digits, so it never does.
    """
    taps, outputs = window.size[0], window.out_shape[0]
    axes = zip(window.size, window.stride, window.dilation, window.padding)
    applies = all(s == 1 and before <= (k - 1) * d for k, s, d, (before, _) in axes)
    if not (applies and images.dtype == np.float32 and 3 <= taps <= 5 and window.dilation[0] == 1):
        return False
    slices = ceil_divide(outputs, OUTPUTS) * (OUTPUTS + taps - 1)
    lines = len(images) * math.prod(window.out_shape[1:])
    weights = math.prod(window.size[1:]) * channels * filters  # for each tap of the first axis
    saved = lines * (outputs * taps - slices) * weights
    transformed = lines * slices * (channels + filters) + 3 * (OUTPUTS + taps - 1) * weights
    return saved > TRANSFORM_COST * transformed


class Transforms(NamedTuple):
    A: Array  # (points, OUTPUTS)
    G: Array  # (points, taps)
    B: Array  # (points, points)


@cache
def _transforms(taps: int) -> Transforms:
    """`A` and `G` evaluate a polynomial at the points, and `B` interpolates one."""
    points = np.array(POINTS[: OUTPUTS + taps - 2])

    def evaluation(terms: int) -> Array:  # The value at infinity is the leading coefficient.
        return np.vstack([points[:, None] ** np.arange(terms), np.eye(terms)[-1]])

    # Lagrange's polynomials. Their denominators go to `G`, which leaves `B` exact in binary.
    others = [np.delete(points, i) for i in range(len(points))]
    B = np.array([*(np.append(polyfromroots(r), 0) for r in others), polyfromroots(points)]).T
    denominators = [*(np.prod(point - r) for point, r in zip(points, others)), 1]
    return Transforms(evaluation(OUTPUTS), evaluation(taps) / np.array(denominators)[:, None], B)


class Plan(NamedTuple):
    """One convolution over the other axes for each point, on (N, tiles * points, *rest, C)."""

    rest: Window  # the window without the first axis's taps or padding
    slices: int  # tiles * points
    tables: Tables
    groups: Groups


@lru_cache(maxsize=32)
def _plan(window: Window, batch: int, channels: int, filters: int) -> Plan:
    points, tiles = OUTPUTS + window.size[0] - 1, ceil_divide(window.out_shape[0], OUTPUTS)
    rest = first_slice(window, window.in_shape[0])
    walk, taps = padded_walk(rest), len(padded_walk(rest).offsets)
    cells, outputs = math.prod(walk.shape[1:]), len(walk.corners)
    starts, inputs = np.arange(batch * tiles) * points, np.arange(channels)
    tables = Tables(
        a_rows=grid([starts, walk.corners], [0, cells]) * channels,
        a_depth=grid([walk.offsets, inputs], [0, channels]),
        b_depth=np.add.outer(np.arange(taps), inputs * points * taps).ravel() * filters,
        out_rows=grid([starts, np.arange(outputs)], [0, outputs]) * filters,
    )
    groups = Groups(points, filters, cells * channels, taps * filters, outputs * filters)
    return Plan(rest, tiles * points, tables, groups)


def _chunks(batch: int, window: Window, channels: int) -> list[slice]:
    count = ceil_divide(2 * batch * math.prod(window.out_shape) * channels, CHUNK)
    step = ceil_divide(batch, count)
    return [slice(first, first + step) for first in range(0, batch, step)]


def _transformed_input(x: Array, window: Window, plan: Plan) -> Array:
    B = _transforms(window.size[0]).B
    return _mixed(B.T, pad(x, plan.rest), plan.slices, OUTPUTS, before=window.padding[0][0])


def _correlate(
    x: Array, weight: Array, bias: Array | None, window: Window, limits: tuple[float, float]
) -> Array | None:
    """The convolution, or None if it is not finite. `weight` is (C, *taps, O)."""
    (A, G, _), channels, filters = _transforms(window.size[0]), len(weight), weight.shape[-1]
    x, weight = contiguous(x), _mixed(G, weight, len(G), 0)
    biases = np.zeros((len(G), filters), x.dtype)
    biases[0] = 0 if bias is None else bias  # The value at the point 1 goes once into every output.
    out = memory.empty((len(x), *window.out_shape, filters), x.dtype)
    for chunk in _chunks(len(x), window, channels + filters):
        plan = _plan(window, len(x[chunk]), channels, filters)
        products = memory.empty((len(x[chunk]), plan.slices, *out.shape[2:]), x.dtype)
        inputs = _transformed_input(x[chunk], window, plan)
        multiply(inputs, weight, products, plan.tables, plan.groups, biases.ravel())
        if not _mix(A.T, products, out[chunk], len(A), 0, limits):
            return None
    return out


def conv(
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Window,
    groups: int,
    mask: Array | None,
    limits: tuple[float, float] | None,
) -> Array:
    by_channel = contiguous(np.moveaxis(weight, -2, 0))
    out = _correlate(x, by_channel, bias, window, limits or NO_LIMITS)
    return dense.conv(x, weight, bias, window, groups, mask, limits) if out is None else out


def conv_grad_input(
    grad: Array, weight: Array, window: Window, groups: int, mask: Array | None
) -> Array:
    """At stride 1 this is a convolution of the gradient with the weights reversed."""
    axes = zip(window.size, window.dilation, window.padding)
    padding = tuple(((k - 1) * d - before, (k - 1) * d - after) for k, d, (before, after) in axes)
    back = window._replace(in_shape=window.out_shape, out_shape=window.in_shape, padding=padding)
    by_filter = contiguous(np.moveaxis(weight, -1, 0))
    flipped = np.flip(by_filter, tuple(range(1, weight.ndim - 1))).copy()
    out = _correlate(grad, flipped, None, back, NO_LIMITS)
    return dense.conv_grad_input(grad, weight, window, groups, mask) if out is None else out


def conv_grad_weight(
    grad: Array, x: Array, window: Window, groups: int, mask: Array | None
) -> Array:
    """`G.T @ ((A @ grad) * (B.T @ x))`, summed over the tiles."""
    (A, G, _), channels, filters = _transforms(window.size[0]), x.shape[-1], grad.shape[-1]
    grad, x, totals = contiguous(grad), contiguous(x), []
    for chunk in _chunks(len(x), window, channels + filters):
        plan = _plan(window, len(x[chunk]), channels, filters)
        a_rows, a_depth, _, out_rows = plan.tables
        tables = Tables(a_depth, a_rows, out_rows, np.arange(len(a_depth)) * filters)
        by_point = plan.groups._replace(
            b_step=plan.groups.out_step, out_step=len(a_depth) * filters
        )
        grads = _mixed(A, grad[chunk], plan.slices, OUTPUTS)
        inputs = _transformed_input(x[chunk], window, plan)
        totals.append(multiply_deep(inputs, grads, tables, by_point))
    out = memory.empty((1, *window.size, channels, filters), x.dtype)
    with np.errstate(all="ignore"):
        total = sum(totals[1:], start=totals[0]).reshape(1, len(G), -1)
    is_finite = _mix(G.T, total, out, 0, 0, NO_LIMITS)
    return out[0] if is_finite else dense.conv_grad_weight(grad, x, window, groups, mask)


def _mixed(matrix: Array, source: Array, slices: int, step: int, before: int = 0) -> Array:
    out = memory.empty((len(source), slices, *source.shape[2:]), source.dtype)
    _mix(matrix, source, out, step, before, NO_LIMITS)
    return out


def _mix(
    matrix: Array, source: Array, out: Array, step: int, before: int, limits: tuple[float, float]
) -> bool:
    """Tile `t` of `out` is `matrix` times the slices of `source` from `t * step - before` on.

    Slices are along axis 1, and those that are missing count as zero. Return whether all is finite.
    """
    source, out = source.reshape(*source.shape[:2], -1), out.reshape(*out.shape[:2], -1)
    tiles = ceil_divide(out.shape[1], len(matrix))
    stretches = ceil_divide(out.shape[2], STRETCH)
    finite = np.empty(
        ceil_divide(len(out) * tiles * stretches, TASK // min(STRETCH, out.shape[2])), bool
    )
    matrix, (low, high) = np.ascontiguousarray(matrix, out.dtype), map(float, limits)
    _combine(finite.size, matrix, source, out, finite, step, before, low, high)
    return bool(finite.all())


@kernel
def _combine(
    task: int,
    matrix: Input,
    source: Input,
    out: Output,
    finite: Output,
    step: int,
    before: int,
    low: float,
    high: float,
) -> None:
    (height, terms), (batch, slices, length) = matrix.shape, out.shape
    tiles, stretches = (slices + height - 1) // height, (length + STRETCH - 1) // STRETCH
    items, width, faults = batch * tiles * stretches, simd.lanes(out, 4), 0
    for item in range(items * task // len(finite), items * (task + 1) // len(finite)):
        n, tile, stretch = item // stretches // tiles, item // stretches % tiles, item % stretches
        first, top = tile * step - before, tile * height
        left, right = stretch * STRETCH, min(stretch * STRETCH + STRETCH, length)
        for i in range(min(height, slices - top)):
            for c in range(left, right, width):
                total = simd.full(out, 0, width)
                for j in range(max(0, -first), min(terms, source.shape[1] - first)):
                    at = (n * source.shape[1] + first + j) * length + c
                    total += simd.item(matrix, i * terms + j) * simd.load(
                        source, at, width, right - c
                    )
                faults |= simd.bits(total * 0 != 0)  # Only NaN and infinity times 0 are not 0.
                at = (n * slices + top + i) * length + c
                simd.store(out, at, simd.clamp(total, low, high), right - c)
    finite[task] = faults == 0
