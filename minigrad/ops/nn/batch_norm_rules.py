"""The ops behind batch normalisation. `x` has its channels on `axis`; the rest is per channel."""

import math
from typing import Any

import numpy as np

from minigrad.autograd.context import override
from minigrad.autograd.op import Array
from minigrad.autograd.spec import Size, Spec
from minigrad.autograd.summation import accurate_sum
from minigrad.kernels import choose
from minigrad.ops.matmul import as_rows
from minigrad.ops.registry import like_input, op, renamed


def other_axes(x: Array, axis: int) -> tuple[int, ...]:
    return (*range(axis), *range(axis + 1, x.ndim))


def along(values: Array, x: Array, axis: int) -> Array:
    """One value per channel, shaped to broadcast against `x`."""
    return values.reshape(values.shape + (1,) * (x.ndim - 1 - axis))


def _rows(x: Array, axis: int) -> Array:
    """A matrix with a column per channel: a view, if `x` is channels-last in memory."""
    return as_rows(x.transpose(*other_axes(x, axis), axis))


def _shaped_like(x: Array, rows: Array, axis: int) -> Array:
    last = rows.reshape(*x.shape[:axis], *x.shape[axis + 1 :], x.shape[axis])
    return last.transpose(*range(axis), x.ndim - 1, *range(axis, x.ndim - 1))


def scale_of(variance: Array, weight: Array, eps: float) -> Array:
    return (1 if weight is None else weight) / np.sqrt(variance + eps)


@op(keeps=("x", "mean", "variance", "weight"))
def batch_norm_eval(
    x: Array, weight: Array, bias: Array, mean: Array, variance: Array, *, axis: int, eps: float
) -> Array:
    if eps == 0 and not variance.all():
        raise ValueError(
            f"channel {np.argmax(variance == 0)} has a variance of 0, and with eps=0 it would be "
            "divided by that. Use an eps above 0."
        )
    scale = scale_of(variance.astype(np.float64), weight, eps)
    shift = np.zeros(len(mean)) if bias is None else bias
    rows = choose(x.size, x.dtype).normalise(_rows(x, axis), mean.astype(np.float64), scale, shift)
    return _shaped_like(x, rows, axis)


@batch_norm_eval.backward("x")
def eval_backward_x(grad: Array, out: Array, x: Array, *inputs: Array, **settings: Any) -> Array:
    weight, _, mean, variance = inputs
    return batch_norm_eval(grad, weight, None, np.zeros_like(mean), variance, **settings)


@batch_norm_eval.backward("weight")
def eval_backward_weight(
    grad: Array, out: Array, x: Array, *inputs: Array, axis: int, eps: float
) -> Array:
    *_, mean, variance = inputs
    return scale_of(variance, normalise_sums(grad, x, mean, axis=axis)[1], eps)


@batch_norm_eval.backward("bias")
def eval_backward_bias(grad: Array, out: Array, *inputs: Array, axis: int, eps: float) -> Array:
    return grad.sum(other_axes(grad, axis), np.float64)


batch_norm_eval.shape(like_input)


@batch_norm_eval.cost
def eval_cost(out: Any, x: Spec, weight: Spec, bias: Spec, *_: Spec, axis: int, eps: float) -> Size:
    """That of `(x - mean) / sqrt(variance + eps) * weight + bias`."""
    return (2 + (weight is not None) + (bias is not None)) * x.size + 2 * x.shape[axis]


@op(outputs=3, keeps=("out[1]", "out[2]", "x", "weight"))
def _batch_norm(x: Array, weight: Array, bias: Array, *, axis: int, eps: float) -> Array:
    """The result, and the batch's mean and variance."""
    moments = choose(x.size, x.dtype).moments(_rows(x, axis))
    return batch_norm_eval.forward(x, weight, bias, *moments, axis=axis, eps=eps), *moments


@_batch_norm.backward("x", "weight", "bias")
def batch_norm_backward(
    grads: Array,
    out: Array,
    x: Array,
    weight: Array,
    bias: Array,
    *,
    needed: set[str],
    **settings: Any,
) -> tuple[Array, Array, Array]:
    (grad, grad_mean, grad_variance), (_, mean, variance) = grads, out
    axis, eps, grad_x = settings["axis"], settings["eps"], None
    total, product = batch_norm_sums(grad, x, mean, axis=axis)
    if "x" in needed:
        count = math.prod(x.shape[i] for i in other_axes(x, axis))
        scale = scale_of(variance, weight, eps)
        say = scale / -count  # each value has this small a say in the two moments
        slope, shift = say * product / (variance + eps), say * total
        with override(phase="uncounted"):  # these are zero but in a higher derivative
            slope, shift = slope + grad_variance * 2 / count, shift + grad_mean / count
        grad_x = normalise_grad(grad, x, mean, scale, slope, shift, axis=axis)
    return grad_x, scale_of(variance, product, eps) if "weight" in needed else None, total


@_batch_norm.shape
def batch_norm_shape(x: Spec, *_: Spec, axis: int, eps: float) -> tuple[Spec, Spec, Spec]:
    return x, *sums_shape(x, axis=axis)


@_batch_norm.cost
def batch_norm_cost(out: Any, x: Spec, *inputs: Spec, **settings: Any) -> Size:
    return 3 * x.size + eval_cost(out, x, *inputs, **settings)  # the mean, squares, and their mean


@op(outputs=2)
def normalise_sums(grad: Array, x: Array, mean: Array, *, axis: int) -> Array:
    """Per channel, the sums of `grad` and of `grad * (x - mean)`."""
    kernels = choose(x.size, x.dtype)
    return kernels.normalise_sums(_rows(grad, axis), _rows(x, axis), mean.astype(np.float64))


@normalise_sums.backward("grad", "x", "mean")
def sums_backward(grads: Array, out: Array, y: Array, x: Array, mean: Array, *, axis: int) -> Array:
    of_total, of_product = (along(grad, x, axis) for grad in grads)
    return of_total + of_product * (x - along(mean, x, axis)), of_product * y, -grads[1] * out[0]


@normalise_sums.shape
def sums_shape(x: Spec, *_: Spec, axis: int) -> tuple[Spec, Spec]:
    return (Spec((x.shape[axis],), np.float64),) * 2


batch_norm_sums = renamed(normalise_sums, "batch_norm_sums")  # its price includes the moments'
normalise_sums.cost(lambda out, x, *_, axis: 4 * x.size - 2 * x.shape[axis])
batch_norm_sums.cost(lambda out, x, *_, axis: 8 * x.size - 2 * x.shape[axis])


@op(flops=5, keeps=("y", "x", "mean", "scale", "slope"))
def normalise_grad(
    y: Array, x: Array, mean: Array, scale: Array, slope: Array, shift: Array, *, axis: int
) -> Array:
    """`y * scale + (x - mean) * slope + shift`"""
    kernels, terms = choose(x.size, x.dtype), (mean, scale, slope, shift)
    return _shaped_like(x, kernels.normalise_grad(_rows(y, axis), _rows(x, axis), *terms), axis)


@normalise_grad.backward("y", "x", "mean", "scale", "slope", "shift")
def normalise_grad_backward(
    grad: Array, out: Array, y: Array, x: Array, *terms: Array, axis: int
) -> tuple[Array, ...]:
    mean, scale, slope, _ = terms
    total, product = normalise_sums(grad, x, mean, axis=axis)
    of_y, of_x = grad * along(scale, x, axis), grad * along(slope, x, axis)
    return of_y, of_x, -slope * total, accurate_sum(grad * y, other_axes(x, axis)), product, total


normalise_grad.shape(like_input)
