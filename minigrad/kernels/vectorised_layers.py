"""The kernels of the fused layers in NumPy. `reference_layers.py` says what each one means."""

import numpy as np

from minigrad.kernels.reference_layers import AdamStep, Array, Limits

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


def matmul(a: Array, b: Array, bias: Array | None = None) -> Array:
    out = a @ b
    if bias is not None:
        out += bias
    return out


def column_sums(x: Array) -> Array:
    return x.sum(axis=0, dtype=np.float64).astype(x.dtype)


def clamp(x: Array, limits: Limits) -> Array:
    low, high = limits
    return np.maximum(x, low) if high == np.inf else np.clip(x, low, high)


def clamp_grad(grad: Array, clamped: Array, limits: Limits) -> Array:
    low, high = limits
    stopped = clamped <= low
    return np.where(stopped if high == np.inf else stopped | (clamped >= high), 0, grad)


def split_mean(mean: Array, dtype: Array) -> tuple[Array, Array]:
    """A float64 `mean` as the nearest value of `dtype`, and what that leaves out."""
    centre = mean.astype(dtype)
    return centre, mean - centre


def moments(x: Array) -> tuple[Array, Array]:
    mean = x.mean(axis=0, dtype=np.float64)
    centre, rest = split_mean(mean, x.dtype)
    return mean, np.maximum(np.square(x - centre).mean(axis=0, dtype=np.float64) - rest * rest, 0)


def normalise(x: Array, mean: Array, scale: Array, shift: Array) -> Array:
    centre, rest = split_mean(mean, x.dtype)
    out = x - centre
    out *= scale.astype(x.dtype)
    out += (shift - rest * scale).astype(x.dtype)
    return out


def normalise_sums(grad: Array, x: Array, mean: Array) -> tuple[Array, Array]:
    centre, rest = split_mean(mean, x.dtype)
    total = grad.sum(axis=0, dtype=np.float64)
    return total, (grad * (x - centre)).sum(axis=0, dtype=np.float64) - rest * total


def normalise_grad(
    grad: Array, x: Array, mean: Array, scale: Array, slope: Array, shift: Array
) -> Array:
    out = normalise(x, mean, slope, shift)
    out += grad * scale.astype(x.dtype)
    return out


def adam_update(weight: Array, grad: Array, mean: Array, square: Array, step: AdamStep) -> Array:
    beta1, beta2, rate, eps, shrink = step
    work = grad - mean
    work *= 1 - beta1
    mean += work
    np.multiply(grad, grad, work)
    work *= 1 - beta2
    square *= beta2
    square += work
    np.sqrt(square, work)
    work += eps
    np.divide(mean, work, work)
    work *= rate
    return np.subtract(weight if shrink == 1 else shrink * weight, work, work)
