"""The kernels of the fused layers. `reference_layers.py` says what each one means."""

import numpy as np

from minigrad.kernels import memory
from minigrad.kernels.compiled import simd
from minigrad.kernels.compiled.dense_layer import matmul
from minigrad.kernels.compiled.jit import Input, Output, ceil_divide, kernel
from minigrad.kernels.compiled.layout import contiguous
from minigrad.kernels.compiled.normalisation import (
    column_sums,
    moments,
    normalise,
    normalise_grad,
    normalise_sums,
)
from minigrad.kernels.reference_layers import AdamStep, Array, Limits
from minigrad.kernels.vectorised_layers import memory_order

__all__ = [
    "adam_update",
    "clamp",
    "clamp_grad",
    "column_sums",
    "matmul",
    "moments",
    "normalise",
    "normalise_grad",
    "normalise_sums",
]

TASK = 1 << 14  # cells


def clamp(x: Array, limits: Limits) -> Array:
    order, back = memory_order(x)
    x, out = contiguous(x.transpose(order)), memory.empty([x.shape[i] for i in order], x.dtype)
    _clamp(ceil_divide(x.size, TASK), x.ravel(), float(limits[0]), float(limits[1]), out.ravel())
    return out.transpose(back)


def clamp_grad(grad: Array, clamped: Array, limits: Limits) -> Array:
    order, back = memory_order(clamped)
    grad, clamped = contiguous(grad.transpose(order)), contiguous(clamped.transpose(order))
    out = memory.empty(grad.shape, grad.dtype)
    low, high = float(limits[0]), float(limits[1]) if limits[1] < np.inf else np.nan
    _gate(ceil_divide(out.size, TASK), grad.ravel(), clamped.ravel(), low, high, out.ravel())
    return out.transpose(back)


def adam_update(weight: Array, grad: Array, mean: Array, square: Array, step: AdamStep) -> Array:
    out = memory.empty(weight.shape, weight.dtype)
    numbers = np.array([1 - step.beta1, 1 - step.beta2, *step[1:]], weight.dtype)
    weight, grad = contiguous(weight), contiguous(grad)
    _adam(ceil_divide(out.size, TASK), weight, grad, mean, square, numbers, out)
    return out


@kernel
def _clamp(task: int, x: Input, low: float, high: float, out: Output) -> None:
    stop, width = min(task * TASK + TASK, len(x)), simd.lanes(x, 2)
    for at in range(task * TASK, stop, width):
        simd.store(out, at, simd.clamp(simd.load(x, at, width, stop - at), low, high), stop - at)


@kernel
def _gate(task: int, grad: Input, clamped: Input, low: float, high: float, out: Output) -> None:
    stop, width = min(task * TASK + TASK, len(grad)), simd.lanes(grad, 2)
    for at in range(task * TASK, stop, width):
        values = simd.load(clamped, at, width, stop - at)
        stopped = (values <= low) | (values >= high)  # Nothing reaches a limit that is NaN.
        simd.store(
            out, at, simd.where(stopped, 0, simd.load(grad, at, width, stop - at)), stop - at
        )


@kernel
def _adam(
    task: int, weight: Input, grad: Input, mean: Output, square: Output, numbers: Input, out: Output
) -> None:
    share1, share2, beta2 = numbers[0], numbers[1], numbers[2]
    rate, eps, shrink = numbers[3], numbers[4], numbers[5]
    stop, width = min(task * TASK + TASK, len(out)), simd.lanes(out, 2)
    for at in range(task * TASK, stop, width):
        count = stop - at
        g, m = simd.load(grad, at, width, count), simd.load(mean, at, width, count)
        m += share1 * (g - m)
        s = beta2 * simd.load(square, at, width, count) + share2 * g * g
        simd.store(mean, at, m, count)
        simd.store(square, at, s, count)
        move = rate * m / (simd.sqrt(s) + eps)
        simd.store(out, at, shrink * simd.load(weight, at, width, count) - move, count)
