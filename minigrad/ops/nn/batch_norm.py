"""Batch normalisation, with the batch's own moments or with running ones."""

import math
import numbers
from typing import Any

import numpy as np

from minigrad.autograd.spec import at_least, same
from minigrad.engine import Array, ArrayLike, Tensor, array_of, as_tensor, assign, upkeep
from minigrad.ops.arguments import check_floats, require
from minigrad.ops.nn.batch_norm_rules import batch_norm_eval, batch_norm_op
from minigrad.ops.registry import op
from minigrad.ops.shape import as_dtype, read_axis


def batch_norm(
    input: ArrayLike,
    running_mean: ArrayLike | None,
    running_var: ArrayLike | None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
    *,
    axis: int = 1,
) -> Tensor:
    """Bring each channel to mean 0 and variance 1, then scale it by `weight` and add `bias`.

    Training uses the batch's moments, and moves the running ones, if any, `momentum` of the way
    towards them. Otherwise the running ones are used. For channels-last images pass `axis=-1`.

    >>> batch_norm([[1.0], [5.0]], None, None, training=True, eps=0)
    Tensor([[-1.],
            [ 1.]])
    """
    x = as_tensor(input)
    require("batch_norm", x.ndim >= 2, "the shape of the input", "(N, C, ...)", x.shape)
    check_floats("batch_norm", x)
    require("batch_norm", eps >= 0, "eps", "at least 0", eps)
    if training and running_mean is not None and not isinstance(momentum, (numbers.Real, Tensor)):
        raise TypeError(f"batch_norm: momentum must be a number, got {momentum!r}.")
    if x.dtype == np.float16:  # Its squares overflow at 256.
        arguments = running_mean, running_var, weight, bias, training, momentum, eps
        return batch_norm(x.astype(np.float32), *arguments, axis=axis).astype(x.dtype)

    axis = read_axis("batch_norm", axis, x.ndim)
    weight = per_channel("batch_norm", "weight", weight, x, axis)
    bias = per_channel("batch_norm", "bias", bias, x, axis)
    x = as_dtype(x, np.result_type(*(t.dtype for t in (x, weight, bias) if t is not None)))
    running = read_running("batch_norm", running_mean, running_var, x, axis, training)
    count = math.prod(x.shape[:axis] + x.shape[axis + 1 :])
    if not training or count == 0:  # An empty batch has no moments, and any will do.
        moments = [np.zeros(x.shape[axis]), np.ones(x.shape[axis])] if training else running
        return batch_norm_eval(x, weight, bias, *moments, axis=axis, eps=float(eps))
    if not at_least(count, 2):
        raise ValueError(
            f"batch_norm: training needs more than one value per channel, got shape {x.shape}. "
            "Call model.eval() to predict, or give the DataLoader drop_last=True."
        )

    out, mean, variance = batch_norm_op(x, weight, bias, axis=axis, eps=float(eps))
    with upkeep():
        for old, new, factor in zip(running, (mean, variance), (1.0, count / (count - 1))):
            assign(old, array_of(moving_average(old, new, factor, momentum)))
    return out


@op(elementwise=True, counted=False)
def moving_average(old: Array, new: Array, factor: Array, momentum: Array) -> Array:
    """`old`, moved `momentum` of the way towards `new * factor`."""
    return (old + momentum * (new * factor - old)).astype(old.dtype)


def per_channel(
    caller: str, name: str, values: ArrayLike | None, x: Tensor, axis: int
) -> Tensor | None:
    if values is None:
        return None
    tensor = as_tensor(values)
    if tensor.ndim != 1 or not same(tensor.shape[0], x.shape[axis]):
        raise ValueError(
            f"{caller}: the input has {x.shape[axis]} channels (axis {axis} of shape {x.shape}), "
            f"but {name} has shape {tensor.shape}. Is num_features or the data format wrong?"
        )
    return tensor


def read_running(
    caller: str, mean: Array, variance: Array, x: Tensor, axis: int, training: bool
) -> list[Any]:
    """The running mean and variance as Tensors, or an empty list."""
    if training and mean is None and variance is None:
        return []
    running = []
    for name, values in ("running_mean", mean), ("running_var", variance):
        require(caller, values is not None, name, "given, unless training with neither", values)
        if isinstance(values, Tensor) and values.requires_grad:
            raise ValueError(f"{caller}: {name} cannot require a gradient. Use .detach().")
        if training and not (isinstance(values, Tensor) and values.dtype.kind == "f"):
            raise TypeError(f"{caller}: training updates {name}, so make it a Tensor of floats.")
        running.append(per_channel(caller, name, values, x, axis))
    return running
