"""NumPy's elementwise functions that are no primitives, and the activations."""

import functools
import math
from typing import Any

import numpy as np

from minigrad.capture.lowering.graph import lowers
from minigrad.compiler.expr import (
    COMPOSED,
    Expr,
    Unsupported,
    cast,
    constant,
    elementwise,
    value_of,
    where,
)
from minigrad.kernels import reference
from minigrad.ops import activation, arithmetic, clamp, logic, shape

Formula = Any  # an Expr, to which NumPy's functions are applied


def floats(x: Expr) -> Formula:
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def truth(x: Expr) -> Formula:
    return cast(x, np.dtype(bool))


def power(x: Formula, y: Expr) -> Formula:
    n = value_of(y) if y.size == 1 and y.ndim <= x.ndim else None
    if n in (1, 2, 3, 4):
        return functools.reduce(np.multiply, [x] * int(n))
    if x.dtype.kind == "f" and n in (0.5, -1):
        return np.sqrt(x) if n == 0.5 else 1 / x
    return elementwise("power", x, y)


def log1p(x: Formula) -> Formula:
    """The second factor makes up for the rounding of `1 + x`."""
    u = 1 + x
    return where((u == 1) | (u == np.inf), x, np.log(u) * (x / (u - 1)))


def reciprocal(x: Formula) -> Formula:
    if x.dtype.kind != "f":
        raise Unsupported
    return 1 / x


COMPOSED.update(
    where=where,
    power=power,
    log1p=log1p,
    reciprocal=reciprocal,
    square=lambda x: x * x,
    log2=lambda x: np.log(x) * math.log2(math.e),
    log10=lambda x: np.log(x) * math.log10(math.e),
    maximum=lambda x, y: where((x > y) | (x != x), x, y),
    minimum=lambda x, y: where((x < y) | (x != x), x, y),
    clip=lambda x, low, high: np.minimum(np.maximum(x, low), high),
    sign=lambda x: where(x != x, x, cast(x > 0, x.dtype) - cast(x < 0, x.dtype)),
    isnan=lambda x: x != x,
    isinf=lambda x: abs(x) == np.inf,
    isfinite=lambda x: abs(x) < np.inf,
    logical_and=lambda x, y: truth(x) & truth(y),
    logical_or=lambda x, y: truth(x) | truth(y),
    logical_xor=lambda x, y: truth(x) ^ truth(y),
    logical_not=lambda x: ~truth(x),
)

lowers(shape._astype)(lambda x, dtype: cast(x, dtype))
lowers(shape.stop_gradient)(lambda x: x)
lowers(arithmetic.power)(np.power)
lowers(activation._elu)(lambda x, alpha: where(x > 0, x, alpha * np.expm1(floats(x))))
lowers(clamp.relu)(lambda x: reference.clamp(x, clamp.LIMITS["relu"]))
lowers(clamp.relu6)(lambda x: reference.clamp(x, clamp.LIMITS["relu6"]))


@lowers(activation.sigmoid)
def sigmoid(x: Expr) -> Formula:
    return 1 / (1 + np.exp(-floats(x)))


@lowers(activation._softplus)
def softplus(x: Formula) -> Formula:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(floats(x))))


@lowers(clamp.clamp_grad)
def clamp_grad(grad: Formula, clamped: Formula, limits: tuple[float, float]) -> Formula:
    low, high = limits
    return where((clamped <= low) | (clamped >= high) if high < np.inf else clamped <= low, 0, grad)


@lowers(logic._round)
def rounded(x: Expr, decimals: int) -> Formula:
    if decimals:
        raise Unsupported
    return elementwise("rint", constant(x))
