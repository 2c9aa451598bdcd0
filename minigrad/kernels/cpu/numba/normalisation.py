"""Sums and affine maps per channel: batch norm, and the gradient of a bias."""

# NumPy's stubs give `Any` for sums and products of arrays.
# mypy: no-warn-return-any

import numpy as np

from minigrad.kernels import numpy as numpy_kernels
from minigrad.kernels.cpu.numba.layout import contiguous
from minigrad.kernels.cpu.numba.runtime import simd
from minigrad.kernels.cpu.numba.runtime.jit import Input, Output, ceil_divide, kernel
from minigrad.kernels.numpy.layers import moments_from, split_mean
from minigrad.kernels.protocol import Array

TASK = 1 << 15  # cells
RUN = 16  # rows that are summed in registers


def _split_tasks(x: Array) -> tuple[int, int]:
    """The number of tasks, and the rows in each."""
    step = max(RUN, TASK // max(16, x.shape[1]))  # Never so many rows that their sum drifts.
    return ceil_divide(len(x), step), step


def _sums_about(a: Array, a_centre: Array, b: Array, b_centre: Array) -> Array:
    tasks, step = _split_tasks(a)
    parts = np.zeros((tasks, 2, a.shape[1]), a.dtype)
    _sums(tasks, step, contiguous(a), a_centre, contiguous(b), b_centre, parts)
    return np.add.reduce(parts, axis=0, dtype=np.float64)


def column_sums(x: Array) -> Array:
    if x.size < 2 * TASK:  # Not enough for two threads.
        return numpy_kernels.column_sums(x)
    x, zeros = contiguous(x), np.zeros(x.shape[1], x.dtype)
    return _sums_about(x, zeros, x, zeros)[0].astype(x.dtype)


def moments(x: Array) -> tuple[Array, Array]:
    x = contiguous(x)
    with np.errstate(invalid="ignore"):
        return moments_from(x, lambda centre: _sums_about(x, centre, x, centre))


def normalise(x: Array, mean: Array, scale: Array, shift: Array) -> Array:
    out = np.empty(x.shape, x.dtype)
    _affine(*_split_tasks(x), contiguous(x), _terms(x, mean, scale, shift), None, out)
    return out


def _terms(x: Array, mean: Array, scale: Array, shift: Array, *others: Array) -> Array:
    """The values per channel, as rows in the dtype of `x`."""
    centre, rest = split_mean(mean, x.dtype)
    return np.array([centre, scale, shift - rest * scale, *others], x.dtype)


def normalise_sums(grad: Array, x: Array, mean: Array) -> tuple[Array, Array]:
    centre, rest = split_mean(mean, x.dtype)
    total, product = _sums_about(grad, np.zeros(len(centre), x.dtype), x, centre)
    return total, product - rest * total


def normalise_grad(
    grad: Array, x: Array, mean: Array, scale: Array, slope: Array, shift: Array
) -> Array:
    terms, out = _terms(x, mean, slope, shift, scale), np.empty(x.shape, x.dtype)
    _affine(*_split_tasks(x), contiguous(x), terms, contiguous(grad), out)
    return out


@kernel
def _sums(
    task: int, step: int, a: Input, a_centre: Input, b: Input, b_centre: Input, parts: Output
) -> None:
    """Per column, the sums of `a` and of `a * b`, each less its centre."""
    (rows, channels), width = a.shape, simd.lanes(a, 2)
    last = min(task * step + step, rows)
    for first in range(task * step, last, RUN):
        for c in range(0, channels, width):
            count = channels - c
            a_0, b_0 = simd.load(a_centre, c, width, count), simd.load(b_centre, c, width, count)
            total = product = simd.full(a, 0, width)
            for row in range(first, min(first + RUN, last)):
                at = row * channels + c
                value = simd.subtract(simd.load(a, at, width, count), a_0)
                total += value
                product += value * simd.subtract(simd.load(b, at, width, count), b_0)
            at = 2 * task * channels + c
            simd.store(parts, at, simd.load(parts, at, width, count) + total, count)
            at += channels
            simd.store(parts, at, simd.load(parts, at, width, count) + product, count)


@kernel
def _affine(task: int, step: int, x: Input, terms: Input, grad: Input | None, out: Output) -> None:
    """`(x - terms[0]) * terms[1] + terms[2]`, plus `grad * terms[3]` if there is a `grad`."""
    (rows, channels), width = x.shape, simd.lanes(x, 2)
    for row in range(task * step, min(task * step + step, rows)):
        for c in range(0, channels, width):
            at, count = row * channels + c, channels - c
            total = simd.subtract(simd.load(x, at, width, count), simd.load(terms, c, width, count))
            total *= simd.load(terms, channels + c, width, count)
            total += simd.load(terms, 2 * channels + c, width, count)
            if grad is not None:
                scale = simd.load(terms, 3 * channels + c, width, count)
                total += scale * simd.load(grad, at, width, count)
            simd.store(out, at, total, count)
