"""The elementwise kernels: clamps and Adam."""

from collections.abc import Callable

import numpy as np

from minigrad.kernels import numpy as numpy_kernels
from minigrad.kernels.cpu.numba.layout import contiguous
from minigrad.kernels.cpu.numba.runtime import simd
from minigrad.kernels.cpu.numba.runtime.jit import Input, Output, ceil_divide, kernel
from minigrad.kernels.protocol import AdamStep, Array, Limits

TASK = 1 << 14  # cells


def clamp(x: Array, limits: Limits) -> Array:
    if x.dtype == bool:
        return numpy_kernels.clamp(x, limits)
    return each_cell(_clamp, (x,), float(limits[0]), float(limits[1]))


def each_cell(compiled: Callable[..., None], arrays: tuple[Array, ...], *numbers: float) -> Array:
    """Run an elementwise kernel on arrays of one shape. The result lies as the last one does."""
    out = np.empty_like(arrays[-1])
    cells = [_cells(x, out) for x in arrays]
    compiled(ceil_divide(out.size, TASK), *cells, *numbers, out.ravel("K"))
    return out


def _cells(x: Array, like: Array) -> Array:
    """The cells of `x`, in the order in which those of `like` lie in memory."""
    if x.strides == like.strides and x.flags.aligned:
        return x.ravel("K")
    return contiguous(x.transpose(np.argsort(like.strides)[::-1])).ravel()


def clamp_grad(grad: Array, clamped: Array, limits: Limits) -> Array:
    low, high = float(limits[0]), float(limits[1]) if limits[1] < np.inf else np.nan
    return each_cell(_clamp_grad, (grad, clamped), low, high)


def _flat(array: Array) -> Array:
    return contiguous(array).ravel()


def adam_update(
    weight: Array, grad: Array, mean: Array, square: Array, step: AdamStep
) -> tuple[Array, Array, Array]:
    inputs = _flat(weight), _flat(grad), _flat(mean), _flat(square)
    weight, mean, square = [np.empty(grad.shape, grad.dtype) for _ in range(3)]
    numbers = np.array([1 - step.beta1, 1 - step.beta2, *step[1:]], grad.dtype)
    _adam(
        ceil_divide(grad.size, TASK), numbers, *inputs, weight.ravel(), mean.ravel(), square.ravel()
    )
    return weight, mean, square


@kernel
def _clamp(task: int, x: Input, low: float, high: float, out: Output) -> None:
    stop, width = min(task * TASK + TASK, len(x)), simd.lanes(x, 2)
    for at in range(task * TASK, stop, width):
        simd.store(out, at, simd.clamp(simd.load(x, at, width, stop - at), low, high), stop - at)


@kernel
def _clamp_grad(
    task: int, grad: Input, clamped: Input, low: float, high: float, out: Output
) -> None:
    stop, width = min(task * TASK + TASK, len(grad)), simd.lanes(grad, 2)
    for at in range(task * TASK, stop, width):
        values = simd.load(clamped, at, width, stop - at)
        stopped = (values <= low) | (values >= high)  # Nothing reaches a limit that is NaN.
        passed = simd.where(stopped, 0, simd.load(grad, at, width, stop - at))
        simd.store(out, at, passed, stop - at)


@kernel
def _adam(
    task: int,
    numbers: Input,
    weight: Input,
    grad: Input,
    mean: Input,
    square: Input,
    new_weight: Output,
    new_mean: Output,
    new_square: Output,
) -> None:
    gain1, gain2, beta2, rate, eps, shrink = numbers  # A gain is 1 - beta.
    stop, width = min(task * TASK + TASK, len(grad)), simd.lanes(grad, 2)
    for at in range(task * TASK, stop, width):
        count = stop - at
        g, m = simd.load(grad, at, width, count), simd.load(mean, at, width, count)
        m += gain1 * (g - m)
        s = beta2 * simd.load(square, at, width, count) + gain2 * g * g
        simd.store(new_mean, at, m, count)
        simd.store(new_square, at, s, count)
        move = rate * m / (simd.sqrt(s) + eps)
        simd.store(new_weight, at, shrink * simd.load(weight, at, width, count) - move, count)
