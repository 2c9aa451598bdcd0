"""The ops behind convolution, in any number of dimensions.

`conv`, `conv_grad_input` and `conv_grad_weight` are one sum of products, `x * weight * y`, solved
for each factor in turn. So the gradients of each are the other two, at the same number of MACs.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from minigrad.autograd.op import Array, op
from minigrad.autograd.spec import Shape, Size, Spec
from minigrad.autograd.tape import Price
from minigrad.kernels import Kernels
from minigrad.kernels.protocol import Limits
from minigrad.kernels.window import Window
from minigrad.ops.clamp import comparisons
from minigrad.ops.direct import apply
from minigrad.ops.layout import from_last, join_shape, split_shape, to_last


class Plan(NamedTuple):
    """All that one convolution and its gradients have in common, checked once."""

    window: Window
    groups: Size
    channels_first: bool
    kernels: Kernels
    dtype: np.dtype[Any]
    batch: Size
    fan_in: Size  # input channels per group
    filters: Size  # output channels
    active: tuple[int, ...] | None = None  # the true cells of a known mask, per example

    def image(self, x: Array) -> Array:
        """An input or output as the kernels take it."""
        return to_last(x, self.channels_first).astype(self.dtype, copy=False)

    def laid_out(self, x: Array) -> Array:
        """The same values, copied if the kernels would otherwise each make that copy."""
        return from_last(self.kernels.contiguous(self.image(x)), self.channels_first)

    def taps_first(self, weight: Array) -> Array:
        """(O, C / groups, *taps) -> (*taps, C / groups, O)"""
        weight = weight.transpose(*range(2, weight.ndim), 1, 0) if self.channels_first else weight
        return weight.astype(self.dtype, copy=False)

    def spec(self, spatial: Shape, channels: Size) -> Spec:
        return Spec(join_shape(self.batch, spatial, channels, self.channels_first), self.dtype)

    def price(self, mask: Spec | None, contracts: bool, extra: int = 0) -> Price:
        """The price of the products if it `contracts`, and of `extra` FLOPs on each output."""
        dense = self.batch * math.prod(self.window.out_shape)
        outputs = self.filters * (dense if self.active is None else sum(self.active))
        macs = outputs * self.fan_in * math.prod(self.window.size) if contracts else 0
        unknown = mask is not None and self.active is None
        doubt = (
            "an output_mask is unknown, so its convolution is priced as dense" if unknown else None
        )
        return Price(2 * macs + extra * outputs, macs, doubt, self.active)


@op(saves=True, keeps=("x", "weight", "mask"))
def conv(
    x: Array, weight: Array, bias: Array, mask: Array, *, plan: Plan, limits: Limits | None = None
) -> tuple[Array, tuple[Array, Array]]:
    x, bias = plan.laid_out(x), None if bias is None else bias.astype(plan.dtype, copy=False)
    arrays = plan.image(x), plan.taps_first(weight), bias
    out = plan.kernels.conv(*arrays, plan.window, plan.groups, mask, limits)
    out = from_last(out, plan.channels_first)
    return out, (x, out if limits else None)  # backward reads the output only under a clamp


def conv_prepare(
    grad: Array, out: Array, *inputs: Array, plan: Plan, limits: Limits | None, saved: Array
) -> Array:
    if limits is not None:
        return apply(conv_grad_clamp, grad, saved[1], inputs[3], plan=plan, limits=limits)
    return plan.laid_out(grad) if type(grad) is np.ndarray else grad


conv.prepare = conv_prepare


@conv.backward("x")
def conv_backward_x(
    grad: Array,
    out: Array,
    x: Array,
    weight: Array,
    bias: Array,
    mask: Array,
    *,
    plan: Plan,
    **_: Any,
) -> Array:
    return apply(conv_grad_input, grad, weight, mask, plan=plan)


@conv.backward("weight")
def conv_backward_weight(
    grad: Array,
    out: Array,
    x: Array,
    weight: Array,
    bias: Array,
    mask: Array,
    *,
    plan: Plan,
    saved: Array,
    **_: Any,
) -> Array:
    x = saved[0] if type(x) is np.ndarray else x  # A higher derivative needs the Tensor.
    return apply(conv_grad_weight, grad, x, mask, plan=plan)


@conv.backward("bias")
def conv_backward_bias(
    grad: Array,
    out: Array,
    x: Array,
    weight: Array,
    bias: Array,
    mask: Array,
    *,
    plan: Plan,
    **_: Any,
) -> Array:
    return apply(conv_grad_bias, grad, mask, plan=plan)


@conv.shape
def conv_shape(x: Spec, *inputs: Spec, plan: Plan, limits: Limits | None) -> tuple[Spec, Any]:
    out = plan.spec(plan.window.out_shape, plan.filters)
    return out, (Spec(x.shape, plan.dtype), out if limits else None)


@conv.cost
def conv_cost(
    out: Spec, x: Spec, weight: Spec, bias: Spec, mask: Spec, *, plan: Plan, limits: Limits | None
) -> Price:
    return plan.price(mask, True, (bias is not None) + (comparisons(limits) if limits else 0))


@op(keeps=("y", "weight", "mask"))
def conv_grad_input(y: Array, weight: Array, mask: Array, *, plan: Plan) -> Array:
    arrays = plan.image(y), plan.taps_first(weight)
    out = plan.kernels.conv_grad_input(*arrays, plan.window, plan.groups, mask)
    return from_last(out, plan.channels_first)


@conv_grad_input.backward("y")
def conv_grad_input_backward_y(
    grad: Array, out: Array, y: Array, weight: Array, mask: Array, *, plan: Plan
) -> Array:
    return conv(grad, weight, None, mask, plan=plan)


@conv_grad_input.backward("weight")
def conv_grad_input_backward_weight(
    grad: Array, out: Array, y: Array, weight: Array, mask: Array, *, plan: Plan
) -> Array:
    return conv_grad_weight(y, grad, mask, plan=plan)


@conv_grad_input.shape
def conv_grad_input_shape(*inputs: Spec, plan: Plan) -> Spec:
    return plan.spec(plan.window.in_shape, plan.fan_in * plan.groups)


@op(keeps=("y", "x", "mask"))
def conv_grad_weight(y: Array, x: Array, mask: Array, *, plan: Plan) -> Array:
    out = plan.kernels.conv_grad_weight(
        plan.image(y), plan.image(x), plan.window, plan.groups, mask
    )
    return out.transpose(-1, -2, *range(out.ndim - 2)) if plan.channels_first else out


@conv_grad_weight.backward("y")
def conv_grad_weight_backward_y(
    grad: Array, out: Array, y: Array, x: Array, mask: Array, *, plan: Plan
) -> Array:
    return conv(x, grad, None, mask, plan=plan)


@conv_grad_weight.backward("x")
def conv_grad_weight_backward_x(
    grad: Array, out: Array, y: Array, x: Array, mask: Array, *, plan: Plan
) -> Array:
    return conv_grad_input(y, grad, mask, plan=plan)


@conv_grad_weight.shape
def conv_grad_weight_shape(*inputs: Spec, plan: Plan) -> Spec:
    channels = (plan.filters, plan.fan_in)
    shape = (
        channels + plan.window.size if plan.channels_first else plan.window.size + channels[::-1]
    )
    return Spec(shape, plan.dtype)


@conv_grad_input.cost
@conv_grad_weight.cost
def conv_grad_cost(out: Spec, y: Spec, other: Spec, mask: Spec, *, plan: Plan) -> Price:
    return plan.price(mask, True)


@op(keeps=("mask",))
def conv_grad_bias(y: Array, mask: Array, *, plan: Plan) -> Array:
    y = plan.image(y)
    rows = y.reshape(math.prod(y.shape[:-1]), plan.filters) if mask is None else y[mask]
    return plan.kernels.column_sums(rows)


@conv_grad_bias.backward("y")
def conv_grad_bias_backward(grad: Array, out: Array, y: Array, mask: Array, *, plan: Plan) -> Array:
    batch, spatial, _ = split_shape(y.shape, plan.channels_first)
    spread = np.broadcast_to(grad, (batch, *spatial, plan.filters))
    spread = spread if mask is None else np.where(mask[..., None], spread, 0)
    return from_last(spread, plan.channels_first)


@conv_grad_bias.shape
def conv_grad_bias_shape(y: Spec, mask: Spec, *, plan: Plan) -> Spec:
    return Spec((plan.filters,), plan.dtype)


@conv_grad_bias.cost
def conv_grad_bias_cost(out: Spec, y: Spec, mask: Spec, *, plan: Plan) -> Price:
    return plan.price(mask, False, 1)


@op(keeps=("clamped", "mask"))
def conv_grad_clamp(y: Array, clamped: Array, mask: Array, *, plan: Plan, limits: Limits) -> Array:
    """`clamp_grad`, priced only where the mask is true."""
    return plan.kernels.clamp_grad(y.astype(plan.dtype, copy=False), clamped, limits)


@conv_grad_clamp.backward("y")
def conv_grad_clamp_backward(
    grad: Array, out: Array, y: Array, clamped: Array, mask: Array, **settings: Any
) -> Array:
    return conv_grad_clamp(grad, clamped, mask, **settings)


@conv_grad_clamp.shape
def conv_grad_clamp_shape(y: Spec, clamped: Spec, mask: Spec, **settings: Any) -> Spec:
    return y


@conv_grad_clamp.cost
def conv_grad_clamp_cost(
    out: Spec, y: Spec, clamped: Spec, mask: Spec, *, plan: Plan, limits: Limits
) -> Price:
    return plan.price(mask, False, comparisons(limits))
