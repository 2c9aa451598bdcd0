"""Reductions: many values in, one out, along the given axes."""

import math
from typing import Any

import numpy as np

from minigrad.autograd.summation import RUN, accurate_sum
from minigrad.engine import Array, ArrayLike, DType, Op, Shape, Size, Spec, Tensor, as_tensor
from minigrad.kernels import column_sums
from minigrad.ops.batching import Call, batch_along, reshaped
from minigrad.ops.formula_op import FormulaOp
from minigrad.ops.registry import implements, op, per_input_cell
from minigrad.ops.shape import Axes, AxisArgument, read_axes, read_axis

__all__ = ["all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "sum"]


def kept_shape(shape: Shape, axes: Axes) -> Shape:
    """The shape of a reduction's result with `keepdims`."""
    return tuple([1 if i in axes else n for i, n in enumerate(shape)])


def count(x: Array, axes: Axes) -> Size:
    """How many elements go into each result."""
    return math.prod(map(x.shape.__getitem__, axes))


def spread(grad: Array, out: Array, x: Array, *, axes: Axes, **settings: Any) -> Array:
    """Hand each result's gradient to every element that went into it."""
    return np.broadcast_to(grad.reshape(kept_shape(x.shape, axes)), x.shape)


def whole_lines(selected: Array, out: Array, *inputs: Array, axes: Axes, **_: Any) -> Array:
    """The mask rule of an op in which each output reads the whole of its line along `axes`."""
    return np.broadcast_to(selected.any(axes, keepdims=True), selected.shape)


def reduction(reducer: FormulaOp[..., Tensor]) -> FormulaOp[..., Tensor]:
    """Give an op with the settings `axes` and `keepdims` the rules that all reductions share."""

    @reducer.shape
    def shape(x: Spec, *, axes: Axes, keepdims: bool, **settings: Any) -> Spec:
        # Forward on a single element, or none if there are none, tells the dtype and any error.
        tiny = np.ones([int(n != 0) for n in x.shape], x.dtype)
        with np.errstate(all="ignore"):
            dtype = reducer.forward(tiny, axes=axes, keepdims=keepdims, **settings).dtype
        dropped = tuple(n for i, n in enumerate(x.shape) if i not in axes)
        return Spec(kept_shape(x.shape, axes) if keepdims else dropped, dtype)

    @reducer.cost
    def cost(out: Spec, x: Spec, **settings: Any) -> Size:
        """Combining n values takes n - 1 steps. An op that does more attaches its own rule."""
        return x.size - out.size if x.size != 0 else 0

    reducer.along, reducer.mask_rule = "axes", spread
    return reducer


def reduce(
    reducer: Op[..., Tensor], a: ArrayLike, axis: AxisArgument, keepdims: bool, **settings: Any
) -> Tensor:
    a = as_tensor(a)
    axes = read_axes(reducer.name, None if a.ndim == 0 and axis in (0, -1) else axis, a.ndim)
    return reducer(a, axes=axes, keepdims=bool(keepdims), **settings)


def narrow_result(x: Array, dtype: DType) -> np.dtype[Any] | None:
    """The dtype of the result if it is float16 or float32, in which rounding errors pile up."""
    result = x.dtype if dtype is None else np.dtype(dtype)
    return result if result.char in "ef" else None


def _wide_sum(x: Array, axes: Axes, keepdims: bool) -> Array:
    is_float = x.dtype.kind == "f"
    return accurate_sum(x, axes, keepdims) if is_float else x.sum(axes, float, keepdims=keepdims)


@reduction
@op(keeps=())
def sum_op(x: Array, *, axes: Axes, keepdims: bool, dtype: DType) -> Array:
    if x.ndim == 2 and axes == (0,) and x.dtype.kind == "f" and dtype is None and not keepdims:
        return column_sums(x)
    if (narrow := narrow_result(x, dtype)) is None:
        return x.sum(axes, dtype, keepdims=keepdims)
    return _wide_sum(x, axes, keepdims).astype(narrow, copy=False)


sum_op.backward("x")(spread)


@implements(np.sum)
def sum(
    a: ArrayLike, axis: AxisArgument = None, dtype: DType = None, *, keepdims: bool = False
) -> Tensor:
    """The sum over the given axes, or over all.

    >>> mg.sum([[1, 2], [3, 4]], axis=0)
    Tensor([4, 6])
    """
    return reduce(sum_op, a, axis, keepdims, dtype=dtype)


@reduction
@op(keeps=())
def mean_op(x: Array, *, axes: Axes, keepdims: bool, dtype: DType) -> Array:
    if (narrow := narrow_result(x, dtype)) is None or x.size == 0:
        return x.mean(axes, dtype, keepdims=keepdims)
    return (_wide_sum(x, axes, keepdims) / count(x, axes)).astype(narrow, copy=False)


@mean_op.backward("x")
def mean_backward(grad: Array, out: Array, x: Array, *, axes: Axes, **settings: Any) -> Array:
    share = grad.astype(np.float32) if grad.dtype == np.float16 else grad  # counts pass 65,504
    return spread(share / count(x, axes), out, x, axes=axes)


mean_op.cost(per_input_cell(1))


@implements(np.mean)
def mean(
    a: ArrayLike, axis: AxisArgument = None, dtype: DType = None, *, keepdims: bool = False
) -> Tensor:
    """The average over the given axes, or over all."""
    return reduce(mean_op, a, axis, keepdims, dtype=dtype)


@reduction
@op(keeps=("x",))
def prod_op(x: Array, *, axes: Axes, keepdims: bool, dtype: DType) -> Array:
    if (narrow := narrow_result(x, dtype)) is None:
        return x.prod(axes, dtype, keepdims=keepdims)
    wide = np.float64 if narrow == np.float16 or count(x, axes) > RUN else narrow
    return x.prod(axes, wide, keepdims=keepdims).astype(narrow, copy=False)


@prod_op.backward("x")
def prod_backward(grad: Array, out: Array, x: Array, *, axes: Axes, **settings: Any) -> Array:
    last = tuple(range(-len(axes), 0))
    moved = np.moveaxis(x.astype(np.float64), axes, last)  # a part of a product may be out of range
    others = product_of_others(moved.reshape(*moved.shape[: x.ndim - len(axes)], count(x, axes)))
    return spread(grad, out, x, axes=axes) * np.moveaxis(others.reshape(moved.shape), last, axes)


def product_of_others(x: Array) -> Array:
    """For each cell, the product of the rest of its row. Unlike `out / x`, it is right at zeros."""

    def earlier(y: Array) -> Array:
        return np.cumprod(np.concatenate([np.ones_like(y[..., :1]), y[..., :-1]], -1), -1)

    return earlier(x) * earlier(x[..., ::-1])[..., ::-1]


@implements(np.prod)
def prod(
    a: ArrayLike, axis: AxisArgument = None, dtype: DType = None, *, keepdims: bool = False
) -> Tensor:
    """The product over the given axes, or over all."""
    return reduce(prod_op, a, axis, keepdims, dtype=dtype)


def _by_method(name: str, selects: bool = False) -> FormulaOp[..., Tensor]:
    """The reduction that is just an array's method. Some take only one axis, or None for all."""

    def forward(x: Array, *, axes: Axes, keepdims: bool) -> Array:
        axis = axes[0] if len(axes) == 1 else None if len(axes) == x.ndim else axes
        return getattr(x, name)(axis, keepdims=keepdims)

    forward.__name__ = forward.__qualname__ = f"{name}_op"
    return reduction(op(selects=selects)(forward))


max_op, min_op = _by_method("max", selects=True), _by_method("min", selects=True)


@max_op.backward("x")
@min_op.backward("x")
def extreme_backward(grad: Array, out: Array, x: Array, *, axes: Axes, keepdims: bool) -> Array:
    won = _winners(out, x, axes)
    wide = np.promote_types(grad.dtype, np.float32)  # counts pass 65,504
    ties = sum_op(won, axes=axes, keepdims=True, dtype=wide)
    return np.where(won, grad.reshape(ties.shape) / ties, 0)


def _winners(out: Array, x: Array, axes: Axes) -> Array:
    return (x == out.reshape(kept_shape(x.shape, axes))) | np.isnan(x)


def extreme_mask(selected: Array, out: Array, x: Array, *, axes: Axes, **settings: Any) -> Array:
    return selected.reshape(kept_shape(x.shape, axes)) & _winners(out, x, axes)


max_op.mask_rule = min_op.mask_rule = extreme_mask


@implements(np.max, np.amax)
def max(a: ArrayLike, axis: AxisArgument = None, *, keepdims: bool = False) -> Tensor:
    """The largest value over the given axes, or over all. Ties share the gradient evenly."""
    return reduce(max_op, a, axis, keepdims)


@implements(np.min, np.amin)
def min(a: ArrayLike, axis: AxisArgument = None, *, keepdims: bool = False) -> Tensor:
    """The smallest value over the given axes, or over all. Ties share the gradient evenly."""
    return reduce(min_op, a, axis, keepdims)


argmax_op, argmin_op = _by_method("argmax"), _by_method("argmin")


@argmax_op.batch
@argmin_op.batch
def position_batch(call: Call) -> Any:
    """argmax and argmin take one axis, or flatten."""
    if len(call.settings["axes"]) == 1:
        return batch_along(call)
    (x,), ndim = call.specs(), len(call.shape(0))
    out = call.run(reshaped(call.inputs[0], call.size, x.size), axes=(1,), keepdims=False)
    return reshaped(out, call.size, *(1,) * ndim * call.settings["keepdims"])


def _position(reducer: Op[..., Tensor], a: ArrayLike, axis: int | None, keepdims: bool) -> Tensor:
    if axis is not None:  # one axis, and not several
        read_axis(reducer.name, axis, as_tensor(a).ndim or 1)
    return reduce(reducer, a, axis, keepdims)


@implements(np.argmax)
def argmax(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first largest value along an axis, or in the flattened array."""
    return _position(argmax_op, a, axis, keepdims)


@implements(np.argmin)
def argmin(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first smallest value along an axis, or in the flattened array."""
    return _position(argmin_op, a, axis, keepdims)


any_op, all_op = _by_method("any"), _by_method("all")


@implements(np.any)
def any(a: ArrayLike, axis: AxisArgument = None, *, keepdims: bool = False) -> Tensor:
    """Whether any value is true, over the given axes or over all."""
    return reduce(any_op, a, axis, keepdims)


@implements(np.all)
def all(a: ArrayLike, axis: AxisArgument = None, *, keepdims: bool = False) -> Tensor:
    """Whether every value is true, over the given axes or over all."""
    return reduce(all_op, a, axis, keepdims)
