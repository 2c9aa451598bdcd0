"""The ops behind layer norm and group norm: each line along `axes` gets mean 0 and variance 1."""

import math

from minigrad.autograd.op import Array
from minigrad.autograd.spec import Size, Spec
from minigrad.kernels import choose
from minigrad.kernels.numpy.activations import standardised
from minigrad.ops.activation import alike
from minigrad.ops.reduce import kept_shape
from minigrad.ops.registry import by_transpose, like_input, op
from minigrad.ops.shape import Axes
from minigrad.ops.softmax import whole_lines


@op(keeps=("x",))
def standardise(x: Array, *, axes: Axes, eps: float) -> Array:
    return choose(4 * x.size, x.dtype).standardise(x, axes, eps)


@op(keeps=("out", "y", "x"))
def standardise_grad(y: Array, x: Array, *, axes: Axes, eps: float) -> Array:
    """`y` times the Jacobian of `standardise` at `x`, which is symmetric."""
    y, x = alike(y, x)
    return choose(4 * x.size, x.dtype).standardise_grad(y, x, axes, eps)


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
