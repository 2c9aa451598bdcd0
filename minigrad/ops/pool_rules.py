"""The ops behind pooling, in any number of dimensions.

Once the winners are known, both poolings are linear. So each comes as a pair of ops that are one
another's transpose, and one another's backward rule.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from minigrad.autograd.op import Array, op
from minigrad.autograd.spec import Shape, Size, Spec
from minigrad.kernels import Kernels
from minigrad.kernels.window import Window
from minigrad.ops.activation import floats
from minigrad.ops.direct import apply
from minigrad.ops.layout import from_last, join_shape, split_shape, to_last


class Plan(NamedTuple):
    """All that one pooling and its gradients have in common, checked once."""

    window: Window
    channels_first: bool
    kernels: Kernels
    planes: int = 0  # The number of channels, if each goes to the kernels as an image of its own.

    def image(self, x: Array) -> Array:
        if self.planes:
            return self.kernels.contiguous(x).reshape(-1, *x.shape[2:], 1)
        return to_last(x, self.channels_first)

    def result(self, out: Array) -> Array:
        if self.planes:
            return out.reshape(-1, self.planes, *out.shape[1:-1])
        return from_last(out, self.channels_first)

    def resized(self, x: Spec, spatial: Shape) -> Shape:
        batch, _, channels = split_shape(x.shape, self.channels_first)
        return join_shape(batch, spatial, channels, self.channels_first)


@op(saves=True, keeps=())
def max_pool(x: Array, *, plan: Plan) -> tuple[Array, Array]:
    out, winners = plan.kernels.max_pool(plan.image(x), plan.window)
    return plan.result(out), plan.result(winners)


@max_pool.backward("x")
def max_pool_backward(grad: Array, out: Array, x: Array, *, plan: Plan, saved: Array) -> Array:
    return apply(max_pool_grad, grad, saved, plan=plan)


@max_pool.shape
def max_pool_shape(x: Spec, *, plan: Plan) -> tuple[Spec, Spec]:
    shape = plan.resized(x, plan.window.out_shape)
    return Spec(shape, x.dtype), Spec(shape, plan.window.tap_dtype)


@max_pool.cost
def max_pool_cost(out: Spec, x: Spec, *, plan: Plan) -> Size:
    return out.size * (math.prod(plan.window.size) - 1)


@op(keeps=("winners",))
def max_pool_grad(y: Array, winners: Array, *, plan: Plan) -> Array:
    return plan.result(plan.kernels.max_pool_grad(plan.image(y), plan.image(winners), plan.window))


@max_pool_grad.backward("y")
def max_pool_grad_backward(
    grad: Array, out: Array, y: Array, winners: Array, *, plan: Plan
) -> Array:
    return max_pool_pick(grad, winners, plan=plan)


@max_pool_grad.shape
def max_pool_grad_shape(y: Spec, winners: Spec, *, plan: Plan) -> Spec:
    return Spec(plan.resized(y, plan.window.in_shape), y.dtype)


@max_pool_grad.cost
def max_pool_grad_cost(out: Spec, y: Spec, winners: Spec, *, plan: Plan) -> Size:
    return y.size


@op(flops=0, keeps=("winners",))
def max_pool_pick(x: Array, winners: Array, *, plan: Plan) -> Array:
    return plan.result(plan.kernels.max_pool_pick(plan.image(x), plan.image(winners), plan.window))


@max_pool_pick.backward("x")
def max_pool_pick_backward(
    grad: Array, out: Array, x: Array, winners: Array, *, plan: Plan
) -> Array:
    return max_pool_grad(grad, winners, plan=plan)


@max_pool_pick.shape
def max_pool_pick_shape(x: Spec, winners: Spec, *, plan: Plan) -> Spec:
    return Spec(winners.shape, x.dtype)


@functools.lru_cache(maxsize=64)
def _divisor(window: Window, include_padding: bool, dtype: np.dtype[Any]) -> Array:
    """How many cells each output averages."""
    return functools.reduce(np.multiply.outer, window.tap_counts(include_padding)).astype(dtype)


@op(keeps=())
def avg_pool(x: Array, *, plan: Plan, include_padding: bool) -> Array:
    x = floats(x)
    divisor = _divisor(plan.window, include_padding, x.dtype)
    return plan.result(plan.kernels.avg_pool(plan.image(x), plan.window, divisor))


@avg_pool.backward("x")
def avg_pool_backward(grad: Array, out: Array, x: Array, **settings: Any) -> Array:
    return apply(avg_pool_grad, grad, **settings)


@avg_pool.shape
def avg_pool_shape(x: Spec, *, plan: Plan, include_padding: bool) -> Spec:
    return Spec(plan.resized(x, plan.window.out_shape), np.result_type(x.dtype, 0.0))


@avg_pool.cost
def avg_pool_cost(out: Spec, x: Spec, *, plan: Plan, include_padding: bool) -> Size:
    return out.size * math.prod(plan.window.size)


@op(keeps=())
def avg_pool_grad(y: Array, *, plan: Plan, include_padding: bool) -> Array:
    divisor = _divisor(plan.window, include_padding, y.dtype)
    return plan.result(plan.kernels.avg_pool_grad(plan.image(y), plan.window, divisor))


@avg_pool_grad.backward("y")
def avg_pool_grad_backward(grad: Array, out: Array, y: Array, **settings: Any) -> Array:
    return avg_pool(grad, **settings)


@avg_pool_grad.shape
def avg_pool_grad_shape(y: Spec, *, plan: Plan, include_padding: bool) -> Shape:
    return plan.resized(y, plan.window.in_shape)


@avg_pool_grad.cost
def avg_pool_grad_cost(out: Spec, y: Spec, *, plan: Plan, include_padding: bool) -> Size:
    return y.size * math.prod(plan.window.size)
