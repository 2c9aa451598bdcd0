"""Adding values into cells that other values choose, with the same bits at every run.

Threads reach a cell in any order, and a sum of floats depends on that order. A sum of ints does
not. So each value is added as a 64-bit int, in units that suit the largest value of its cell.
"""

import math
from typing import Any

import numpy as np

from minigrad.compiler import views
from minigrad.compiler.expr import Expr, Ints, constant, dense_strides, elementwise, where

MOST_COMPARED = 1 << 24  # pairs of a value and a row of the result
BIAS, NOT_FINITE = 1100, 4000  # the first makes every exponent positive, and the second is larger
ONE_FALLING = 1 << 32  # the high half of a count is of -inf, and the low half of +inf


def scatter_add(x: Expr, offsets: Expr, strides: Ints, shape: Ints) -> Expr:
    """See `Target.scatter_add`."""

    def combined(values: Expr, how: str = "scatter") -> Expr:
        return views.scatter(values.astype(np.uint64), offsets, strides, shape, how)

    lead, width = x.ndim - len(shape[1:]), math.prod(shape[1:])
    has_rows = x.shape[lead:] == shape[1:] and strides == (0,) * lead + dense_strides(shape)[1:]
    if has_rows and shape[0] * x.size <= MOST_COMPARED:  # each row looks for its values: one launch
        starts = constant(np.arange(shape[0]).reshape(-1, *[1] * x.ndim) * width)
        chosen = where(offsets == starts, x, x.dtype.type(0))
        return chosen.sum(tuple(range(1, lead + 1))).astype(x.dtype)
    if x.dtype.kind != "f":
        return combined(x).astype(x.dtype)

    bits = 61 - offsets.size.bit_length()  # that a value may take, so that no sum overflows
    exponents = elementwise("exponent", np.maximum(abs(x), np.finfo(x.dtype).tiny))
    largest = combined(_whole(where(np.isfinite(x), exponents + BIAS, NOT_FINITE)), "scatter_max")
    own = views.gather(views.view(largest, x.shape, strides), offsets)
    units = _scaled(x, bits + BIAS - own.astype(np.int32))
    signs = where(x < np.inf, 0, 1) + where(x > -np.inf, 0, ONE_FALLING)  # NaN counts as both
    total = combined(where(own == NOT_FINITE, signs, _whole(units)))
    finite = total.astype(np.int64).astype(x.dtype)
    if x.dtype == np.float64:  # it has more digits than one int has room for
        rest = combined(_whole((units - np.trunc(units)) * 2.0**bits))
        finite = finite + rest.astype(np.int64).astype(x.dtype) * 2.0**-bits
    inf = x.dtype.type(np.inf)
    infinite = where(total & (ONE_FALLING - 1), inf, 0) - where(total >= ONE_FALLING, inf, 0)
    finite = _scaled(finite, largest.astype(np.int32) - BIAS - bits)
    return where(largest == NOT_FINITE, infinite, finite)


def _whole(x: Expr) -> Expr:
    return elementwise("cast", x, dtype=np.dtype(np.int64))


def _scaled(x: Expr, exponent: Any) -> Expr:
    """`x * 2 ** exponent`"""
    return elementwise("scale", x, exponent.astype(x.dtype))
