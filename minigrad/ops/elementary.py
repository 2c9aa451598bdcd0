"""Exponentials, logarithms, and the trigonometric and hyperbolic functions."""

import math

import numpy as np

from minigrad.autograd.context import context, override
from minigrad.autograd.op import Array
from minigrad.ops.activation import sigmoid
from minigrad.ops.registry import ArrayLike, implements, op

__all__ = [
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "cos",
    "cosh",
    "exp",
    "expm1",
    "hypot",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "sin",
    "sinh",
    "tan",
    "tanh",
]


@implements(np.exp)
@op(elementwise=True, flops=1, keeps=("out",))
def exp(x: ArrayLike) -> Array:
    """e to the power `x`."""
    return np.exp(x)


@exp.backward("x")
def exp_backward(grad: Array, out: Array, x: Array) -> Array:
    return grad * out


@implements(np.expm1)
@op(elementwise=True, flops=1, keeps=("x",))
def expm1(x: ArrayLike) -> Array:
    """`exp(x) - 1`, accurate near 0."""
    return np.expm1(x)


@expm1.backward("x")
def expm1_backward(grad: Array, out: Array, x: Array) -> Array:
    return grad * np.exp(x)  # out + 1 would cancel to 0 for very negative x


@implements(np.log)
@op(elementwise=True, flops=1, keeps=("x",))
def log(x: ArrayLike) -> Array:
    """The natural logarithm."""
    return np.log(x)


@log.backward("x")
def log_backward(grad: Array, out: Array, x: Array) -> Array:
    return grad / x


@implements(np.log2)
@op(elementwise=True, flops=1, keeps=("x",))
def log2(x: ArrayLike) -> Array:
    """The logarithm to base 2."""
    return np.log2(x)


@log2.backward("x")
def log2_backward(grad: Array, out: Array, x: Array) -> Array:
    return grad / math.log(2) / x


@implements(np.log10)
@op(elementwise=True, flops=1, keeps=("x",))
def log10(x: ArrayLike) -> Array:
    """The logarithm to base 10."""
    return np.log10(x)


@log10.backward("x")
def log10_backward(grad: Array, out: Array, x: Array) -> Array:
    return grad / math.log(10) / x


@implements(np.log1p)
@op(elementwise=True, flops=1, keeps=("x",))
def log1p(x: ArrayLike) -> Array:
    """`log(1 + x)`, accurate near 0."""
    return np.log1p(x)


@log1p.backward("x")
def log1p_backward(grad: Array, out: Array, x: Array) -> Array:
    return grad / (1 + x)


@implements(np.logaddexp)
@op(elementwise=True, flops=5, keeps=("x", "y"))
def logaddexp(x: ArrayLike, y: ArrayLike) -> Array:
    """`log(exp(x) + exp(y))`, without overflow."""
    return np.logaddexp(x, y)


@logaddexp.backward("x")
def logaddexp_backward_x(grad: Array, out: Array, x: Array, y: Array) -> Array:
    return grad * _weight(x, y)


@logaddexp.backward("y")
def logaddexp_backward_y(grad: Array, out: Array, x: Array, y: Array) -> Array:
    return grad * _weight(y, x)


def _weight(x: Array, y: Array) -> Array:
    """`exp(x) / (exp(x) + exp(y))`. Equal infinities are a tie."""
    return sigmoid(np.where((x == y) & np.isinf(x), 0, x - y))


@implements(np.sin)
@op(elementwise=True, flops=1, keeps=("x",))
def sin(x: ArrayLike) -> Array:
    """The sine."""
    return np.sin(x)


@sin.backward("x")
def sin_backward(grad: Array, out: Array, x: Array) -> Array:
    return grad * np.cos(x)


@implements(np.cos)
@op(elementwise=True, flops=1, keeps=("x",))
def cos(x: ArrayLike) -> Array:
    """The cosine."""
    return np.cos(x)


@cos.backward("x")
def cos_backward(grad: Array, out: Array, x: Array) -> Array:
    return -grad * np.sin(x)


@implements(np.tan)
@op(elementwise=True, flops=1, keeps=("out",))
def tan(x: ArrayLike) -> Array:
    """The tangent."""
    return np.tan(x)


@tan.backward("x")
def tan_backward(grad: Array, out: Array, x: Array) -> Array:
    return grad * (1 + out * out)


@implements(np.arcsin)
@op(elementwise=True, flops=1, keeps=("x",))
def arcsin(x: ArrayLike) -> Array:
    """The inverse sine."""
    return np.arcsin(x)


@arcsin.backward("x")
def arcsin_backward(grad: Array, out: Array, x: Array) -> Array:
    return grad / np.sqrt((1 - x) * (1 + x))


