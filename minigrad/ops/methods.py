"""Tensor methods that differ from the function of the same name, and NumPy's questions of shape."""

import math
from typing import Any

import numpy as np

from minigrad.autograd.modes import modes
from minigrad.autograd.registry import implements
from minigrad.autograd.spec import Shape, Size, same_shape
from minigrad.autograd.tensor import Tensor
from minigrad.ops.scan import sort
from minigrad.ops.shape import _reshape, read_axis, reshape, transpose


@implements("Tensor.reshape")
def reshape_method(x: Tensor, *shape: Any, order: str = "C") -> Tensor:
    return reshape(x, shape[0] if len(shape) == 1 else shape, order)


@implements("Tensor.transpose")
def transpose_method(x: Tensor, *axes: Any) -> Tensor:
    if x.ndim == 2 and len(axes) == 2 and axes in ((0, 1), (-2, -1), (0, -1), (-2, 1)):
        raise ValueError(
            f"transpose{axes} of a matrix does nothing in NumPy and swaps the axes in PyTorch. "
            "Write .T to swap them."
        )
    return transpose(x, axes[0] if len(axes) == 1 else axes or None)


@implements("Tensor.flatten")
def flatten_method(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """All values in one row as in NumPy, or a run of axes merged as in PyTorch."""
    start, end = (read_axis("flatten", axis, max(x.ndim, 1)) for axis in (start_dim, end_dim))
    if start > end:
        raise ValueError(f"flatten: start_dim={start_dim} lies after end_dim={end_dim}.")
    merged = math.prod(x.shape[start : end + 1])
    return _reshape(x, shape=(*x.shape[:start], merged, *x.shape[end + 1 :]))


@implements("Tensor.sort")
def sort_method(x: Tensor, axis: int = -1) -> None:
    """Sort in place, as an array does."""
    x[...] = sort(x, read_axis("sort", axis, x.ndim))


@implements("Tensor.in_place")
def fit_in_place(x: Tensor, result: Tensor, name: str) -> Tensor:
    """The `result` of `x += y` and its like, in the shape and dtype that `x` has to keep."""
    if not same_shape(result.shape, x.shape):
        raise ValueError(
            f"{name} in place: a result of shape {result.shape} does not fit shape {x.shape}. "
            "Make a new tensor instead."
        )
    if not np.can_cast(result.dtype, x.dtype, "same_kind"):
        raise TypeError(
            f"{name} in place: a result of {result.dtype} does not fit {x.dtype}. "
            "Make a new tensor instead."
        )
    if modes.slice_writes is not None and x._is_view():
        modes.slice_writes.append(x)
    return result if result.dtype == x.dtype else result.astype(x.dtype)


@implements(np.shape)
def shape(a: Tensor) -> Shape:
    return a.shape


@implements(np.ndim)
def ndim(a: Tensor) -> int:
    return a.ndim


@implements(np.size)
def size(a: Tensor, axis: int | None = None) -> Size:
    return a.size if axis is None else a.shape[axis]


@implements(np.result_type)
def result_type(*operands: Any) -> np.dtype[Any]:
    return np.result_type(*(x.dtype if isinstance(x, Tensor) else x for x in operands))
