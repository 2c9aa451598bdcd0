"""The weighted average, and the median."""

from typing import Any

import numpy as np

from minigrad.engine import ArrayLike, Tensor, as_tensor
from minigrad.ops.arguments import check_shape
from minigrad.ops.creation import ones_like
from minigrad.ops.logic import isnan
from minigrad.ops.reduce import count, kept_shape
from minigrad.ops.registry import implements
from minigrad.ops.scan import sort
from minigrad.ops.shape import AxisArgument, broadcast_to, read_axes, transpose
from minigrad.ops.where import where

__all__ = ["average", "median"]


@implements(np.average)
def average(
    a: ArrayLike,
    axis: AxisArgument = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The weighted mean over the given axes, or over all; if `returned`, and the weights' sum.

    >>> mg.average([1.0, 5.0], weights=[3, 1])
    Tensor(2.)
    """
    x = as_tensor(a)
    axes = read_axes("average", axis, x.ndim)
    if weights is None:
        mean = x.mean(axes, keepdims=keepdims)
        return (mean, ones_like(mean) * count(x, axes)) if returned else mean
    w = as_tensor(weights)
    if w.shape != x.shape:  # then they are for the given axes alone
        check_shape("average", "weights", w.shape, tuple(x.shape[i] for i in axes))
        w = transpose(w, [axes.index(i) for i in sorted(axes)])
        w = w.reshape([n if i in axes else 1 for i, n in enumerate(x.shape)])
    w = w.astype(np.result_type(x.dtype if x.dtype.kind == "f" else np.float64, w.dtype))
    total = w.sum(axes, keepdims=keepdims)
    mean = (x * w).sum(axes, keepdims=keepdims) / total
    return (mean, broadcast_to(total, mean.shape).copy()) if returned else mean


@implements(np.median)
def median(a: ArrayLike, axis: AxisArgument = None, *, keepdims: bool = False) -> Tensor:
    """The middle value over the given axes, or over all; or the mean of the middle two."""
    x = as_tensor(a)
    axes = read_axes("median", axis, x.ndim)
    others, n = [i for i in range(x.ndim) if i not in axes], count(x, axes)
    lines = sort(transpose(x, [*others, *axes]).reshape([*(x.shape[i] for i in others), n]))
    middle = lines[..., (n - 1) // 2 : n // 2 + 1].mean(-1)
    if x.dtype.kind == "f":
        last = lines[..., -1:].sum(-1)  # sorting puts NaN there
        middle = where(isnan(last), last, middle)
    return middle.reshape(kept_shape(x.shape, axes)) if keepdims else middle
