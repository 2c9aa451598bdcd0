"""How far values lie from zero or from their mean: length, variance and standard deviation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.autograd.op import Array, op
from minigrad.autograd.registry import implements
from minigrad.autograd.spec import Size, Spec, is_open
from minigrad.autograd.tensor import Tensor, as_tensor
from minigrad.ops.activation import floats
from minigrad.ops.arithmetic import divide, square
from minigrad.ops.elementary import divisor
from minigrad.ops.reduce import count, kept_shape, reduce, reduction
from minigrad.ops.shape import Axes, AxisArgument, read_axes

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


@reduction
@op
def _norm(x: Array, *, axes: Axes, keepdims: bool) -> Array:
    # Scaled by a power of two, which is exact, the squares neither overflow nor vanish.
    x = floats(x)
    _, exponent = np.frexp(np.abs(x).max(axes, keepdims=True, initial=0))
    length = np.sqrt(np.square(np.ldexp(x, -exponent)).sum(axes, keepdims=keepdims))
    return np.ldexp(length, exponent.reshape(length.shape))


@_norm.backward("x")
def norm_backward(grad: Array, out: Array, x: Array, *, axes: Axes, keepdims: bool) -> Array:
    shape = kept_shape(x.shape, axes)
    return grad.reshape(shape) * (x / divisor(out.reshape(shape)))


@_norm.cost
def norm_cost(out: Spec, x: Spec, **settings: Any) -> Size:
    return 2 * x.size


def length(a: Array, axis: AxisArgument, keepdims: bool) -> Tensor:
    """The Euclidean length over the given axes. Its gradient at 0 is 0."""
    return reduce(_norm, a, axis, keepdims)


def _deviations(
    name: str, a: Array, axis: AxisArgument, dtype: DTypeLike | None, ddof: float
) -> tuple[Tensor, Size]:
    """`a` less its mean, and the degrees of freedom that are left."""
    a = as_tensor(a) if dtype is None else as_tensor(a).astype(dtype)
    axes = read_axes(name, axis, a.ndim)
    freedom = count(a, axes) - float(ddof)
    return a - a.mean(axes, keepdims=True), freedom if is_open(freedom) else max(freedom, 0.0)


@implements(np.var)
def var(
    a: Array,
    axis: AxisArgument = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """The variance. As in NumPy it divides by `n - ddof`, with `ddof=0` unless told otherwise."""
    deviations, freedom = _deviations("var", a, axis, dtype, ddof)
    return divide(square(deviations).sum(axis, keepdims=keepdims), freedom)


@implements(np.std)
def std(
    a: Array,
    axis: AxisArgument = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """The square root of `var`. Where all values are equal its gradient is 0."""
    deviations, freedom = _deviations("std", a, axis, dtype, ddof)
    return divide(length(deviations, axis, keepdims), freedom**0.5)
