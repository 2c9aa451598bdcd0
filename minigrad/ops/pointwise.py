"""Functions of each element that are a short formula in other ops."""

import math

import numpy as np

from minigrad.engine import ArrayLike, Tensor, as_tensor
from minigrad.ops.assemble import tensors
from minigrad.ops.creation import zeros_like
from minigrad.ops.elementary import sin
from minigrad.ops.logic import isinf, isnan
from minigrad.ops.registry import implements
from minigrad.ops.where import where

__all__ = ["deg2rad", "exp2", "nan_to_num", "polyval", "rad2deg", "sinc"]

_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(9)]  # in powers of y * y


def _inexact(x: ArrayLike) -> Tensor:
    """As floats, of the width that NumPy's ufuncs choose."""
    x = as_tensor(x)
    return x if x.dtype.kind == "f" else x.astype(np.result_type(x.dtype, np.float16))


def times_log(weight: Tensor, log: Tensor) -> Tensor:
    """`weight * log`, in which 0 times the log of 0 is 0, and has a finite gradient."""
    return weight * where((weight == 0) & isinf(log), 0, log)


@implements(np.exp2)
def exp2(x: ArrayLike) -> Tensor:
    """2 to the power `x`."""
    return 2.0 ** _inexact(x)


@implements(np.deg2rad, np.radians)
def deg2rad(x: ArrayLike) -> Tensor:
    """Degrees as radians."""
    return _inexact(x) * (math.pi / 180)


@implements(np.rad2deg, np.degrees)
def rad2deg(x: ArrayLike) -> Tensor:
    """Radians as degrees."""
    return _inexact(x) * (180 / math.pi)


@implements(np.polyval)
def polyval(p: ArrayLike, x: ArrayLike) -> Tensor:
    """The polynomial with the coefficients `p`, highest power first, at `x`.

    >>> mg.polyval([1, 0, -1], [2, 3])
    Tensor([3, 8])
    """
    p, x = tensors("polyval", [p, x])
    y = zeros_like(x)
    for coefficient in p:
        y = y * x + coefficient
    return y


@implements(np.sinc)
def sinc(x: ArrayLike) -> Tensor:
    """`sin(pi * x) / (pi * x)`, and 1 at 0."""
    y = as_tensor(x) * math.pi
    small = abs(y) < 0.5  # there, the quotient's derivatives are lost in rounding
    series = polyval(np.array(_SINC_SERIES[::-1], y.dtype), where(small, y, 0) ** 2)
    return where(small, series, sin(y) / where(small, 1, y))


@implements(np.nan_to_num)
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Tensor:
    """`x` with NaN and infinities replaced; the latter, unless given, by the largest floats."""
    if not copy:
        raise NotImplementedError("nan_to_num: copy=False would write. Use x = nan_to_num(x).")
    x = y = as_tensor(x)
    if x.dtype.kind != "f":
        return x.copy()
    largest = np.finfo(x.dtype).max
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    for cells, value in (isnan(x), nan), (x == np.inf, high), (x == -np.inf, low):
        y = where(cells, as_tensor(value).astype(x.dtype), y)
    return y
