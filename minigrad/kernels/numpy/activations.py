"""The smooth activations, and the kernels that work on whole rows, in NumPy."""

# NumPy's stubs give `Any` for sums and products of arrays.
# mypy: no-warn-return-any

import functools
import math

import numpy as np

from minigrad.autograd.summation import accurate_sum
from minigrad.kernels.protocol import Array
from minigrad.kernels.window import Ints

LAST = 40.0  # beyond this many standard deviations, the tail is 0 even in float64
PEAK = 1 / math.sqrt(2 * math.pi)  # of the standard normal density


def sigmoid(x: Array) -> Array:
    with np.errstate(over="ignore"):  # 1 / inf is the right answer
        return 1 / (1 + np.exp(-x))


def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def softmax(x: Array, axes: Ints) -> Array:
    weights = np.exp(x - x.max(axes, keepdims=True, initial=-np.inf))
    weights /= accurate_sum(weights, axes, keepdims=True)
    return weights.astype(x.dtype, copy=False)


# Only operators and sums follow, down to `gelu`, so these run on Tensors and in the compiler too.


def softmax_grad(grad: Array, out: Array, axes: Ints) -> Array:
    excess = grad - accurate_sum(grad * out, axes, keepdims=True)
    return (out * excess).astype(out.dtype, copy=False)


def _mean(x: Array, axes: Ints) -> Array:
    return accurate_sum(x, axes, keepdims=True) / math.prod(x.shape[axis] for axis in axes)


def standardised(x: Array, axes: Ints, eps: float) -> tuple[Array, Array]:
    """`standardise`, and the factor by which it scaled each row."""
    # A shift changes nothing, but without it the rounding of a large mean would pass for spread.
    x = x - x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
    centred = x - _mean(x, axes)
    scale = 1 / np.sqrt(_mean(centred * centred, axes) + eps)
    return centred * scale, scale


def standardise(x: Array, axes: Ints, eps: float) -> Array:
    return standardised(x, axes, eps)[0]


def standardise_grad(grad: Array, x: Array, axes: Ints, eps: float) -> Array:
    out, scale = standardised(x, axes, eps)
    return (grad - _mean(grad, axes) - out * _mean(grad * out, axes)) * scale


def gelu(x: Array) -> Array:
    return np.maximum(x, -LAST) * _normal(x)[0]  # -inf * 0 would be NaN


def gelu_grad(grad: Array, x: Array) -> Array:
    gate, bell = _normal(x)
    return grad * (gate + PEAK * bell * x.clip(-LAST, LAST))


def _normal(x: Array) -> tuple[Array, Array]:
    """The standard normal distribution function, and `bell = exp(-x**2 / 2)`.

    NumPy has no erf, so the tail is taken as `bell * t * p(t)`, with t = 3 / (3 + |x|).
    """
    distance = np.minimum(np.abs(x), LAST)
    t = 3 / (3 + distance)
    u, tail = 2 * t - 1, np.zeros_like(t)
    for coefficient in tail_polynomial(26 if x.itemsize > 4 else 10):
        tail *= u
        tail += coefficient
    bell = np.exp(-0.5 * distance * distance)
    # `tail` to the left of 0 and `1 - tail` to the right, without the slow branch of `np.where`.
    return ~np.signbit(x) - np.copysign(tail * t * bell, x), bell


@functools.cache
def tail_polynomial(degree: int) -> list[float]:
    """The coefficients of p in `2 * t - 1`, highest first, fitted at Chebyshev points."""

    def exact(u: float) -> float:
        t = (u + 1) / 2
        x = 3 / t - 3
        if x < 1:
            return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2) / t
        fraction = (
            x  # Laplace's continued fraction, where erfc would lose digits, and then underflow
        )
        for k in range(500, 0, -1):
            fraction = x + k / fraction
        return 1 / (fraction * math.sqrt(2 * math.pi) * t)

    chebyshev, values = np.polynomial.chebyshev, np.vectorize(exact)
    series = chebyshev.chebinterpolate(values, degree)
    # Fitting what its rounding has left takes the error in float64 from 60 units to 5.
    series += chebyshev.chebinterpolate(lambda u: values(u) - chebyshev.chebval(u, series), degree)
    return [float(c) for c in chebyshev.cheb2poly(series)[::-1]]
