"""NumPy's elementwise functions that are no primitives, in terms of those that are."""

import functools
import operator
from typing import Any

import numpy as np

from minigrad.compiler import expr
from minigrad.compiler.expr import FUNCTIONS, Expr, Operand, fall_back_unless


def truth(x: Expr) -> Expr:
    return expr.cast(x, np.dtype(bool))


def _power(x: Expr, y: Expr) -> Any:
    n = expr.value_of(y) if np.broadcast_shapes(x.shape, y.shape) == x.shape else None
    if n in (0, 1, 2, 3, 4):
        return functools.reduce(operator.mul, [x] * int(n) or [_full_like(x, 1)])
    if x.dtype.kind == "f" and y.size == 1 and n in (0.5, -1):
        return np.sqrt(x) if n == 0.5 else 1 / x
    return expr.elementwise("power", x, y)


def _log1p(x: Expr) -> Expr:
    """The second factor makes up for the rounding of `1 + x`."""
    u = 1 + x
    return expr.where((u == 1) | (u == np.inf), x, np.log(u) * (x / (u - 1)))


def _reciprocal(x: Expr) -> Any:
    fall_back_unless(x.dtype.kind == "f")
    return 1 / x


def _extreme(beats: np.ufunc, x: Expr, y: Expr) -> Expr:
    """`y` where it beats `x`, and NaN if either is NaN."""
    is_number = y.op == "constant" and not np.isnan(expr.value_of(y))
    return expr.where(beats(y, x) if is_number else beats(y, x) | (y != y), y, x)


def _clip(
    x: Operand, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _round(x: Expr, decimals: int = 0) -> Expr:
    fall_back_unless(not decimals)
    return expr.elementwise("rint", x)


def _full_like(x: Expr, value: float, dtype: Any = None) -> Expr:
    return expr.constant(np.broadcast_to(np.array(value, dtype or x.dtype), x.shape))


FUNCTIONS |= {
    np.where: expr.where,
    np.power: _power,
    np.log1p: _log1p,
    np.reciprocal: _reciprocal,
    np.square: lambda x: x * x,
    np.maximum: functools.partial(_extreme, np.greater),
    np.minimum: functools.partial(_extreme, np.less),
    np.clip: _clip,
    np.round: _round,
    np.sign: lambda x: expr.where(x != x, x, (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)),
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: abs(x) == np.inf,
    np.isfinite: lambda x: abs(x) < np.inf,
    np.logical_and: lambda x, y: truth(x) & truth(y),
    np.logical_or: lambda x, y: truth(x) | truth(y),
    np.logical_xor: lambda x, y: truth(x) ^ truth(y),
    np.logical_not: lambda x: ~truth(x),
    np.positive: lambda x: x,
    np.astype: Expr.astype,
    np.copy: lambda x, order="K": x,
    np.zeros_like: lambda x, dtype=None: _full_like(x, 0, dtype),
    np.ones_like: lambda x, dtype=None: _full_like(x, 1, dtype),
}