@implements(np.arccos)
@op(elementwise=True, flops=1, keeps=("x",))
def arccos(x: ArrayLike) -> Array:
    """The inverse cosine."""
    return np.arccos(x)


@arccos.backward("x")
def arccos_backward(grad: Array, out: Array, x: Array) -> Array:
    return -grad / np.sqrt((1 - x) * (1 + x))


@implements(np.arctan)
@op(elementwise=True, flops=1, keeps=("x",))
def arctan(x: ArrayLike) -> Array:
    """The inverse tangent."""
    return np.arctan(x)


@arctan.backward("x")
def arctan_backward(grad: Array, out: Array, x: Array) -> Array:
    radius = np.hypot(x, 1)
    return grad / radius / radius


@implements(np.hypot)
@op(elementwise=True, flops=4)
def hypot(x: ArrayLike, y: ArrayLike) -> Array:
    """`sqrt(x**2 + y**2)`, without overflow. Its gradient at the origin is 0."""
    return np.hypot(x, y)


@hypot.backward("x")
def hypot_backward_x(grad: Array, out: Array, x: Array, y: Array) -> Array:
    return grad * (x / divisor(out))


@hypot.backward("y")
def hypot_backward_y(grad: Array, out: Array, x: Array, y: Array) -> Array:
    return grad * (y / divisor(out))


@implements(np.arctan2)
@op(elementwise=True, flops=1, keeps=("y", "x"))
def arctan2(y: ArrayLike, x: ArrayLike) -> Array:
    """The angle of the point (x, y). Its gradient at the origin is 0."""
    return np.arctan2(y, x)


@arctan2.backward("y")
def arctan2_backward_y(grad: Array, out: Array, y: Array, x: Array) -> Array:
    radius = divisor(np.hypot(x, y))
    return grad * (x / radius / radius)


@arctan2.backward("x")
def arctan2_backward_x(grad: Array, out: Array, y: Array, x: Array) -> Array:
    radius = divisor(np.hypot(x, y))
    return -grad * (y / radius / radius)


def divisor(length: Array) -> Array:
    """A length to divide by. Where it is 0 so is the numerator, and the quotient shall be too."""
    one = 1
    if context.grad_enabled:
        # The quotient jumps there, and its derivative must not pass for 0: the Hessian of
        # `norm(x) ** 2` would be zeros. The infinite slope of this root makes it NaN.
        with override(phase="uncounted"):
            one += np.sqrt(length)
    return np.where(length == 0, one, length)


@implements(np.sinh)
@op(elementwise=True, flops=1, keeps=("x",))
def sinh(x: ArrayLike) -> Array:
    """The hyperbolic sine."""
    return np.sinh(x)


@sinh.backward("x")
def sinh_backward(grad: Array, out: Array, x: Array) -> Array:
    return grad * np.cosh(x)


@implements(np.cosh)
@op(elementwise=True, flops=1, keeps=("x",))
def cosh(x: ArrayLike) -> Array:
    """The hyperbolic cosine."""
    return np.cosh(x)


@cosh.backward("x")
def cosh_backward(grad: Array, out: Array, x: Array) -> Array:
    return grad * np.sinh(x)


@implements(np.tanh)
@op(elementwise=True, flops=1, keeps=("out",))
def tanh(x: ArrayLike) -> Array:
    """The hyperbolic tangent."""
    return np.tanh(x)


@tanh.backward("x")
def tanh_backward(grad: Array, out: Array, x: Array) -> Array:
    return grad * (1 - out * out)


@implements(np.arcsinh)
@op(elementwise=True, flops=1, keeps=("x",))
def arcsinh(x: ArrayLike) -> Array:
    """The inverse hyperbolic sine."""
    return np.arcsinh(x)


@arcsinh.backward("x")
def arcsinh_backward(grad: Array, out: Array, x: Array) -> Array:
    return grad / np.hypot(x, 1)


@implements(np.arccosh)
@op(elementwise=True, flops=1, keeps=("x",))
def arccosh(x: ArrayLike) -> Array:
    """The inverse hyperbolic cosine."""
    return np.arccosh(x)


@arccosh.backward("x")
def arccosh_backward(grad: Array, out: Array, x: Array) -> Array:
    return grad / np.sqrt(x - 1) / np.sqrt(x + 1)


@implements(np.arctanh)
@op(elementwise=True, flops=1, keeps=("x",))
def arctanh(x: ArrayLike) -> Array:
    """The inverse hyperbolic tangent."""
    return np.arctanh(x)


@arctanh.backward("x")
def arctanh_backward(grad: Array, out: Array, x: Array) -> Array:
    return grad / ((1 - x) * (1 + x))
