"""The kernels of the fused layers, each as its formula.

Those of normalisation, and `column_sums`, run on Tensors as well as on arrays.
"""

# NumPy's stubs give `Any` for sums and products of arrays.
# mypy: no-warn-return-any

import numpy as np

from minigrad.kernels.protocol import AdamStep, Array, Limits


def matmul(a: Array, b: Array, bias: Array | None = None) -> Array:
    out = np.zeros((*a.shape[:-1], b.shape[-1]), np.float64 if a.dtype.char in "ef" else a.dtype)
    for k in range(a.shape[-1]):
        out += a[..., :, k, None] * b[..., None, k, :]
    return (out if bias is None else out + bias).astype(a.dtype)


def column_sums(x: Array) -> Array:
    return x.sum(axis=0, dtype=np.float64).astype(x.dtype)


def clamp(x: Array, limits: Limits) -> Array:
    low, high = limits
    out = np.where(x < low, low, x)
    return out if high == np.inf else np.where(x > high, high, out)


def clamp_grad(grad: Array, clamped: Array, limits: Limits) -> Array:
    low, high = limits
    return np.where((clamped <= low) | ((clamped >= high) & (high < np.inf)), 0, grad)


def moments(x: Array) -> tuple[Array, Array]:
    mean = x.mean(axis=0, dtype=np.float64)
    return mean, np.square(x - mean).mean(axis=0)


def normalise(x: Array, mean: Array, scale: Array, shift: Array) -> Array:
    return ((x - mean) * scale + shift).astype(x.dtype)


def normalise_sums(grad: Array, x: Array, mean: Array) -> tuple[Array, Array]:
    return grad.sum(axis=0, dtype=np.float64), (grad * (x - mean)).sum(axis=0)


def normalise_grad(
    grad: Array, x: Array, mean: Array, scale: Array, slope: Array, shift: Array
) -> Array:
    return (grad * scale + (x - mean) * slope + shift).astype(x.dtype)


def adam_update(
    weight: Array, grad: Array, mean: Array, square: Array, step: AdamStep
) -> tuple[Array, Array, Array]:
    mean = step.beta1 * mean + (1 - step.beta1) * grad
    square = step.beta2 * square + (1 - step.beta2) * grad * grad
    weight = step.shrink * weight - step.rate * mean / (np.sqrt(square) + step.eps)
    return weight[...], mean[...], square[...]  # arrays, even of no axes
