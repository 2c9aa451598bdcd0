"""How far values lie from zero or from their mean: length, variance and standard deviation."""

from fractions import Fraction

import numpy as np

from minigrad.autograd.tensor import Tensor, array_of, as_tensor, assign
from minigrad.compiler.formula import floats
from minigrad.engine import Array, ArrayLike, DType, Size, accurate_sum, is_open, upkeep
from minigrad.ops.activation import in_single_precision
from minigrad.ops.arithmetic import divide, square
from minigrad.ops.elementary import divisor
from minigrad.ops.reduce import count, kept_shape, reduce, reduction
from minigrad.ops.registry import implements, op, per_input_cell
from minigrad.ops.shape import Axes, AxisArgument, astype, read_axes

__all__ = ["std", "var"]


@reduction
@op()
def norm_op(x: Array, *, axes: Axes, keepdims: bool) -> Array:
    # Scaled by a power of two, which is exact, the squares neither overflow nor vanish.
    x = floats(x)
    _, exponent = np.frexp(np.abs(x).max(axes, keepdims=True, initial=0))
    length = np.sqrt(accurate_sum(np.square(np.ldexp(x, -exponent)), axes, keepdims))
    return np.ldexp(length, exponent.reshape(length.shape))


def scaled_norm(x: Array, axes: Axes, keepdims: bool) -> Array:
    """In float64, but with no float64 for each element, at which most cards are slow."""
    peak = abs(x).max(axes, keepdims=True)
    unit = np.where((peak > 0) & (peak < np.inf), peak, 1)
    length = np.sqrt(np.square(x / unit).sum(axes, np.float64, keepdims=keepdims))
    return length * unit.reshape(length.shape)


@norm_op.override("compiler")
def compiled_norm(x: Array, *, axes: Axes, keepdims: bool) -> Array:
    return scaled_norm(floats(x), axes, keepdims).astype(floats(x).dtype)


@norm_op.backward("x")
def norm_backward(grad: Array, out: Array, x: Array, *, axes: Axes, keepdims: bool) -> Array:
    shape = kept_shape(x.shape, axes)
    return grad.reshape(shape) * (x / divisor(out.reshape(shape)))


norm_op.cost(per_input_cell(2))


def length(a: ArrayLike, axis: AxisArgument, keepdims: bool) -> Tensor:
    """The Euclidean length over the given axes. Its gradient at 0 is 0."""
    return in_single_precision(lambda x: reduce(norm_op, x, axis, keepdims), as_tensor(a))


def _freedom(name: str, x: Tensor, axis: AxisArgument, ddof: float) -> Size:
    n = count(x, read_axes(name, axis, x.ndim))
    if not (ddof and is_open(n)):
        return max(n - float(ddof), 0.0) if ddof else n
    left = n - Fraction(float(ddof))  # SymPy would round floats, and might end below 0
    return (left + abs(left)) / 2


def _centred(x: Tensor, axis: AxisArgument) -> Tensor:
    return x - x.mean(axis, keepdims=True)


@implements(np.var)
def var(
    a: ArrayLike,
    axis: AxisArgument = None,
    dtype: DType = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """The variance. As in NumPy it divides by `n - ddof`, with `ddof=0` unless told otherwise."""

    def compute(x: Tensor) -> Tensor:
        freedom = _freedom("var", x, axis, ddof)
        deviations = _centred(x, axis)
        with upkeep():  # this only removes the mean's rounding, so it has no gradient and no price
            assign(deviations, array_of(_centred(deviations, axis)))
        return divide(square(deviations).sum(axis, keepdims=keepdims), freedom)

    return in_single_precision(compute, as_tensor(a) if dtype is None else astype(a, dtype))


@implements(np.std)
def std(
    a: ArrayLike,
    axis: AxisArgument = None,
    dtype: DType = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """The square root of `var`. Where all values are equal its gradient is 0."""

    def compute(x: Tensor) -> Tensor:
        freedom = _freedom("std", x, axis, ddof)
        deviations = _centred(_centred(x, axis), axis)  # twice, to remove the mean's rounding
        return divide(length(deviations, axis, keepdims), freedom**0.5)

    return in_single_precision(compute, as_tensor(a) if dtype is None else astype(a, dtype))
