"""The ops behind layer, group and RMS norm: each line along `axes` gets a variance of 1."""

import math
from typing import Any

import numpy as np

from minigrad.compiler.expr import Expr
from minigrad.compiler.formula import kept, refuse
from minigrad.engine import Array, Size, Spec, accurate_sum
from minigrad.ops.reduce import count, kept_shape, whole_lines
from minigrad.ops.registry import by_transpose, like_input, op
from minigrad.ops.shape import Axes


def _mean(x: Array, axes: Axes) -> Array:
    return accurate_sum(x, axes, keepdims=True) / count(x, axes)


def standardised(x: Array, axes: Axes, eps: float, centre: bool) -> tuple[Array, Array]:
    """`(x - mean) / sqrt(variance + eps)`, and the factor by which that scaled each line.

    A line whose squares would overflow is first shrunk by a power of two. That takes extra passes.
    NumPy looks whether it needs them, and a jitted program does without: it stops if it overflows,
    and its ops run one by one. The loops of a plain call, whose `eps` is an Expr, cannot stop.
    """
    bits, shrink = np.finfo(x.dtype).maxexp // 2, None  # 64 for float32
    can_stop = isinstance(x, Expr) and not isinstance(eps, Expr)
    if not (can_stop or (type(x) is np.ndarray and np.vdot(x, x) < 2.0**bits)):
        with np.errstate(over="ignore"):
            is_huge = abs(x).sum(axes, keepdims=True) > 2.0 ** (bits - 4)
        x = x * (shrink := np.where(is_huge, x.dtype.type(2.0 ** (-bits - 12)), x.dtype.type(1)))
    if centre:
        # A shift changes nothing, but without it the rounding of a large mean passes for spread.
        x = x - x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
        x = x - _mean(x, axes)
    variance = _mean(x * x, axes)
    if can_stop:
        refuse(~np.isfinite(variance), OverflowError)
    if shrink is None:
        return x * (scale := 1 / np.sqrt(variance + eps)), scale
    shrink = np.where(variance > 0, shrink, 1)  # or else nothing would be left of `eps`
    scale = 1 / np.sqrt(variance + eps * shrink * shrink)
    return x * scale, scale * shrink


@op(keeps=("x",), along="axes", passes=4)
def standardise(x: Array, *, axes: Axes, eps: float, centre: bool = True) -> Array:
    """Without `centre` the mean is taken to be 0, which gives RMS norm."""
    return standardised(kept(x), axes, eps, centre)[0]


@op(keeps=("out", "y", "x"), along="axes", passes=4)
def standardise_grad(y: Array, x: Array, *, axes: Axes, eps: float, centre: bool = True) -> Array:
    """`y` times the Jacobian of `standardise` at `x`, which is symmetric."""
    z, scale = standardised(x, axes, eps, centre)
    return ((y - _mean(y, axes) if centre else y) - z * _mean(y * z, axes)) * scale


standardise.backward("x")(lambda grad, out, x, **settings: standardise_grad(grad, x, **settings))
standardise_grad.backward("y")(by_transpose(standardise_grad))


@standardise_grad.backward("x")
def standardise_grad_backward(grad: Array, out: Array, y: Array, x: Array, **how: Any) -> Array:
    z, scale = standardised(x, **how)
    of_grad = standardise_grad(grad, x, **how)
    a, b, c = (each.mean(how["axes"], keepdims=True) for each in (grad * out, y * z, grad * z))
    return -scale * (a * z + b * of_grad + c * out)


standardise.mask_rule = standardise_grad.mask_rule = whole_lines
standardise.shape(like_input)
standardise_grad.shape(lambda y, x, **settings: x.shape)


@standardise.cost
def standardise_cost(out: Spec, x: Spec, *, axes: Axes, eps: float, centre: bool) -> Size:
    """That of the formula, op by op, as is its gradient's."""
    return (6 if centre else 3) * x.size + 3 * math.prod(kept_shape(x.shape, axes))


@standardise_grad.cost
def standardise_grad_cost(out: Spec, *_: Spec, axes: Axes, eps: float, centre: bool) -> Size:
    return (9 if centre else 6) * out.size + 5 * math.prod(kept_shape(out.shape, axes))
