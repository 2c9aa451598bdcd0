"""The compiled forms of reductions, data movement, indexing and products."""

import itertools
import math
from typing import Any

import numpy as np

from minigrad.capture.lowering.graph import Checked, lowers
from minigrad.capture.lowering.ufuncs import Formula, floats, truth
from minigrad.compiler import views
from minigrad.compiler.expr import Expr, Ints, Unsupported, cast, constant, dense_strides, where
from minigrad.compiler.products import contract
from minigrad.ops import assemble, deviation, index, matmul, reduce, shape, slices, softmax

INDEX = np.dtype(np.int64)

lowers(shape._reshape)(lambda x, shape: x.reshape(shape))
lowers(shape._transpose)(lambda x, axes: x.transpose(axes))
lowers(shape._broadcast_to)(lambda x, shape: views.broadcast(x, shape))
lowers(assemble._pad)(lambda x, widths, value: views.pad(x, widths, value, views.order_of(x)))
lowers(reduce._max)(lambda x, axes, keepdims: x.max(axes, keepdims))
lowers(reduce._min)(lambda x, axes, keepdims: x.min(axes, keepdims))
lowers(reduce._any)(lambda x, axes, keepdims: truth(x).max(axes, keepdims))
lowers(reduce._all)(lambda x, axes, keepdims: truth(x).min(axes, keepdims))


@lowers(reduce._sum)
def total(x: Expr, axes: Ints, keepdims: bool, dtype: Any) -> Expr:
    return x.sum(axes, np.zeros(0, x.dtype).sum(dtype=dtype).dtype, keepdims)


@lowers(reduce._mean)
def mean(x: Expr, axes: Ints, keepdims: bool, dtype: Any) -> Formula:
    dtype = np.dtype(dtype or floats(x).dtype)
    if dtype.kind != "f":
        raise Unsupported
    return x.sum(axes, dtype, keepdims) / reduce.count(x, axes)


def _position(x: Expr, best: Expr, axes: Ints, keepdims: bool) -> Expr:
    """Of the first value that is `best`, or NaN."""
    along = [n if axis in axes else 1 for axis, n in enumerate(x.shape)]
    positions = constant(np.arange(math.prod(along)).reshape(along))
    return where((x == best) | (x != x), positions, x.size).min(axes, keepdims)


lowers(reduce._argmax)(lambda x, axes, keepdims: _position(x, x.max(axes, True), axes, keepdims))
lowers(reduce._argmin)(lambda x, axes, keepdims: _position(x, x.min(axes, True), axes, keepdims))


@lowers(deviation._norm)
def norm(x: Expr, axes: Ints, keepdims: bool) -> Formula:
    if x.dtype == np.float64:  # there is nothing wider, in which its squares cannot overflow
        raise Unsupported
    return np.sqrt(np.square(x.astype(np.float64)).sum(axes, keepdims=keepdims))


def shifted(x: Expr, axes: Ints) -> Formula:
    return floats(x) - floats(x).max(axes, keepdims=True)


@lowers(softmax._softmax)
def probabilities(x: Expr, axes: Ints) -> Formula:
    weights = np.exp(shifted(x, axes))
    return weights * (1 / weights.sum(axes, keepdims=True))


@lowers(softmax._log_softmax)
def log_probabilities(x: Expr, axes: Ints) -> Formula:
    return shifted(x, axes) - np.log(np.exp(shifted(x, axes)).sum(axes, keepdims=True))


@lowers(softmax._logsumexp)
def logsumexp(x: Expr, axes: Ints, keepdims: bool) -> Formula:
    peak = floats(x).max(axes, keepdims=True)
    peak = where(np.isinf(peak), 0, peak)
    out = np.log(np.exp(x - peak).sum(axes, keepdims=keepdims))
    return out + peak.reshape(out.shape)


@lowers(matmul.matmul)
def product(a: Expr, b: Expr) -> Expr:
    dtype = np.result_type(a.dtype, b.dtype)
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    axis = max(left.ndim, right.ndim) - 1  # of (..., rows, summed, columns)
    out = contract(cast(left, dtype)[..., None], cast(right, dtype)[..., None, :, :], (axis,))
    return out[..., 0 if a.ndim == 1 else slice(None), 0 if b.ndim == 1 else slice(None)]


@lowers(assemble._concatenate)
def concatenate(*xs: Expr, axis: int, edges: Ints) -> Expr:
    parts = [(*[slice(None)] * axis, slice(*ends)) for ends in itertools.pairwise(edges)]
    joined = (*xs[0].shape[:axis], edges[-1], *xs[0].shape[axis + 1 :])
    order = views.order_of(xs[0]) if all(xs[0].strides) else None
    dtype = np.result_type(*(x.dtype for x in xs))
    return views.assemble(0, list(zip(parts, xs)), joined, dtype, order)


@lowers(slices.add_slices)
def add_slices(base: Expr | None, *pieces: Expr, indices: Any, shape: Ints) -> Expr:
    start = 0 if base is None else base
    return views.assemble(start, list(zip(indices, pieces)), shape, pieces[0].dtype, adds=True)


@lowers(index.setitem)
def setitem(x: Expr, value: Any, *arrays: Expr, pattern: Any) -> Expr:
    if arrays or np.ndim(np.broadcast_to(0, x.shape)[pattern]) < getattr(value, "ndim", 0):
        raise Unsupported
    return views.assemble(x, [(pattern, value)], x.shape, x.dtype, views.order_of(x))


def _offsets(shape: Ints, strides: Ints, arrays: Any, pattern: Any) -> tuple[Ints, Ints, Any, Any]:
    """For int arrays after whole slices: the selection's shape and strides, less the arrays' part;
    the offsets that the arrays add; and where they are out of range."""
    start, stop = len(pattern) - len(arrays), len(pattern)
    if pattern != (slice(None),) * start + (index.Slot(),) * len(arrays):
        raise Unsupported
    offsets: Formula = 0
    is_bad: Formula = False
    for array, n, stride in zip(arrays, shape[start:], strides[start:]):
        if array.dtype == np.uint64:
            raise Unsupported
        position = cast(array, INDEX)
        outside = (position < -n) | (position >= n)
        position = where(outside, 0, where(position < 0, position + n, position))
        offsets, is_bad = offsets + position * stride, is_bad | outside
    selected = (*shape[:start], *offsets.shape, *shape[stop:])
    steps = (*strides[:start], *[0] * offsets.ndim, *strides[stop:])
    return selected, steps, offsets.reshape(offsets.shape + (1,) * len(shape[stop:])), is_bad


@lowers(index.getitem)
def getitem(x: Expr, *arrays: Expr, pattern: Any) -> Any:
    if not arrays:
        return x[pattern]
    selected, steps, offsets, is_bad = _offsets(x.shape, x.strides, arrays, pattern)
    return Checked(views.gather(views.view(x, selected, steps), offsets), is_bad)


@lowers(index.scatter_add)
def scatter_add(x: Expr, *arrays: Expr, pattern: Any, shape: Ints) -> Expr:
    if not arrays:
        return views.assemble(0, [(pattern, x)], shape, x.dtype)
    _, steps, offsets, _ = _offsets(shape, dense_strides(shape), arrays, pattern)
    is_long = x.dtype.kind == "f" and offsets.size > 256  # so many may meet in one cell
    return views.scatter_add(x.astype(np.float64) if is_long else x, offsets, steps, shape)


@lowers(index.in_range)
def in_range(indices: Expr, count: int, error: Any) -> Checked:
    return Checked(indices, (indices < 0) | (indices > count - 1))
