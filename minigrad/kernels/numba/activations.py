"""The smooth activations, in one pass each. The series are for float32; NumPy does the rest."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.kernels import memory
from minigrad.kernels import numpy as numpy_kernels
from minigrad.kernels.numba.layers import TASK, each_cell
from minigrad.kernels.numba.layout import contiguous
from minigrad.kernels.numba.runtime import simd
from minigrad.kernels.numba.runtime.jit import Input, Output, ceil_divide, inline, kernel
from minigrad.kernels.numpy.activations import LAST, tail_polynomial
from minigrad.kernels.protocol import Array

Vector = Any
WIDTH = 16  # lanes
LONGEST = 256 * WIDTH  # cells in a row of softmax, beyond which its float32 sums would drift
ROOM = LONGEST + WIDTH
EXP = tuple(1 / math.factorial(k) for k in range(7, -1, -1))  # Series start at the highest power.
ARTANH = tuple(1 / k for k in range(15, 0, -2))
TANH = (-1382 / 155925, 62 / 2835, -17 / 315, 2 / 15, -1 / 3, 1.0)
TAIL = tuple(tail_polynomial(10))


def _apply(compiled: Callable[..., None], otherwise: Callable[[Array], Array], x: Array) -> Array:
    return each_cell(compiled, x) if x.dtype == np.float32 else otherwise(x)


def sigmoid(x: Array) -> Array:
    return _apply(_sigmoid, numpy_kernels.sigmoid, x)


def softplus(x: Array) -> Array:
    return _apply(_softplus, numpy_kernels.softplus, x)


def normal_cdf(x: Array) -> Array:
    return _apply(_normal_cdf, numpy_kernels.normal_cdf, x)


def softmax(x: Array, axes: tuple[int, ...]) -> Array:
    if x.dtype != np.float32 or axes != (x.ndim - 1,) or not 0 < x.shape[-1] <= LONGEST:
        return numpy_kernels.softmax(x, axes)
    rows, out = contiguous(x).reshape(-1, x.shape[-1]), memory.empty(x.shape, x.dtype)
    step = TASK // x.shape[-1]
    _softmax(ceil_divide(len(rows), step), step, rows, out.ravel())
    return out


@inline
def _polynomial(x: Vector, coefficients: Any) -> Vector:
    total = x * coefficients[0] + coefficients[1]
    for k in range(2, len(coefficients)):
        total = total * x + coefficients[k]
    return total


@inline
def _exp(x: Vector) -> Vector:
    """For `x <= 0`: that is `2 ** n * exp(r)`, where `r` is small enough for a short series."""
    is_zero = x < -104  # as for a masked score; an underflow would take some processors long
    x = simd.where(is_zero, 0, x)
    n = simd.rint(x * math.log2(math.e))
    r = simd.subtract(x, n * 0.693359375)  # Multiples of these first digits of log(2) are exact.
    r = simd.subtract(r, n * (math.log(2) - 0.693359375))
    return simd.where(is_zero, 0, simd.ldexp(_polynomial(r, EXP), n))


@inline
def _size(x: Vector) -> Vector:
    return simd.where(x < 0, x * -1, x)


@inline
def logistic(x: Vector) -> Vector:
    small = _exp(_size(x) * -1)
    return simd.where(x < 0, small, 1) / (1 + small)


@inline
def tanh(x: Vector) -> Vector:
    size = _size(x)
    small, near = _exp(size * -2), simd.where(size < 1e-4, 0, size)
    far = (1 - small) / (1 + small)  # It would cancel near 0, where a series is used.
    return simd.where(
        size < 0.35, x * _polynomial(near * near, TANH), simd.where(x < 0, far * -1, far)
    )


@kernel
def _sigmoid(task: int, cells: Input, out: Output) -> None:
    stop = min(task * TASK + TASK, len(cells))
    for at in range(task * TASK, stop, WIDTH):
        simd.store(out, at, logistic(simd.load(cells, at, WIDTH, stop - at)), stop - at)


@kernel
def _softplus(task: int, cells: Input, out: Output) -> None:
    stop = min(task * TASK + TASK, len(cells))
    for at in range(task * TASK, stop, WIDTH):
        x = simd.load(cells, at, WIDTH, stop - at)
        small = _exp(_size(x) * -1)
        s = small / (2 + small)  # log(1 + small) is 2 * artanh(s)
        square = simd.where(s < 1e-4, 0, s) * s
        rest = 2 * s * _polynomial(square, ARTANH)
        simd.store(out, at, simd.where(x < 0, 0, x) + rest, stop - at)


@kernel
def _normal_cdf(task: int, cells: Input, out: Output) -> None:
    stop = min(task * TASK + TASK, len(cells))
    for at in range(task * TASK, stop, WIDTH):
        x = simd.load(cells, at, WIDTH, stop - at)
        distance = simd.clamp(_size(x), 0, LAST)
        t = 3 / (3 + distance)
        tail = t * _polynomial(2 * t - 1, TAIL) * _exp(-0.5 * distance * distance)
        simd.store(out, at, simd.where(x < 0, tail, 1 - tail), stop - at)


@kernel
def _softmax(task: int, step: int, x: Input, out: Output) -> None:
    length, row = x.shape[1], simd.scratch(x, ROOM)
    lowest = simd.full(x, -math.inf, WIDTH)
    for start in range(task * step * length, min(task * step + step, len(x)) * length, length):
        for k in range(0, length, WIDTH):
            simd.store(row, k, simd.load(x, start + k, WIDTH, length - k), WIDTH)
        simd.store(row, length, lowest, WIDTH)  # The lanes beyond the row get no weight.
        peak, total = lowest, simd.full(x, 0, WIDTH)
        for k in range(0, length, WIDTH):
            values = simd.load(row, k, WIDTH, WIDTH)
            peak = simd.where(values > peak, values, peak)
        peak = simd.largest(peak)
        for k in range(0, length, WIDTH):
            weights = _exp(simd.subtract(simd.load(row, k, WIDTH, WIDTH), peak))
            simd.store(row, k, weights, WIDTH)
            total += weights
        total = simd.total(total)
        for k in range(0, length, WIDTH):
            simd.store(out, start + k, simd.load(row, k, WIDTH, WIDTH) / total, length - k)
