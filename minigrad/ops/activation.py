"""Smooth and leaky activations, each finite wherever its true value is."""

import math
from collections.abc import Callable

import numpy as np

from minigrad.compiler.formula import NORMAL_END, NORMAL_PEAK, floats, gaussian, kept, normal_cdf
from minigrad.engine import Array, ArrayLike, Tensor, as_tensor, override
from minigrad.ops.registry import by_transpose, op

__all__ = ["elu", "gelu", "leaky_relu", "sigmoid", "silu", "softplus"]

_FLAT = 800.0  # exp(-800) is 0, even in float64


def in_single_precision(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`function(x)`, computed in at least float32: sums in float16 soon stall or overflow."""
    return function(x.astype(np.float32)).astype(x.dtype) if x.dtype == np.float16 else function(x)


@op(elementwise=True, flops=4, keeps=("out",), passes=2)
def sigmoid(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`

    >>> mg.sigmoid([-800.0, 0.0, 800.0])
    Tensor([0. , 0.5, 1. ])
    """
    with np.errstate(over="ignore"):  # 1 / inf is the right answer
        return 1 / (1 + np.exp(-floats(x)))


sigmoid.backward("x")(lambda grad, out, x: grad * out * (1 - out))


def silu(x: ArrayLike) -> Tensor:
    """`x * sigmoid(x)`"""
    return gated(as_tensor(x), sigmoid(x))


@op(elementwise=True, flops=1, keeps=("x", "gate"))
def gated(x: Array, gate: Array) -> Array:
    """`x * gate`, for a gate that is flat at 0 far to the left, and at 1 far to the right."""
    return np.maximum(x, -_FLAT) * gate  # -inf * 0 would be NaN


@gated.backward("x", "gate")
def gated_backward(grad: Array, out: Array, x: Array, gate: Array) -> tuple[Array, Array]:
    with override(phase="uncounted"):
        near = np.clip(x, -_FLAT, _FLAT)  # the gate's slope of 0 is to meet no infinity
    return grad * gate, grad * near


@op(elementwise=True, flops=6, keeps=("x",), passes=8)
def softplus_op(x: Array) -> Array:
    x = floats(x)
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


softplus_op.backward("x")(lambda grad, out, x: grad * sigmoid(x))


def softplus(x: ArrayLike, beta: float = 1.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, without overflow."""
    return softplus_op(x) if beta == 1 else softplus_op(as_tensor(x) * float(beta)) / float(beta)


@op(elementwise=True, flops=2, keeps=("x",))
def leaky_relu_op(x: Array, *, slope: float) -> Array:
    return np.where(x > 0, x, slope * x)


leaky_relu_op.backward("x")(lambda grad, out, x, *, slope: np.where(x > 0, grad, slope * grad))


def leaky_relu(x: ArrayLike, negative_slope: float = 0.01) -> Tensor:
    """`x` above 0, and `negative_slope * x` up to it."""
    return leaky_relu_op(x, slope=float(negative_slope))


@op(elementwise=True, flops=3, keeps=("x",))
def elu_op(x: Array, *, alpha: float) -> Array:
    x = floats(x)
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


elu_op.backward("x")(lambda grad, out, x, *, alpha: np.where(x > 0, grad, alpha * np.exp(x) * grad))


def elu(x: ArrayLike, alpha: float = 1.0) -> Tensor:
    """`x` above 0, and `alpha * (exp(x) - 1)` up to it."""
    return elu_op(x, alpha=float(alpha))


def gelu(x: ArrayLike, approximate: str = "none") -> Tensor:
    """`x` times the chance that a standard normal draw is below it; or the "tanh" approximation.

    >>> mg.gelu([-1.0, 1.0])
    Tensor([-0.15865525,  0.84134475])
    """
    x = as_tensor(x)
    if approximate == "none":
        return gelu_op(x)
    if approximate != "tanh":
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}.")
    near = x.clip(-30.0, 30.0)  # the gate is 0 or 1 by then, and the cube cannot overflow
    return gated(x, sigmoid(math.sqrt(8 / math.pi) * near * (1 + 0.044715 * near * near)))


@op(elementwise=True, flops=5, keeps=("x",), passes=8)
def gelu_op(x: Array) -> Array:
    x = floats(x)
    return np.maximum(x, -NORMAL_END) * normal_cdf(x, gaussian(x))  # -inf * 0 would be NaN


@op(elementwise=True, flops=8, keeps=("y", "x"), passes=8)
def gelu_grad(y: Array, x: Array) -> Array:
    """`y` times the slope of GELU at `x`."""
    density = gaussian(x)
    slope = normal_cdf(x, density) + NORMAL_PEAK * np.clip(x, -NORMAL_END, NORMAL_END) * density
    return y * kept(slope)  # A compiled forward pass then works it out, and keeps nothing else.


gelu_op.backward("x")(lambda grad, out, x: gelu_grad(grad, x))
gelu_grad.backward("y")(by_transpose(gelu_grad))


@gelu_grad.backward("x")
def gelu_grad_backward(grad: Array, out: Array, y: Array, x: Array) -> Array:
    square = np.square(np.clip(x, -NORMAL_END, NORMAL_END))
    return grad * y * (2 - square) * np.exp(-0.5 * square) * NORMAL_PEAK
