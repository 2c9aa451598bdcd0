"""The smooth activations, and the kernels that work on whole rows: one pass each.

The series are for float32; NumPy does the rest.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.kernels import numpy as numpy_kernels
from minigrad.kernels.cpu.numba.layers import TASK, each_cell
from minigrad.kernels.cpu.numba.layout import contiguous
from minigrad.kernels.cpu.numba.runtime import simd
from minigrad.kernels.cpu.numba.runtime.jit import Input, Output, ceil_divide, inline, kernel
from minigrad.kernels.numpy.activations import LAST, PEAK, tail_polynomial
from minigrad.kernels.protocol import Array
from minigrad.kernels.window import Ints

Vector = Any
WIDTH = 16  # lanes
LONGEST = 256 * WIDTH  # cells in a row, beyond which its float32 sums would drift
ROOM = LONGEST + WIDTH
EXP = tuple(1 / math.factorial(k) for k in range(7, -1, -1))  # Series start at the highest power.
ARTANH = tuple(1 / k for k in range(15, 0, -2))
TANH = (-1382 / 155925, 62 / 2835, -17 / 315, 2 / 15, -1 / 3, 1.0)
TAIL = tuple(tail_polynomial(10))


def _by_cell(compiled: Callable[..., None], otherwise: Callable[..., Array], *xs: Array) -> Array:
    return each_cell(compiled, xs) if xs[0].dtype == np.float32 else otherwise(*xs)


def sigmoid(x: Array) -> Array:
    return _by_cell(_sigmoid, numpy_kernels.sigmoid, x)


def softplus(x: Array) -> Array:
    return _by_cell(_softplus, numpy_kernels.softplus, x)


def gelu(x: Array) -> Array:
    return _by_cell(_gelu, numpy_kernels.gelu, x)


def gelu_grad(grad: Array, x: Array) -> Array:
    return _by_cell(_gelu_grad, numpy_kernels.gelu_grad, grad, x)


def _by_row(
    compiled: Callable[..., None],
    otherwise: Callable[..., Array],
    xs: tuple[Array, ...],
    axes: Ints,
    *numbers: float,
) -> Array:
    """Run a kernel whose rows are made of `axes`, if those are the last ones."""
    x, first = xs[0], xs[0].ndim - len(axes)
    length = math.prod(x.shape[first:])
    if x.dtype != np.float32 or min(axes, default=None) != first or not 0 < length <= LONGEST:
        return otherwise(*xs, axes, *numbers)
    out, span = np.empty(x.shape, x.dtype), TASK // length * length
    cells = [contiguous(each).ravel() for each in xs]
    compiled(ceil_divide(x.size, span), span, length, *cells, *numbers, out.ravel())
    return out


def softmax(x: Array, axes: Ints) -> Array:
    return _by_row(_softmax, numpy_kernels.softmax, (x,), axes)


def softmax_grad(grad: Array, out: Array, axes: Ints) -> Array:
    return _by_row(_softmax_grad, numpy_kernels.softmax_grad, (grad, out), axes)


def standardise(x: Array, axes: Ints, eps: float) -> Array:
    return _by_row(_standardise, numpy_kernels.standardise, (x,), axes, eps)


def standardise_grad(grad: Array, x: Array, axes: Ints, eps: float) -> Array:
    return _by_row(_standardise_grad, numpy_kernels.standardise_grad, (grad, x), axes, eps)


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


@inline
def _normal(x: Vector) -> tuple[Vector, Vector]:
    """The standard normal distribution function, and its density."""
    distance = simd.clamp(_size(x), 0, LAST)
    t, bell = 3 / (3 + distance), _exp(-0.5 * distance * distance)
    tail = t * _polynomial(2 * t - 1, TAIL) * bell
    return simd.where(x < 0, tail, 1 - tail), bell * PEAK


@kernel
def _gelu(task: int, cells: Input, out: Output) -> None:
    stop = min(task * TASK + TASK, len(cells))
    for at in range(task * TASK, stop, WIDTH):
        x = simd.clamp(simd.load(cells, at, WIDTH, stop - at), -LAST, math.inf)
        simd.store(out, at, x * _normal(x)[0], stop - at)


@kernel
def _gelu_grad(task: int, grad: Input, cells: Input, out: Output) -> None:
    stop = min(task * TASK + TASK, len(cells))
    for at in range(task * TASK, stop, WIDTH):
        x = simd.clamp(simd.load(cells, at, WIDTH, stop - at), -LAST, LAST)
        gate, density = _normal(x)
        simd.store(out, at, simd.load(grad, at, WIDTH, stop - at) * (gate + x * density), stop - at)


@kernel
def _softmax(task: int, span: int, length: int, x: Input, out: Output) -> None:
    row, lowest = simd.scratch(x, ROOM), simd.full(x, -math.inf, WIDTH)
    for start in range(task * span, min(task * span + span, len(x)), length):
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
        scale = 1 / simd.total(total)
        for k in range(0, length, WIDTH):
            simd.store(out, start + k, simd.load(row, k, WIDTH, WIDTH) * scale, length - k)


@inline
def _sums(grad: Input, row: Input, length: int) -> tuple[Vector, Vector]:
    """The sums of the first cells of `grad`, and of their products with those of `row`."""
    total = product = simd.full(grad, 0, WIDTH)
    for k in range(0, length, WIDTH):
        values = simd.load(grad, k, WIDTH, length - k)
        total += values
        product += values * simd.load(row, k, WIDTH, length - k)
    return simd.total(total), simd.total(product)


@kernel
def _softmax_grad(task: int, span: int, length: int, grad: Input, y: Input, out: Output) -> None:
    for start in range(task * span, min(task * span + span, len(y)), length):
        _, product = _sums(simd.tail(grad, start), simd.tail(y, start), length)
        stop = start + length
        for at in range(start, stop, WIDTH):
            excess = simd.subtract(simd.load(grad, at, WIDTH, stop - at), product)
            simd.store(out, at, simd.load(y, at, WIDTH, stop - at) * excess, stop - at)


@inline
def _centre(x: Input, length: int, eps: float, row: Output) -> Vector:
    """Fill `row` with the first cells of `x`, less their mean. Returns one over their spread."""
    first = simd.full(x, simd.item(x, 0), WIDTH)
    for k in range(0, length, WIDTH):
        simd.store(row, k, simd.subtract(simd.load(x, k, WIDTH, length - k), first), WIDTH)
    mean = _sums(row, row, length)[0] / length
    for k in range(0, length, WIDTH):
        simd.store(row, k, simd.subtract(simd.load(row, k, WIDTH, WIDTH), mean), WIDTH)
    return 1 / simd.sqrt(_sums(row, row, length)[1] / length + eps)


@kernel
def _standardise(task: int, span: int, length: int, x: Input, eps: float, out: Output) -> None:
    row = simd.scratch(x, ROOM)
    for start in range(task * span, min(task * span + span, len(x)), length):
        scale = _centre(simd.tail(x, start), length, eps, row)
        for k in range(0, length, WIDTH):
            simd.store(out, start + k, simd.load(row, k, WIDTH, WIDTH) * scale, length - k)


@kernel
def _standardise_grad(
    task: int, span: int, length: int, grad: Input, x: Input, eps: float, out: Output
) -> None:
    row = simd.scratch(x, ROOM)
    for start in range(task * span, min(task * span + span, len(x)), length):
        scale = _centre(simd.tail(x, start), length, eps, row)
        total, product = _sums(simd.tail(grad, start), row, length)
        mean, slope = total / length, product * scale * scale / length
        for k in range(0, length, WIDTH):
            excess = simd.subtract(simd.load(grad, start + k, WIDTH, length - k), mean)
            excess -= simd.load(row, k, WIDTH, WIDTH) * slope
            simd.store(out, start + k, excess * scale, length - k)
