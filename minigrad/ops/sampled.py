"""Functions known by their samples: differences, integrals, interpolation and convolution."""

from typing import Any

import numpy as np

from minigrad.engine import Array, ArrayLike, DType, Size, Spec, Tensor, as_tensor, at_least
from minigrad.ops.arguments import check_choice, check_shape, require
from minigrad.ops.arithmetic import clip, maximum
from minigrad.ops.assemble import concatenate, on_axis, pad, with_rank
from minigrad.ops.batching import Call
from minigrad.ops.creation import linspace
from minigrad.ops.logic import isfinite, isnan
from minigrad.ops.nn.conv import conv1d
from minigrad.ops.registry import implements, op, positions_of
from minigrad.ops.scan import argsort, argsort_cost
from minigrad.ops.shape import astype, broadcast_to, in_common_dtype, moveaxis, read_axis
from minigrad.ops.where import where

__all__ = ["convolve", "diff", "interp", "trapezoid"]


def _neighbours(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """All but the first along an axis, and all but the last."""
    return x[on_axis(axis, slice(1, None))], x[on_axis(axis, slice(None, -1))]


@implements(np.diff)
def diff(
    a: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Tensor:
    """The differences of neighbours along an axis, taken `n` times.

    >>> mg.diff([1, 4, 9], prepend=0)
    Tensor([1, 3, 5])
    """
    x = as_tensor(a)
    axis = read_axis("diff", axis, x.ndim)
    require("diff", n >= 0, "the order n", "at least 0", n)
    if n and (prepend is not None or append is not None):
        edge = [1 if i == axis else size for i, size in enumerate(x.shape)]
        parts = [as_tensor(part) for part in (prepend, x, append) if part is not None]
        x = concatenate([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = _neighbours(x, axis)
        x = later != earlier if x.dtype == bool else later - earlier
    return x


@implements(np.trapezoid)
def trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1
) -> Tensor:
    """The integral along an axis by the trapezoidal rule, of samples at `x`, or `dx` apart."""
    y = as_tensor(y)
    later, earlier = _neighbours(y, read_axis("trapezoid", axis, y.ndim))
    if x is not None and (x := as_tensor(x)).ndim == 1:
        dx = diff(x)[(..., *[None] * (y.ndim - 1 - axis % y.ndim))]
    elif x is not None:
        dx = diff(x, axis=axis)
    return ((later + earlier) * dx / 2.0).sum(axis)


@op()
def searchsorted(x: Array, knots: Array) -> Array:
    """How many of the sorted `knots` are at most `x`."""
    return np.searchsorted(knots, x, "right")


searchsorted.shape(positions_of)


@searchsorted.cost
def searchsorted_cost(out: Spec, x: Spec, knots: Spec) -> Size:
    """Bisection takes as many comparisons for each `x` as a merge sort takes for each knot."""
    return argsort_cost(out, Spec((x.size, knots.shape[-1])), axis=1) // knots.shape[-1]


@searchsorted.batch
def searchsorted_batch(call: Call) -> Any:
    return call.run(*call.inputs) if call.inputs[1].ndim == 1 else None  # Else it takes a loop.


@implements(np.interp)
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: float | None = None,
) -> Tensor:
    """The values at `x` of the straight lines through the points `(xp, fp)`, in float64.

    `xp` must rise. Beyond its ends the result is `left` and `right`, or else the end's own value.

    >>> mg.interp([-1.0, 0.5], [0, 2], [10, 30])
    Tensor([10., 15.])
    """
    x, xp, fp = astype(x, np.float64), astype(xp, np.float64), astype(fp, np.float64)
    require("interp", xp.ndim == 1 and xp.size != 0, "the shape of xp", "(n,) with n > 0", xp.shape)
    check_shape("interp", "fp", fp.shape, xp.shape)
    if period is not None:
        require("interp", period != 0, "the period", "other than 0", period)
        period = abs(period)
        x, xp, order = x % period, xp % period, argsort(xp % period)
        xp, fp, left, right = xp[order], fp[order], None, None
        xp = concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = concatenate([fp[-1:], fp, fp[:1]])
    after = clip(searchsorted(x, xp), 1, xp.size - 1)
    before = maximum(after - 1, 0)
    x0, x1, f0, f1 = xp[before], xp[after], fp[before], fp[after]
    t = where((x0 == x1) & ~isnan(x), 1, (x - x0) / where(x0 == x1, 1, x1 - x0))
    with np.errstate(invalid="ignore"):  # `where` leaves out the NaN that infinities give
        infinite = where(t == 0, f0, where(t == 1, f1, f0 + f1))
        y = where(isfinite(f1 - f0) | isnan(x), f0 + t * (f1 - f0), infinite)
    y = where(x < xp[0], fp[0] if left is None else left, y)
    return where(x > xp[-1], fp[-1] if right is None else right, y)


@implements(np.convolve)
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Tensor:
    """The convolution of two vectors: `"full"`, the `"same"` length as the longer, or `"valid"`.

    >>> mg.convolve([1.0, 2.0, 3.0], [1.0, -1.0])
    Tensor([ 1.,  1.,  1., -3.])
    """
    a, v = with_rank(a, 1), with_rank(v, 1)
    if a.ndim != 1 or v.ndim != 1 or 0 in (a.size, v.size):
        raise ValueError(f"convolve: expected two vectors, not empty; got {a.shape} and {v.shape}.")
    a, v = in_common_dtype(a, v) if at_least(a.size, v.size) else in_common_dtype(v, a)
    n = v.size
    widths = {"full": (n - 1, n - 1), "same": (n // 2, (n - 1) // 2), "valid": (0, 0)}
    check_choice("convolve", "mode", mode, widths)
    a, v = pad(a, widths[mode]), v[::-1]
    if a.dtype.kind == "f":
        return conv1d(a[None, None], v[None, None]).ravel().copy()
    terms = (a[i : a.size - n + 1 + i] * v[i] for i in range(1, n))  # conv1d would round large ints
    return as_tensor(sum(terms, a[: a.size - n + 1] * v[0]))


@implements(np.linspace)
def _numpy_linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DType = None,
    axis: int = 0,
) -> Any:
    ends = [x if isinstance(x, (int, float)) else as_tensor(x) for x in (start, stop)]
    inexact = np.result_type(*ends, 0.0)
    start, stop = (astype(x, inexact) for x in ends)
    points = linspace(start, stop, num, endpoint, inexact if dtype is None else dtype)
    points, steps = moveaxis(points, 0, axis).copy(), num - bool(endpoint)
    return (points, (stop - start) / (steps if steps > 0 else np.nan)) if retstep else points
