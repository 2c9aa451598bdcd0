"""Arithmetic, element by element. The engine undoes broadcasting, so no rule has to."""

from typing import TYPE_CHECKING

import numpy as np

from minigrad.autograd.device import is_array
from minigrad.engine import NUMBERS, Array, ArrayLike, Tensor, as_tensor
from minigrad.ops.registry import implemented, implements, op, unchanged
from minigrad.ops.ufuncs import binary, unary

add = binary(np.add, "`x + y`", keeps=())
add.backward("x")(unchanged)
add.backward("y")(unchanged)

subtract = binary(np.subtract, "`x - y`", keeps=())
subtract.backward("x")(unchanged)
subtract.backward("y")(lambda grad, out, x, y: -grad)

multiply = binary(np.multiply, "`x * y`")
multiply.backward("x")(lambda grad, out, x, y: grad * y)
multiply.backward("y")(lambda grad, out, x, y: grad * x)


divide = binary(np.divide, "`x / y`", keeps=("out", "y"))
divide.backward("x")(lambda grad, out, x, y: grad / y)
divide.backward("y")(lambda grad, out, x, y: -(grad * out) / y)  # x / y**2 would overflow sooner

remainder = binary(np.remainder, "`x % y`")
remainder.backward("x")(unchanged)
remainder.backward("y")(lambda grad, out, x, y: -grad * (x // y))


@implements(np.power)
@op(elementwise=True, flops=1)
def power(x: ArrayLike, y: ArrayLike) -> Array:
    """`x ** y`"""
    # On an array of floats, ** is quicker. On the card it also gives exact squares.
    return x**y if is_array(x) and x.dtype.kind == "f" else np.power(x, y)


@power.backward("x")
def power_backward_x(grad: Array, out: Array, x: Array, y: Array) -> Array:
    # Up to y = 0, x ** (y - 1) overflows sooner than the gradient does, so `out / x` is used.
    if type(y) in NUMBERS:
        if y == 0:
            return np.zeros_like(grad)
        return grad * y * out / x if y < 0 else grad * y * x ** (y - 1)
    exponent = np.where(y == 0, 0.0, y - 1.0)  # x ** 0 is flat at 0 too
    return np.where((y <= 0) & (x != 0), grad * y * out / x, grad * y * x**exponent)


@power.backward("y")
def power_backward_y(grad: Array, out: Array, x: Array, y: Array) -> Array:
    return grad * out * np.log(np.where(x == 0, 1.0, x))  # 0 ** y is flat in y


negative = unary(np.negative, "`-x`", keeps=())
negative.backward("x")(lambda grad, out, x: -grad)

square = unary(np.square, "`x * x`")
square.backward("x")(lambda grad, out, x: 2 * grad * x)

sqrt = unary(np.sqrt, "The square root.", keeps=("out",))
sqrt.backward("x")(lambda grad, out, x: grad / (2 * out))

reciprocal = unary(np.reciprocal, "`1 / x`", keeps=("out",))
reciprocal.backward("x")(lambda grad, out, x: -grad * out * out)

abs = unary(np.abs, "The absolute value. Its gradient at 0 is 0.", name="abs")
abs.backward("x")(lambda grad, out, x: grad * np.sign(x))


_TIES = "A tie shares the gradient evenly."
maximum = binary(np.maximum, f"The larger of `x` and `y`. {_TIES}", selects=True)
maximum.backward("x")(lambda grad, out, x, y: _unless(x < y, x == y, grad))
maximum.backward("y")(lambda grad, out, x, y: _unless(y < x, x == y, grad))
maximum.mask_rule = lambda selected, out, x, y, index: selected & ~(y < x if index else x < y)

minimum = binary(np.minimum, f"The smaller of `x` and `y`. {_TIES}", selects=True)
minimum.backward("x")(lambda grad, out, x, y: _unless(x > y, x == y, grad))
minimum.backward("y")(lambda grad, out, x, y: _unless(y > x, x == y, grad))
minimum.mask_rule = lambda selected, out, x, y, index: selected & ~(y > x if index else x > y)


def _unless(lost: Array, tied: Array, grad: Array) -> Array:
    return np.where(lost, 0, np.where(tied, grad / 2, grad))


@op(elementwise=True, flops=2, keeps=("x", "low", "high"), selects=True)
def clip_op(x: Array, low: Array, high: Array) -> Array:
    return np.clip(x, low, high)


@clip_op.backward("x")
def clip_backward_x(grad: Array, out: Array, x: Array, low: Array, high: Array) -> Array:
    return np.where((x < low) | (x > high), False, grad)  # a zero that widens no dtype


@clip_op.backward("low")
def clip_backward_low(grad: Array, out: Array, x: Array, low: Array, high: Array) -> Array:
    return np.where((x < low) & (low <= high), grad, False)


@clip_op.backward("high")
def clip_backward_high(grad: Array, out: Array, x: Array, low: Array, high: Array) -> Array:
    return np.where((x > high) | (low > high), grad, False)


@implements(np.clip)
def clip(
    a: ArrayLike,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
    *,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
) -> Tensor:
    """`a`, held between two bounds, either of which may be None. On a bound, `a` gets the gradient.

    >>> mg.clip([-2.0, 0.5, 2.0], 0, 1)
    Tensor([0. , 0.5, 1. ])
    """
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise ValueError("clip: give each bound once, as a_min or min, and as a_max or max.")
    x, low, high = as_tensor(a), min if a_min is None else a_min, max if a_max is None else a_max
    if low is None and high is None:
        return x.copy()
    if x.dtype.kind != "f" and (low is None or high is None):  # an infinite bound would give floats
        return maximum(x, low) if high is None else minimum(x, high)  # type: ignore[arg-type]
    return clip_op(x, -np.inf if low is None else low, np.inf if high is None else high)


if not TYPE_CHECKING:
    __all__ = implemented(globals())
