"""What the kernels of the fused layers mean, each as its formula. Part of the reference set.

`x` and `grad` are matrices with a column per channel. Values per channel are float64, so that a
large mean does not swallow a small spread. The formulas run on Tensors as well as on arrays.
"""

from typing import Any, NamedTuple

import numpy as np

Array = Any
Limits = tuple[float, float]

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


class AdamStep(NamedTuple):
    """The numbers of one step, with the corrections for bias folded into `rate` and `eps`."""

    beta1: float
    beta2: float
    rate: float
    eps: float
    shrink: float  # decoupled weight decay, as a factor


def matmul(a: Array, b: Array, bias: Array | None = None) -> Array:
    """`a @ b + bias`, for two matrices."""
    out = np.zeros((len(a), b.shape[1]), a.dtype)
    for k in range(len(b)):
        out += np.outer(a[:, k], b[k])
    return out if bias is None else out + bias


def column_sums(x: Array) -> Array:
    return x.sum(axis=0, dtype=np.float64).astype(x.dtype)


def clamp(x: Array, limits: Limits) -> Array:
    """`x`, of any shape, held between the limits. NaN passes through."""
    low, high = limits
    out = np.where(x < low, low, x)
    return out if high == np.inf else np.where(x > high, high, out)


def clamp_grad(grad: Array, clamped: Array, limits: Limits) -> Array:
    """`grad`, but zero where `clamped` sits on a finite limit."""
    low, high = limits
    return np.where((clamped <= low) | ((clamped >= high) & (high < np.inf)), 0, grad)


def moments(x: Array) -> tuple[Array, Array]:
    """The mean and the biased variance of each column."""
    mean = x.mean(axis=0, dtype=np.float64)
    return mean, np.square(x - mean).mean(axis=0)


def normalise(x: Array, mean: Array, scale: Array, shift: Array) -> Array:
    return ((x - mean) * scale + shift).astype(x.dtype)


def normalise_sums(grad: Array, x: Array, mean: Array) -> tuple[Array, Array]:
    """The gradients of `normalise` for `shift` and `scale`."""
    return grad.sum(axis=0, dtype=np.float64), (grad * (x - mean)).sum(axis=0)


def normalise_grad(
    grad: Array, x: Array, mean: Array, scale: Array, slope: Array, shift: Array
) -> Array:
    """The gradient for `x`, where `slope` and `shift` are what reaches it through the moments."""
    return (grad * scale + (x - mean) * slope + shift).astype(x.dtype)


def adam_update(weight: Array, grad: Array, mean: Array, square: Array, step: AdamStep) -> Array:
    """Move the averages `mean` and `square` in place, and return the new weight. All are 1-D."""
    mean[:] = step.beta1 * mean + (1 - step.beta1) * grad
    square[:] = step.beta2 * square + (1 - step.beta2) * grad * grad
    return step.shrink * weight - step.rate * mean / (np.sqrt(square) + step.eps)
