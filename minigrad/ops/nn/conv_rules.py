"""The ops behind convolution, in any number of dimensions.

`conv`, `conv_grad_input` and `conv_grad_weight` are one sum of products, `x * weight * y`, solved
for each factor in turn. So the gradients of each are the other two, at the same number of MACs.
"""

import math
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from minigrad.compiler.formula import refuse
from minigrad.engine import Array, Price, Rule, Shape, Size, Spec, map_outputs
from minigrad.kernels import Limits, Window, choose, column_sums
from minigrad.ops.batching import Call, merge_batch, split_batch, stacked
from minigrad.ops.clamp import clamp_grad, comparisons
from minigrad.ops.matmul import as_rows
from minigrad.ops.nn.layout import from_last, join_shape, split_shape, to_last
from minigrad.ops.registry import by_transpose, like_input, op, unchanged


class Plan(NamedTuple):
    """All that one convolution and its gradients have in common, checked once."""

    window: Window
    groups: Size
    channels_first: bool
    dtype: np.dtype[Any]
    batch: Size
    fan_in: Size  # input channels per group
    filters: Size  # output channels
    # Under `vmap`: its number of examples, and which one this batch is, or None if all.
    examples: tuple[Size, int | None] | None = None

    def kernels(self, image: Array) -> ModuleType:
        cells = self.batch * math.prod(self.window.out_shape + self.window.size)
        return choose(cells * self.fan_in * self.filters, image)

    def image(self, x: Array) -> Array:
        """An input or output as the kernels take it."""
        return to_last(x, self.channels_first).astype(self.dtype, copy=False)

    def taps_first(self, weight: Array) -> Array:
        """(O, C / groups, *taps) -> (*taps, C / groups, O)"""
        weight = weight.transpose(*range(2, weight.ndim), 1, 0) if self.channels_first else weight
        return weight.astype(self.dtype, copy=False)

    def spec(self, spatial: Shape, channels: Size) -> Spec:
        return Spec(join_shape(self.batch, spatial, channels, self.channels_first), self.dtype)

    def shares(self, counts: Array) -> tuple[int, ...]:
        """Each example's true cells, from each image's."""
        size, only = self.examples or (len(counts), None)
        if only is not None:
            return tuple(int(counts.sum()) if i == only else 0 for i in range(size))
        return tuple(counts.reshape(size, -1).sum(1).tolist()) if size else ()

    def price(self, mask: Spec | None, contracts: bool, extra: int = 0) -> Price:
        """The price of the products if it `contracts`, and of `extra` FLOPs on each output."""
        positions, active, doubt = self.batch * math.prod(self.window.out_shape), None, None
        if mask is not None and mask.known is not None:
            active = self.shares(np.count_nonzero(mask.known, tuple(range(1, mask.ndim))))
            positions = sum(active)
        elif mask is not None:
            doubt = "an output_mask is unknown, so its convolution is priced as dense"
        outputs = self.filters * positions
        macs = outputs * self.fan_in * math.prod(self.window.size) if contracts else 0
        return Price(2 * macs + extra * outputs, macs, doubt, active)


def as_bools(mask: Array) -> Array:
    if mask is None or mask.dtype == bool:
        return mask
    reason = "an output_mask holds bools, or only 0 and 1, but this one has others."
    refuse((mask != 0) & (mask != 1), lambda: ValueError(reason))
    return mask.astype(bool)


@op(saves=True, keeps=("x", "weight", "mask"), priced_by="mask")
def conv(
    x: Array, weight: Array, bias: Array, mask: Array, *, plan: Plan, limits: Limits | None
) -> tuple[Array, Array]:
    bias = None if bias is None else bias.astype(plan.dtype, copy=False)
    x, weight = plan.image(x), plan.taps_first(weight)
    out = plan.kernels(x).conv(x, weight, bias, plan.window, plan.groups, as_bools(mask), limits)
    out = from_last(out, plan.channels_first)
    return out, out if limits else None  # backward reads the output only under a clamp


@conv.backward("x", "weight", "bias")
def conv_backward(
    grad: Array, out: Array, *inputs: Array, plan: Plan, needed: set[str], **settings: Any
) -> tuple[Array, Array, Array]:
    x, weight, _, mask = inputs
    if settings["limits"] is None:
        grad = channels_last(grad, plan=plan)
    else:
        grad = conv_grad_clamp(grad, settings["saved"], mask, plan=plan, limits=settings["limits"])
    of_x = conv_grad_input(grad, weight, mask, plan=plan) if "x" in needed else None
    of_weight = conv_grad_weight(grad, x, mask, plan=plan) if "weight" in needed else None
    return of_x, of_weight, conv_grad_bias(grad, mask, plan=plan) if "bias" in needed else None


@conv.shape
def conv_shape(x: Spec, *inputs: Spec, plan: Plan, limits: Limits | None) -> tuple[Spec, Any]:
    out = plan.spec(plan.window.out_shape, plan.filters)
    return out, out if limits else None


@conv.cost
def conv_cost(out: Spec, *inputs: Spec, plan: Plan, limits: Limits | None) -> Price:
    *_, bias, mask = inputs
    return plan.price(mask, True, (bias is not None) + (comparisons(limits) if limits else 0))


@op(keeps=(), counted=False)
def channels_last(y: Array, *, plan: Plan) -> Array:
    """The same values, copied now if each of three kernels would otherwise make that copy."""
    y = plan.image(y)
    return from_last(plan.kernels(y).contiguous(y), plan.channels_first)


channels_last.backward("y")(unchanged)
channels_last.shape(like_input)


