"""The ops behind layer norm and group norm: each line along `axes` gets mean 0 and variance 1."""

import math

import numpy as np

from minigrad.compiler.formula import kept
from minigrad.engine import Array, Size, Spec, accurate_sum
from minigrad.ops.reduce import count, kept_shape
from minigrad.ops.registry import by_transpose, like_input, op
from minigrad.ops.shape import Axes
from minigrad.ops.softmax import whole_lines


def _mean(x: Array, axes: Axes) -> Array:
    return accurate_sum(x, axes, keepdims=True) / count(x, axes)


def standardised(x: Array, axes: Axes, eps: float) -> tuple[Array, Array]:
    """`(x - mean) / sqrt(variance + eps)`, and the factor by which that scaled each line."""
    # A shift changes nothing, but without it the rounding of a large mean would pass for spread.
    x = x - x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
    centred = x - _mean(x, axes)
    scale = 1 / np.sqrt(_mean(centred * centred, axes) + eps)
    return centred * scale, scale


@op(keeps=("x",), along="axes", passes=4)
def standardise(x: Array, *, axes: Axes, eps: float) -> Array:
    return standardised(kept(x), axes, eps)[0]


@op(keeps=("out", "y", "x"), along="axes", passes=4)
def standardise_grad(y: Array, x: Array, *, axes: Axes, eps: float) -> Array:
    """`y` times the Jacobian of `standardise` at `x`, which is symmetric."""
    z, scale = standardised(x, axes, eps)
    return (y - _mean(y, axes) - z * _mean(y * z, axes)) * scale


standardise.backward("x")(lambda grad, out, x, **settings: standardise_grad(grad, x, **settings))
standardise_grad.backward("y")(by_transpose(standardise_grad))


@standardise_grad.backward("x")
def standardise_grad_backward(
    grad: Array, out: Array, y: Array, x: Array, *, axes: Axes, eps: float
) -> Array:
    z, scale = standardised(x, axes, eps)
    of_grad = standardise_grad(grad, x, axes=axes, eps=eps)
    a, b, c = (each.mean(axes, keepdims=True) for each in (grad * out, y * z, grad * z))
    return -scale * (a * z + b * of_grad + c * out)


standardise.mask_rule = standardise_grad.mask_rule = whole_lines
standardise.shape(like_input)
standardise_grad.shape(lambda y, x, **settings: x.shape)


@standardise.cost
def standardise_cost(out: Spec, x: Spec, *, axes: Axes, eps: float) -> Size:
    """That of the formula, op by op, as is its gradient's."""
    return 6 * x.size + 3 * math.prod(kept_shape(x.shape, axes))


@standardise_grad.cost
def standardise_grad_cost(out: Spec, y: Spec, x: Spec, *, axes: Axes, eps: float) -> Size:
    return 9 * x.size + 5 * math.prod(kept_shape(x.shape, axes))
