"""Exponentials, logarithms, and the trigonometric and hyperbolic functions."""

import math
from typing import TYPE_CHECKING

import numpy as np

from minigrad.engine import Array, ArrayLike, context, override
from minigrad.ops.activation import sigmoid
from minigrad.ops.registry import implemented, implements, op
from minigrad.ops.ufuncs import binary, unary

exp = unary(np.exp, "e to the power `x`.", keeps=("out",))
exp.backward("x")(lambda grad, out, x: grad * out)


expm1 = unary(np.expm1, "`exp(x) - 1`, accurate near 0.")
expm1.backward("x")(lambda grad, out, x: grad * np.exp(x))  # out + 1 would cancel far below 0


log = unary(np.log, "The natural logarithm.")
log.backward("x")(lambda grad, out, x: grad / x)

log2 = unary(np.log2, "The logarithm to base 2.")
log2.backward("x")(lambda grad, out, x: grad / math.log(2) / x)

log10 = unary(np.log10, "The logarithm to base 10.")
log10.backward("x")(lambda grad, out, x: grad / math.log(10) / x)

log1p = unary(np.log1p, "`log(1 + x)`, accurate near 0.")
log1p.backward("x")(lambda grad, out, x: grad / (1 + x))

logaddexp = binary(np.logaddexp, "`log(exp(x) + exp(y))`, without overflow.", flops=5)
logaddexp.backward("x")(lambda grad, out, x, y: grad * _weight(x, y))
logaddexp.backward("y")(lambda grad, out, x, y: grad * _weight(y, x))


def _weight(x: Array, y: Array) -> Array:
    """`exp(x) / (exp(x) + exp(y))`. Equal infinities are a tie."""
    return sigmoid(np.where((x == y) & np.isinf(x), 0, x - y))


sin = unary(np.sin, "The sine.")
sin.backward("x")(lambda grad, out, x: grad * np.cos(x))

cos = unary(np.cos, "The cosine.")
cos.backward("x")(lambda grad, out, x: -grad * np.sin(x))

tan = unary(np.tan, "The tangent.", keeps=("out",))
tan.backward("x")(lambda grad, out, x: grad * (1 + out * out))

arcsin = unary(np.arcsin, "The inverse sine.")
arcsin.backward("x")(lambda grad, out, x: grad / np.sqrt((1 - x) * (1 + x)))

arccos = unary(np.arccos, "The inverse cosine.")
arccos.backward("x")(lambda grad, out, x: -grad / np.sqrt((1 - x) * (1 + x)))

arctan = unary(np.arctan, "The inverse tangent.")


@arctan.backward("x")
def arctan_backward(grad: Array, out: Array, x: Array) -> Array:
    radius = np.hypot(x, 1)
    return grad / radius / radius


_HYPOT = "`sqrt(x**2 + y**2)`, without overflow. Its gradient at the origin is 0."
hypot = binary(np.hypot, _HYPOT, flops=4, keeps=None)


hypot.backward("x")(lambda grad, out, x, y: grad * (x / divisor(out)))
hypot.backward("y")(lambda grad, out, x, y: grad * (y / divisor(out)))


@implements(np.arctan2)
@op(elementwise=True, flops=1, keeps=("y", "x"))
def arctan2(y: ArrayLike, x: ArrayLike) -> Array:
    """The angle of the point (x, y). Its gradient at the origin is 0."""
    return np.arctan2(y, x)


def _over_squared_radius(side: Array, x: Array, y: Array) -> Array:
    radius = divisor(np.hypot(x, y))
    return side / radius / radius


arctan2.backward("y")(lambda grad, out, y, x: grad * _over_squared_radius(x, x, y))
arctan2.backward("x")(lambda grad, out, y, x: -grad * _over_squared_radius(y, x, y))


def divisor(length: Array) -> Array:
    """A length to divide by. Where it is 0 so is the numerator, and the quotient shall be too."""
    one = 1
    if context.grad_enabled:
        # The quotient jumps there, and its derivative must not pass for 0: the Hessian of
        # `norm(x) ** 2` would be zeros. The infinite slope of this root makes it NaN.
        with override(phase="uncounted"):
            one += np.sqrt(length)
    return np.where(length == 0, one, length)


sinh = unary(np.sinh, "The hyperbolic sine.")
sinh.backward("x")(lambda grad, out, x: grad * np.cosh(x))

cosh = unary(np.cosh, "The hyperbolic cosine.")
cosh.backward("x")(lambda grad, out, x: grad * np.sinh(x))

tanh = unary(np.tanh, "The hyperbolic tangent.", keeps=("out",))
tanh.backward("x")(lambda grad, out, x: grad * (1 - out * out))

arcsinh = unary(np.arcsinh, "The inverse hyperbolic sine.")
arcsinh.backward("x")(lambda grad, out, x: grad / np.hypot(x, 1))

arccosh = unary(np.arccosh, "The inverse hyperbolic cosine.")
arccosh.backward("x")(lambda grad, out, x: grad / np.sqrt(x - 1) / np.sqrt(x + 1))

arctanh = unary(np.arctanh, "The inverse hyperbolic tangent.")
arctanh.backward("x")(lambda grad, out, x: grad / ((1 - x) * (1 + x)))


if not TYPE_CHECKING:
    __all__ = implemented(globals())
