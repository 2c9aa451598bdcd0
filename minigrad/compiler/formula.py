"""What a formula may use besides NumPy. Each works on arrays, on Exprs and on Tensors."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minigrad.compiler import arrays, views  # noqa: F401  (`arrays` gives Exprs NumPy's functions)
from minigrad.compiler.expr import Expr, elementwise
from minigrad.compiler.target import current_build
from minigrad.engine import Array, Tensor, context

NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)  # of the standard normal density
NORMAL_END = 40.0  # beyond this many standard deviations, its tail is 0 even in float64


def as_array(x: Array) -> Array:
    """An op's input, which may be a Python number."""
    return x if hasattr(x, "dtype") else np.asarray(x)


def floats(x: Array) -> Array:
    """An op's input, as float64 if it holds ints or bools."""
    x = as_array(x)
    return x if x.dtype.kind == "f" else x.astype(np.float64)


class Refused(NamedTuple):
    is_bad: Tensor


def refuse(is_bad: Array, error: Callable[[], Exception]) -> None:
    """Raise if any cell is true. A program stops instead, and its ops are then run one by one.

    A Tensor has no values here, so interpreters are told: the ONNX writer puts a check in its file.
    """
    if isinstance(is_bad, Expr):
        current_build().failures.append(is_bad.max())
    elif isinstance(is_bad, Tensor):
        context.interpreter.note(Refused(is_bad))
    elif np.any(is_bad):
        raise error()


def kept(x: Array) -> Array:
    """A hint to the compiler: the backward pass will read this, so it belongs in memory."""
    if isinstance(x, Expr):
        views.base_of(x).is_kept = True
    return x


def recomputed(x: Array) -> Array:
    """A hint to the compiler: if this follows cheaply from what is `kept`, it need not be held."""
    return views.recomputed(x) if isinstance(x, Expr) else x


def gaussian(x: Array) -> Array:
    """`exp(-x * x / 2)`"""
    if isinstance(x, Expr):
        return elementwise("gaussian", x)
    distance = np.minimum(np.abs(x), NORMAL_END)
    return np.exp(-0.5 * distance * distance)


def normal_cdf(x: Array, gaussian: Array) -> Array:
    """The standard normal distribution function, given `gaussian(x)`.

    NumPy has no erf, so the tail is taken as `gaussian * t * p(t)`, with t = 3 / (3 + |x|).
    """
    if isinstance(x, Expr):
        return elementwise("normal_cdf", x, gaussian)
    t = 3 / (3 + np.minimum(np.abs(x), NORMAL_END))
    u, tail = 2 * t - 1, np.zeros_like(t)
    for coefficient in tail_polynomial(x.dtype):
        tail *= u
        tail += coefficient
    if isinstance(x, Tensor):
        return np.where(x < 0, tail * t * gaussian, 1 - tail * t * gaussian)
    # `tail` to the left of 0 and `1 - tail` to the right, without the slow branch of `np.where`.
    return ~np.signbit(x) - np.copysign(tail * t * gaussian, x)


@functools.cache
def tail_polynomial(dtype: np.dtype[np.floating]) -> list[float]:
    """The coefficients of p in `2 * t - 1`, highest first, fitted at Chebyshev points."""

    def exact(u: float) -> float:
        t = (u + 1) / 2
        x = 3 / t - 3
        if x < 1:
            return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2) / t
        fraction = x  # Laplace's continued fraction: erfc would lose digits, and then underflow
        for k in range(500, 0, -1):
            fraction = x + k / fraction
        return 1 / (fraction * math.sqrt(2 * math.pi) * t)

    chebyshev, values = np.polynomial.chebyshev, np.vectorize(exact)
    degree = 26 if dtype.itemsize > 4 else 10
    series = chebyshev.chebinterpolate(values, degree)
    # Fitting what its rounding has left takes the error in float64 from 60 units to 5.
    series += chebyshev.chebinterpolate(lambda u: values(u) - chebyshev.chebval(u, series), degree)
    return [float(c) for c in chebyshev.cheb2poly(series)[::-1]]
