"""NumPy's reductions, products, joining and indexing, in terms of the primitives."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from minigrad.compiler import expr, views
from minigrad.compiler.expr import FUNCTIONS, Expr, Ints, Operand, fall_back_unless
from minigrad.compiler.functions import truth
from minigrad.compiler.products import contract
from minigrad.compiler.target import current_build

Axis = int | Ints | None
AnyDType = DTypeLike | None
INDEX = np.dtype(np.int64)


def _axes(x: Expr, axis: Axis) -> Ints:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def _sum(x: Expr, axis: Axis = None, dtype: AnyDType = None, *, keepdims: bool = False) -> Expr:
    total = np.zeros(0, x.dtype).sum(dtype=dtype)
    return expr.reduce("add", x, _axes(x, axis), keepdims, total.dtype)


def _mean(x: Expr, axis: Axis = None, dtype: AnyDType = None, *, keepdims: bool = False) -> Any:
    dtype = np.dtype(dtype or np.result_type(x.dtype, 0.0))
    fall_back_unless(dtype.kind == "f")
    return _sum(x, axis, dtype, keepdims=keepdims) / math.prod(x.shape[i] for i in _axes(x, axis))


def _extreme(
    how: str, x: Expr, axis: Axis = None, *, keepdims: bool = False, initial: float | None = None
) -> Expr:
    # Only an `initial` that changes nothing will do.
    fall_back_unless(initial in (None, -np.inf if how == "max" else np.inf), "initial=")
    return expr.reduce(how, x, _axes(x, axis), keepdims, x.dtype)


def _position(how: str, x: Expr, axis: int | None = None, *, keepdims: bool = False) -> Expr:
    """Of the first extreme value, or the first NaN."""
    lines = [n if i in _axes(x, axis) else 1 for i, n in enumerate(x.shape)]
    count = math.prod(lines)
    narrow = np.dtype(np.int32) if count < 1 << 31 else INDEX
    places = expr.positions(x.shape, expr.dense_strides(tuple(lines)), narrow)
    is_best = (x == _extreme(how, x, axis, keepdims=True)) | (x != x)
    first = _extreme("min", expr.where(is_best, places, count), axis, keepdims=keepdims)
    return expr.cast(first, INDEX)


def _running(how: str, x: Expr, axis: int, dtype: AnyDType = None) -> Expr:
    """Each line is gone through in order, as NumPy does: a product must not be regrouped."""
    x = expr.cast(x, np.zeros(0, x.dtype).cumsum(dtype=dtype).dtype)
    detail = how, _axes(x, axis), 0
    return expr.node("reduce", (x,), x.shape, x.dtype, None, detail) if x.shape[axis] > 1 else x


def _matmul(a: Expr, b: Expr) -> Expr:
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    axis = max(left.ndim, right.ndim) - 1  # of (..., rows, summed, columns)
    out = contract(left[..., None], right[..., None, :, :], (axis,))
    return out[..., 0 if a.ndim == 1 else slice(None), 0 if b.ndim == 1 else slice(None)]


def _concatenate(arrays: Sequence[Operand], axis: int | None = 0) -> Expr:
    xs = [expr.constant(x).reshape(-1) if axis is None else expr.constant(x) for x in arrays]
    first, axis = xs[0], (axis or 0) % xs[0].ndim
    edges = [0, *itertools.accumulate(x.shape[axis] for x in xs)]
    parts = [(*[slice(None)] * axis, slice(*ends)) for ends in itertools.pairwise(edges)]
    shape = (*first.shape[:axis], edges[-1], *first.shape[axis + 1 :])
    order = expr.memory_order(first.strides) if all(first.strides) else None
    dtype = np.result_type(*(x.dtype for x in xs))
    return views.assemble(0, list(zip(parts, xs)), shape, dtype, order) if xs[1:] else first


def _is_array(entry: Any) -> bool:
    return isinstance(entry, (Expr, np.ndarray))


def _in_range(index: Operand, n: int) -> Operand:
    """Positions from 0 to `n - 1`. One that is out of range stops the program, and reads cell 0."""
    if not isinstance(index, Expr):
        return np.arange(n)[index]
    fall_back_unless(index.dtype != np.uint64)
    position = expr.cast(index, INDEX)
    is_outside = (position < -n) | (position >= n)
    current_build().failures.append(is_outside.max())
    return expr.where(is_outside, 0, expr.where(position < 0, position + n, position))


def _locate(shape: Ints, strides: Ints, index: tuple[Any, ...]) -> tuple[Ints, Ints, Expr]:
    """For an index with arrays of ints: the shape that it selects, the strides that its slices
    take, and the offsets that all else adds."""
    picks = [k for k, entry in enumerate(index) if _is_array(entry) or type(entry) is int]
    fall_back_unless(all(getattr(index[k], "dtype", None) != np.dtype(bool) for k in picks))
    is_adjacent = picks[-1] - picks[0] == len(picks) - 1
    index = views.spelt_out(index, len(shape))
    arrays = {k: x for k, x in enumerate(index) if _is_array(x) or type(x) is int}
    slices = tuple(slice(None) if k in arrays else entry for k, entry in enumerate(index))
    start, shape, strides = views.region(shape, strides, slices)
    moves = [_in_range(array, shape[axis]) * strides[axis] for axis, array in arrays.items()]
    offsets = expr.constant(sum(moves, start))
    # The picked axes stay in place if they stand side by side, and otherwise go first.
    at = min(arrays) if is_adjacent else 0
    sizes, steps = ([n for k, n in enumerate(each) if k not in arrays] for each in (shape, strides))
    trailing = (1,) * len(sizes[at:])
    sizes[at:at], steps[at:at] = offsets.shape, [0] * offsets.ndim
    return tuple(sizes), tuple(steps), offsets.reshape(offsets.shape + trailing)


def _getitem(x: Expr, index: Any) -> Expr:
    index = index if isinstance(index, tuple) else (index,)
    index = tuple(np.array(entry) if isinstance(entry, list) else entry for entry in index)
    if not any(map(_is_array, index)):
        offset, shape, strides = views.region(x.shape, x.strides, index)
        return views.view(x, shape, strides, offset)
    shape, strides, offsets = _locate(x.shape, x.strides, index)
    return views.gather(views.view(x, shape, strides), offsets)


def scatter_add(x: Expr, index: tuple[Any, ...], shape: Ints) -> Expr:
    """Zeros of `shape`, after `np.add.at(zeros, index, x)`."""
    if not any(map(_is_array, index)):
        return views.assemble(0, [(index, x)], shape, x.dtype)
    _, strides, offsets = _locate(shape, expr.dense_strides(shape), index)
    return current_build().target.scatter_add(x, offsets, strides, shape)


Expr.transpose, Expr.reshape, Expr.__getitem__ = views.transpose, views.reshape, _getitem
FUNCTIONS |= {
    np.sum: _sum,
    np.mean: _mean,
    np.max: functools.partial(_extreme, "max"),
    np.min: functools.partial(_extreme, "min"),
    np.any: lambda x, *args, **kwargs: _extreme("max", truth(x), *args, **kwargs),
    np.all: lambda x, *args, **kwargs: _extreme("min", truth(x), *args, **kwargs),
    np.argmax: functools.partial(_position, "max"),
    np.argmin: functools.partial(_position, "min"),
    np.cumsum: functools.partial(_running, "cumsum"),
    np.cumprod: functools.partial(_running, "cumprod"),
    np.matmul: _matmul,
    np.concatenate: _concatenate,
    np.broadcast_to: lambda x, shape: views.broadcast(x, np.broadcast_shapes(x.shape, shape)),
    np.transpose: lambda x, axes=None: views.transpose(x, axes),
    np.squeeze: functools.partial(views.rearranged, np.squeeze),
    np.expand_dims: functools.partial(views.rearranged, np.expand_dims),
    np.reshape: lambda x, shape: views.reshape(x, shape),
}