@op(keeps=("y", "weight", "mask"), priced_by="mask")
def conv_grad_input(y: Array, weight: Array, mask: Array, *, plan: Plan) -> Array:
    y, weight = plan.image(y), plan.taps_first(weight)
    out = plan.kernels(y).conv_grad_input(y, weight, plan.window, plan.groups, as_bools(mask))
    return from_last(out, plan.channels_first)


conv_grad_input.shape(lambda *_, plan: plan.spec(plan.window.in_shape, plan.fan_in * plan.groups))


@op(keeps=("y", "x", "mask"), priced_by="mask")
def conv_grad_weight(y: Array, x: Array, mask: Array, *, plan: Plan) -> Array:
    y, x = plan.image(y), plan.image(x)
    out = plan.kernels(y).conv_grad_weight(y, x, plan.window, plan.groups, as_bools(mask))
    return out.transpose(-1, -2, *range(out.ndim - 2)) if plan.channels_first else out


def _products(x: Array, weight: Array, mask: Array, plan: Plan) -> Array:
    """`conv` with no bias and no clamp."""
    return conv(x, weight, None, mask, plan=plan, limits=None)


def _by_second_input(transpose: Rule) -> Rule:
    """`by_transpose`, for the input that comes after `y`."""
    return lambda grad, out, y, _, mask, plan: transpose(y, grad, mask, plan=plan)


conv_grad_input.backward("y")(by_transpose(_products))
conv_grad_input.backward("weight")(_by_second_input(conv_grad_weight))
conv_grad_weight.backward("y")(lambda grad, out, y, x, mask, plan: _products(x, grad, mask, plan))
conv_grad_weight.backward("x")(_by_second_input(conv_grad_input))


@conv_grad_weight.shape
def conv_grad_weight_shape(*inputs: Spec, plan: Plan) -> Spec:
    channels, taps = (plan.filters, plan.fan_in), plan.window.size
    return Spec(channels + taps if plan.channels_first else taps + channels[::-1], plan.dtype)


conv_grad_input.cost(lambda out, y, weight, mask, *, plan: plan.price(mask, True))
conv_grad_weight.cost(lambda out, y, x, mask, *, plan: plan.price(mask, True))


@op(keeps=("mask",), priced_by="mask")
def conv_grad_bias(y: Array, mask: Array, *, plan: Plan) -> Array:
    y = plan.image(y)
    return column_sums(as_rows(y) if mask is None else y[as_bools(mask)])


@conv_grad_bias.override("compiler")
def conv_grad_bias_of_all_rows(y: Array, mask: Array, *, plan: Plan) -> Array:
    y = plan.image(y)
    y = y if mask is None else np.where(as_bools(mask)[..., None], y, 0)
    return y.sum(tuple(range(y.ndim - 1)))


@conv_grad_bias.backward("y")
def conv_grad_bias_backward(grad: Array, out: Array, y: Array, mask: Array, *, plan: Plan) -> Array:
    batch, spatial, _ = split_shape(y.shape, plan.channels_first)
    spread = np.broadcast_to(grad, (batch, *spatial, plan.filters))
    spread = spread if mask is None else np.where(mask[..., None], spread, 0)
    return from_last(spread, plan.channels_first)


conv_grad_bias.shape(lambda y, mask, *, plan: Spec((plan.filters,), plan.dtype))
conv_grad_bias.cost(lambda out, y, mask, *, plan: plan.price(mask, False, 1))


@op(keeps=("clamped", "mask"), priced_by="mask")
def conv_grad_clamp(y: Array, clamped: Array, mask: Array, *, plan: Plan, limits: Limits) -> Array:
    """`clamp_grad`, priced only where the mask is true."""
    return clamp_grad.compute(y.astype(plan.dtype, copy=False), clamped, limits=limits)


conv_grad_clamp.backward("y")(by_transpose(conv_grad_clamp))
conv_grad_clamp.shape(like_input)


@conv_grad_clamp.cost
def conv_grad_clamp_cost(out: Spec, *inputs: Spec, plan: Plan, limits: Limits) -> Price:
    return plan.price(inputs[-1], False, comparisons(limits))


def conv_batch(call: Call) -> Any:
    """Each input is an image, unless the op names it `weight` or `bias`."""
    gives = {conv_grad_weight: "weight", conv_grad_bias: "bias"}.get(call.op.original, "image")
    plan, size, takes = call.settings["plan"], call.size, call.op.signature.inputs
    first, last = plan.channels_first, len(plan.window.size) + 1
    axes = {"weight": 0 if first else last, "bias": 0}  # of channels; a mask counts as an image

    if gives == "image" and not any(m for m, role in zip(call.mapped, takes) if role in axes):
        roles = enumerate(takes)
        inputs = [call.inputs[i] if x in axes else merge_batch(call.whole(i)) for i, x in roles]
        out = call.run(*inputs, plan=plan._replace(batch=size * plan.batch, examples=(size, None)))
        return map_outputs(lambda y: split_batch(y, size, plan.batch), out)

    if call.inputs[-1] is not None or size == 0:  # groups of channels cannot differ in their masks
        examples = enumerate(call.examples())
        results = [call.run(*xs, plan=plan._replace(examples=(size, i))) for i, xs in examples]
        return stacked(call.op, results)

    image = 1 if first else last
    inputs = [merge_batch(x, axes.get(role, image)) for x, role in zip(call.wholes(), takes)]
    wider = plan._replace(groups=size * plan.groups, filters=size * plan.filters)
    out, axis = call.run(*inputs, plan=wider), axes.get(gives, image)
    return map_outputs(lambda y: split_batch(y, size, y.shape[axis] // size, axis), out)


for _op in conv, channels_last, conv_grad_input, conv_grad_weight, conv_grad_bias, conv_grad_clamp:
    _op.batch(conv_batch)
