"""softmax and its relatives. Each subtracts the maximum first, so that `exp` cannot overflow."""

import math

import numpy as np

from minigrad.compiler.formula import floats
from minigrad.engine import NUMBERS, Array, ArrayLike, Size, Spec, Tensor, accurate_sum, as_tensor
from minigrad.ops.activation import in_single_precision
from minigrad.ops.reduce import kept_shape, reduce, reduction, whole_lines
from minigrad.ops.registry import by_transpose, op, per_input_cell
from minigrad.ops.shape import Axes, AxisArgument, read_axes
from minigrad.ops.where import where

__all__ = ["log_softmax", "logsumexp", "softmax"]


def _peak(x: Array, axes: Axes) -> Array:
    return x.max(axes, keepdims=True) if x.size else x.sum(axes, keepdims=True) - np.inf


@op(flops=5, keeps=("out",), along="axes", passes=4)
def softmax_op(x: Array, *, axes: Axes) -> Array:
    x = floats(x)
    weights = np.exp(x - _peak(x, axes))
    with np.errstate(divide="ignore"):  # an empty line has a total of 0
        scale = 1 / accurate_sum(weights, axes, keepdims=True)
    return (weights * scale).astype(x.dtype, copy=False)


@op(keeps=("y", "p"), along="axes", passes=4)
def softmax_grad(y: Array, p: Array, *, axes: Axes) -> Array:
    """`p * (y - sum(y * p))`: the gradient `y`, carried back through a softmax that gave `p`."""
    total = accurate_sum(weighted := y * p, axes, keepdims=True)
    return (p * (y - total)).astype(weighted.dtype, copy=False)


softmax_op.backward("x")(lambda grad, out, x, axes: softmax_grad(grad, out, axes=axes))
softmax_grad.backward("y")(by_transpose(softmax_grad))
softmax_grad.shape(lambda y, p, axes: p.shape)


@softmax_grad.backward("p")
def softmax_grad_backward(grad: Array, out: Array, y: Array, p: Array, *, axes: Axes) -> Array:
    of_y, of_grad = (accurate_sum(each * p, axes, keepdims=True) for each in (y, grad))
    return grad * (y - of_y) - y * of_grad


@softmax_grad.cost
def softmax_grad_cost(out: Spec, y: Spec, p: Spec, *, axes: Axes) -> Size:
    return 4 * p.size - math.prod(kept_shape(p.shape, axes)) if p.size != 0 else 0


@op(flops=5, keeps=("out",), along="axes", passes=4)
def log_softmax_op(x: Array, *, axes: Axes) -> Array:
    x = floats(x)
    shifted = x - _peak(x, axes)
    if x.size:
        shifted = shifted - np.log(accurate_sum(np.exp(shifted), axes, keepdims=True))
    return shifted.astype(x.dtype, copy=False)


@log_softmax_op.backward("x")
def log_softmax_backward(grad: Array, out: Array, x: Array, *, axes: Axes) -> Array:
    return grad - np.exp(out) * accurate_sum(grad, axes, keepdims=True)


@softmax_op.shape
@log_softmax_op.shape
def softmax_shape(x: Spec, *, axes: Axes) -> Spec:
    return Spec(x.shape, np.result_type(x.dtype, 0.0))


softmax_op.mask_rule = log_softmax_op.mask_rule = softmax_grad.mask_rule = whole_lines


@op(elementwise=True, counted=False)
def mask_scores(scores: Array, bias: Array, nan_marks: Array, masked: Array) -> Array:
    """`masked` where `bias`, which is part of `scores`, is -inf; elsewhere `scores + nan_marks`."""
    return np.where(bias == -np.inf, masked, scores + nan_marks)


@mask_scores.override("numpy")
def mask_scores_if_needed(scores: Array, bias: Array, nan_marks: Array, masked: Array) -> Array:
    if not nan_marks.any() and (masked == -np.inf).all():
        shape = np.broadcast(scores, bias, nan_marks, masked).shape
        if shape == scores.shape and not np.isnan(scores.max(initial=0)):
            return scores  # The bias has masked them already.
    return mask_scores.forward(scores, bias, nan_marks, masked)


def softmax(x: ArrayLike, axis: AxisArgument = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along `axis`.

    >>> mg.softmax([800.0, 800.0, -np.inf])
    Tensor([0.5, 0.5, 0. ])
    """
    x = as_tensor(x)
    return softmax_op(x, axes=read_axes("softmax", axis, x.ndim))


def log_softmax(x: ArrayLike, axis: AxisArgument = -1) -> Tensor:
    """`log(softmax(x))`, finite even where the softmax rounds to 0."""
    x = as_tensor(x)
    return log_softmax_op(x, axes=read_axes("log_softmax", axis, x.ndim))


@reduction
@op(along="axes")
def logsumexp_op(x: Array, *, axes: Axes, keepdims: bool) -> Array:
    x = floats(x)
    peak = _peak(x, axes)
    peak = np.where(np.isinf(peak), 0, peak)  # inf - inf would be NaN
    with np.errstate(divide="ignore", over="ignore"):  # an infinite answer is then the right one
        out = np.log(accurate_sum(np.exp(x - peak), axes, keepdims))
    return (out + peak.reshape(out.shape)).astype(x.dtype, copy=False)


@logsumexp_op.backward("x")
def logsumexp_backward(grad: Array, out: Array, x: Array, *, axes: Axes, keepdims: bool) -> Array:
    shape = kept_shape(x.shape, axes)
    out = out.reshape(shape)
    # Where the result is infinite, the entries that equal it tie, and the others have no say.
    ties = np.where(x == out, np.zeros_like(out), -np.inf)
    return grad.reshape(shape) * softmax_op(np.where(np.isinf(out), ties, x), axes=axes)


logsumexp_op.cost(per_input_cell(4))


def logsumexp(
    x: ArrayLike, axis: AxisArgument = None, b: ArrayLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """`log(sum(b * exp(x)))` over the given axes, or over all, without overflow.

    >>> mg.logsumexp([800.0, 800.0], b=[0.25, 0.75])
    Tensor(800.)
    """
    if b is None:
        return reduce(logsumexp_op, x, axis, keepdims)
    dtype = np.result_type(*(v if type(v) in NUMBERS else as_tensor(v) for v in (x, b)), 0.0)

    def weighted(values: Array) -> Array:
        weights: Array = as_tensor(b).astype(values.dtype)
        rough = logsumexp(where(weights != 0, values, -np.inf).detach(), axis, keepdims=True)
        shift = where(np.isinf(rough), 0, rough)  # any constant is exact, and this one is in range
        # An entry with no weight may lie far above the others, and 0 * inf would be NaN.
        limit = math.log(np.finfo(values.dtype).max) - 1
        shifted = where((weights != 0) | (values - shift < limit), values - shift, limit)
        total = (weights * np.exp(shifted)).sum(axis, keepdims=keepdims)
        return np.log(total) + shift.reshape(total.shape)

    return in_single_precision(weighted, as_tensor(x).astype(dtype))
