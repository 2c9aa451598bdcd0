"""The smooth activations in NumPy."""

# NumPy's stubs give `Any` for sums and products of arrays.
# mypy: no-warn-return-any

import functools
import math

import numpy as np

from minigrad.autograd.summation import accurate_sum
from minigrad.kernels.protocol import Array

LAST = 40.0  # beyond this many standard deviations, the tail is 0 even in float64


def sigmoid(x: Array) -> Array:
    with np.errstate(over="ignore"):  # 1 / inf is the right answer
        return 1 / (1 + np.exp(-x))


def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def softmax(x: Array, axes: tuple[int, ...]) -> Array:
    weights = np.exp(x - x.max(axes, keepdims=True, initial=-np.inf))
    weights /= accurate_sum(weights, axes, keepdims=True)
    return weights.astype(x.dtype, copy=False)


def normal_cdf(x: Array) -> Array:
    """NumPy has no erf, so the tail is taken as `exp(-x**2 / 2) * t * p(t)`, t = 3 / (3 + |x|)."""
    distance = np.minimum(np.abs(x), LAST)
    t = 3 / (3 + distance)
    u, tail = 2 * t - 1, np.zeros_like(t)
    for coefficient in tail_polynomial(26 if x.itemsize > 4 else 10):
        tail *= u
        tail += coefficient
    tail *= t * np.exp(-0.5 * distance * distance)
    return np.where(x < 0, tail, 1 - tail)


@functools.cache
def tail_polynomial(degree: int) -> list[float]:
    """The coefficients of p in `2 * t - 1`, highest first, fitted at Chebyshev points."""

    def exact(u: float) -> float:
        t = (u + 1) / 2
        x = 3 / t - 3
        if x < 3:
            return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2) / t
        fraction = x  # Laplace's continued fraction, where erfc would underflow
        for k in range(200, 0, -1):
            fraction = x + k / fraction
        return 1 / (fraction * math.sqrt(2 * math.pi) * t)

    series = np.polynomial.chebyshev.chebinterpolate(np.vectorize(exact), degree)
    return [float(c) for c in np.polynomial.chebyshev.cheb2poly(series)[::-1]]
