"""Batching rules for the fused ops of layers.

They already have a batch axis and a channel axis. The examples join the first if they share the
weights, and otherwise the second, as groups of channels that do not mix.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.autograd.context import upkeep
from minigrad.autograd.op import AnyOp
from minigrad.autograd.spec import Size
from minigrad.autograd.tensor import Tensor
from minigrad.frontend.tree import map_leaves
from minigrad.ops.arithmetic import divide
from minigrad.ops.nn import batch_norm_rules as norms
from minigrad.ops.nn import conv_rules as convs
from minigrad.ops.nn import cross_entropy_rules as losses
from minigrad.ops.nn import lstm
from minigrad.ops.nn import pool_rules as pools
from minigrad.ops.nn.linear import _linear
from minigrad.ops.nn.recurrent_linear import recurrent_linear
from minigrad.ops.reduce import _sum
from minigrad.ops.registry import with_same_rules
from minigrad.ops.shape import moveaxis
from minigrad.transforms.batching_call import Call, reshaped, stacked


def merge(x: Tensor | None, axis: int = 0) -> Any:
    """Join the batch to one axis of the examples: (B, ..., n, ...) -> (..., B * n, ...)."""
    if x is None:
        return None
    if axis == 1 and x.ndim > 3:  # the copy is made channels-last, which is how kernels read it
        return moveaxis(merge(moveaxis(x, 2, -1), x.ndim - 2), -1, 1)
    size, *sizes = x.shape
    sizes[axis] *= size
    return reshaped(moveaxis(x, 0, axis) if axis else x, *sizes)


def split(x: Tensor, size: Size, n: Size, axis: int = 0) -> Tensor:
    """Undo `merge`."""
    x = reshaped(x, *x.shape[:axis], size, n, *x.shape[axis + 1 :])
    return moveaxis(x, axis, 0) if axis else x


def as_larger_batch(call: Call, **changes: Any) -> Any:
    out = call.run(*map(merge, call.wholes()), **changes)
    return map_leaves(lambda y: split(y, call.size, call.shape(0)[0]), out)


def linear(call: Call) -> Any:
    if not any(call.mapped[1:]):
        return call.run(*call.inputs)
    (x, weight, bias), (*leading, features) = call.inputs, call.shape(0)
    if call.mapped[1]:
        x = reshaped(x, *x.shape[: call.mapped[0]], math.prod(leading), features)
        out = reshaped(x @ weight.mT, call.size, *leading, call.shape(1)[0])
    else:
        out = call.run(x, weight, None)
    return out if bias is None else out + call.aligned(2, len(leading) + 1)


def convolution(call: Call) -> Any:
    plan, size = call.settings["plan"], call.size
    names, first = call.op.signature.inputs, plan.channels_first
    last = len(plan.window.size) + 1
    axes = {"weight": 0 if first else last, "bias": 0}  # of channels; all the others are images
    gives = {convs.conv_grad_weight: "weight", convs.conv_grad_bias: "bias"}.get(call.op, "image")

    if gives == "image" and not any(m for m, name in zip(call.mapped, names) if name in axes):
        inputs = [
            call.inputs[i] if x in axes else merge(call.whole(i)) for i, x in enumerate(names)
        ]
        out = call.run(*inputs, plan=plan._replace(batch=size * plan.batch, examples=(size, None)))
        return map_leaves(lambda y: split(y, size, plan.batch), out)

    if call.inputs[-1] is not None or size == 0:  # groups of channels cannot differ in their masks
        examples = enumerate(call.examples())
        results = [call.run(*xs, plan=plan._replace(examples=(size, i))) for i, xs in examples]
        return map_leaves(lambda *examples: stacked(call.op, examples), *results)

    image = 1 if first else last
    inputs = [merge(x, axes.get(name, image)) for x, name in zip(call.wholes(), names)]
    wider = plan._replace(groups=size * plan.groups, filters=size * plan.filters)
    out, axis = call.run(*inputs, plan=wider), axes.get(gives, image)
    return map_leaves(lambda y: split(y, size, y.shape[axis] // size, axis), out)


def normalisation(call: Call) -> Any:
    axis = call.settings["axis"]
    if call.op is norms.batch_norm_eval and not any(call.mapped[1:]):
        return call.run(*call.inputs, axis=axis + 1)
    channels = call.shape(0)[axis]
    out = call.run(
        *(x if x is None else merge(x, axis if x.ndim > 2 else 0) for x in call.wholes())
    )
    return map_leaves(lambda y: split(y, call.size, channels, axis if y.ndim > 1 else 0), out)


def _free(op: AnyOp) -> AnyOp:
    """The op with no price, for work that a fused op's price includes already."""
    twin: AnyOp = with_same_rules(op)
    twin.cost(lambda *specs, **settings: 0)
    return twin


_free_sum, _free_divide = _free(_sum), _free(divide)


def loss(call: Call) -> Any:
    """The rows of all examples are one batch, but each example reduces its own."""
    (x, labels), reduction = call.wholes(), call.settings["reduction"]
    rows, is_gradient = labels.shape[1], call.op is losses.nll_loss_grad
    if is_gradient and reduction != "none":
        x = np.broadcast_to(x[:, None], labels.shape)
    out = split(call.run(merge(x), merge(labels), reduction="none"), call.size, rows)
    is_loss, dtype = out.ndim == 2, out.dtype
    if rows == 1 and not is_loss:  # as for per-example gradients: there is nothing to divide by
        return out
    if is_loss and reduction != "none":
        out = _free_sum(out, axes=(1,), keepdims=False, dtype=np.float64)
    if reduction == "mean":
        with upkeep():
            count = (labels != call.settings["ignore_index"]).sum(1)
            if not is_loss:
                count = np.maximum(count, 1).astype(np.promote_types(dtype, "f4"))[:, None, None]
        with np.errstate(invalid="ignore"):  # the mean of no rows is NaN
            out = out / count if is_loss else _free_divide(out, count)
    return out if out.dtype == dtype else out.astype(dtype)


LAYER_RULES: dict[Callable[[Call], Any], tuple[AnyOp, ...]] = {
    linear: (_linear, recurrent_linear),
    (lambda call: call.run(*call.wholes())): (lstm.lstm_cell, lstm.lstm_cell_grad),
    convolution: (
        *(convs.conv, convs.channels_last, convs.conv_grad_clamp),
        *(convs.conv_grad_input, convs.conv_grad_weight, convs.conv_grad_bias),
    ),
    as_larger_batch: (
        *(pools.max_pool, pools.max_pool_grad, pools.max_pool_pick),
        *(pools.avg_pool, pools.avg_pool_grad),
    ),
    normalisation: (
        *(norms._batch_norm, norms.batch_norm_eval, norms.normalise_sums, norms.normalise_grad),
    ),
    loss: (
        *(losses._cross_entropy, losses.cross_entropy_slope),
        *(losses._nll_loss, losses.nll_loss_grad),
    ),
}
