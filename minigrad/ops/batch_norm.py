"""Batch normalisation, with the batch's own moments or with running ones."""

import math
import numbers
from typing import Any, NamedTuple, cast

import numpy as np

from minigrad.autograd.modes import modes
from minigrad.autograd.op import Array, op
from minigrad.autograd.spec import Size, Spec, at_least, same
from minigrad.autograd.tensor import Tensor, as_tensor
from minigrad.kernels import Kernels, choose, reference
from minigrad.kernels import numpy as numpy_kernels
from minigrad.ops.shape import read_axis


class Plan(NamedTuple):
    """All that one normalisation and its gradients have in common."""

    axis: int
    eps: float
    kernels: Kernels

    def rows(self, x: Array) -> Array:
        """A matrix with a column per channel: a view, if `x` is channels-last in memory."""
        order = (*range(self.axis), *range(self.axis + 1, x.ndim), self.axis)
        last = x if self.axis == x.ndim - 1 else x.transpose(order)
        return last.reshape(math.prod(last.shape[:-1]), last.shape[-1])

    def shaped_like(self, x: Array, rows: Array) -> Array:
        axis, last = self.axis, x.ndim - 1
        moved = rows.reshape(*x.shape[:axis], *x.shape[axis + 1 :], x.shape[axis])
        return moved if axis == last else moved.transpose(*range(axis), last, *range(axis, last))

    def scale(self, variance: Array, weight: Array) -> Array:
        return (1 if weight is None else weight) / np.sqrt(variance + self.eps)

    def normalise(
        self, rows: Array, mean: Array, variance: Array, weight: Array, bias: Array
    ) -> Array:
        shift = np.zeros(len(mean)) if bias is None else bias
        return self.kernels.normalise(rows, mean, self.scale(variance, weight), shift)

    def flops(self, x: Spec, weight: Spec | None, bias: Spec | None) -> Size:
        """Those of `(x - mean) / sqrt(variance + eps) * weight + bias`."""
        return (2 + (weight is not None) + (bias is not None)) * x.size + 2 * x.shape[self.axis]


class Report:
    """Where forward leaves the batch's moments. It has no bearing on the op, so all are equal."""

    moments: Any = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report)


@op(saves=True, keeps=("x", "weight"))
def _batch_norm(
    x: Array, weight: Array, bias: Array, *, plan: Plan, report: Report
) -> tuple[Array, tuple[Array, Array]]:
    rows = plan.rows(x)
    mean, variance = report.moments = plan.kernels.moments(rows)
    return plan.shaped_like(x, plan.normalise(rows, mean, variance, weight, bias)), report.moments


class Sums(NamedTuple):
    """What the three gradients share. `grad` and `x` are matrices; the rest is per channel."""

    kernels: Kernels
    grad: Array
    x: Array
    mean: Array
    variance: Array
    total: Array  # of grad
    product: Array  # of grad * (x - mean)


def batch_norm_prepare(
    grad: Array, out: Array, x: Array, *inputs: Array, plan: Plan, report: Report, saved: Array
) -> Sums:
    kernels, grad, x = plan.kernels, plan.rows(grad), plan.rows(x)
    if isinstance(x, Tensor):  # Saved moments would be constants to a higher derivative.
        kernels, saved = reference, reference.moments(cast(Array, x))
    mean, variance = saved
    return Sums(kernels, grad, x, mean, variance, *kernels.normalise_sums(grad, x, mean))


_batch_norm.prepare = batch_norm_prepare


@_batch_norm.backward("x")
def batch_norm_backward_x(
    sums: Sums, out: Array, x: Array, weight: Array, bias: Array, *, plan: Plan, **_: Any
) -> Array:
    scale = plan.scale(sums.variance, weight)
    share = scale / -sums.x.shape[0]  # Each value has this small a say in the two moments.
    slope, shift = share * sums.product / (sums.variance + plan.eps), share * sums.total
    rows = sums.kernels.normalise_grad(sums.grad, sums.x, sums.mean, scale, slope, shift)
    return plan.shaped_like(x, rows)


@_batch_norm.backward("weight")
def batch_norm_backward_weight(sums: Sums, *inputs: Array, plan: Plan, **_: Any) -> Array:
    return plan.scale(sums.variance, sums.product)


@_batch_norm.backward("bias")
def batch_norm_backward_bias(sums: Sums, *inputs: Array, **_: Any) -> Array:
    return sums.total


@_batch_norm.shape
def batch_norm_shape(x: Spec, *_: Spec, plan: Plan, **settings: Any) -> tuple[Spec, Any]:
    moment = Spec((x.shape[plan.axis],), np.float64)
    return x, (moment, moment)


@_batch_norm.cost
def batch_norm_cost(out: Spec, x: Spec, weight: Spec, bias: Spec, *, plan: Plan, **_: Any) -> Size:
    return 3 * x.size + plan.flops(x, weight, bias)  # The mean, the squares and their mean.


@op(keeps=("x", "mean", "variance", "weight"))
def batch_norm_eval(
    x: Array, weight: Array, bias: Array, mean: Array, variance: Array, *, plan: Plan
) -> Array:
    moments = mean.astype(np.float64), variance.astype(np.float64)
    return plan.shaped_like(x, plan.normalise(plan.rows(x), *moments, weight, bias))


@batch_norm_eval.backward("x")
def batch_norm_eval_backward_x(
    grad: Array, out: Array, x: Array, weight: Array, *rest: Array, plan: Plan
) -> Array:
    _, mean, variance = rest
    return batch_norm_eval(grad, weight, None, np.zeros_like(mean), variance, plan=plan)


@batch_norm_eval.backward("weight")
def batch_norm_eval_backward_weight(
    grad: Array, out: Array, x: Array, weight: Array, *rest: Array, plan: Plan
) -> Array:
    _, mean, variance = rest
    kernels = reference if isinstance(grad, Tensor) else plan.kernels
    return plan.scale(variance, kernels.normalise_sums(plan.rows(grad), plan.rows(x), mean)[1])


@batch_norm_eval.backward("bias")
def batch_norm_eval_backward_bias(grad: Array, out: Array, *inputs: Array, plan: Plan) -> Array:
    kernels = reference if isinstance(grad, Tensor) else plan.kernels
    return kernels.column_sums(plan.rows(grad))


@batch_norm_eval.shape
def batch_norm_eval_shape(x: Spec, *_: Spec, plan: Plan) -> Spec:
    return x


@batch_norm_eval.cost
def batch_norm_eval_cost(
    out: Spec, x: Spec, weight: Spec, bias: Spec, *_: Spec, plan: Plan
) -> Size:
    return plan.flops(x, weight, bias)


def batch_norm(
    x: Array,
    running_mean: Array,
    running_var: Array,
    weight: Array = None,
    bias: Array = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    axis: int = 1,
) -> Tensor:
    """Bring each channel to mean 0 and variance 1, then scale it by `weight` and add `bias`.

    Training uses the batch's moments, and moves the running ones, if any, `momentum` of the way
    towards them. Otherwise the running ones are used.

    >>> batch_norm([[1.0], [5.0]], None, None, training=True, eps=0)
    Tensor([[-1.],
            [ 1.]])
    """
    x = as_tensor(x)
    if x.ndim < 2:
        raise ValueError(f"batch_norm: expected an input of shape (N, C, ...), got {x.shape}.")
    if x.dtype.kind != "f":
        raise TypeError(f"batch_norm: expected floats, got {x.dtype}. Use .astype('float32').")
    if not eps >= 0:
        raise ValueError(f"batch_norm: eps must be at least 0, got {eps}.")
    if training and running_mean is not None and not isinstance(momentum, numbers.Real):
        raise TypeError(f"batch_norm: momentum must be a number, got {momentum!r}.")
    if x.dtype == np.float16:  # Its squares overflow at 256.
        arguments = running_mean, running_var, weight, bias, training, momentum, eps
        return batch_norm(x.astype(np.float32), *arguments, axis=axis).astype(x.dtype)

    axis = read_axis("batch_norm", axis, x.ndim)
    weight, bias = _per_channel("weight", weight, x, axis), _per_channel("bias", bias, x, axis)
    dtype = np.result_type(*(t.dtype for t in (x, weight, bias) if t is not None))
    x = x if x.dtype == dtype else x.astype(dtype)
    running = _read_running(running_mean, running_var, x, axis, training)
    plan = Plan(axis, float(eps), numpy_kernels if modes.shapes_only else choose(x.size, x.dtype))
    count = math.prod(x.shape[:axis] + x.shape[axis + 1 :])
    if not training:
        return batch_norm_eval(x, weight, bias, *running, plan=plan)
    if count == 0:  # There are no moments, and any will do.
        moments = np.zeros(x.shape[axis]), np.ones(x.shape[axis])
        return batch_norm_eval(x, weight, bias, *moments, plan=plan)
    if not at_least(count, 2):
        raise ValueError(
            f"batch_norm: training needs more than one value per channel, got shape {x.shape}. "
            "Call model.eval() to predict, or drop a last batch of one with drop_last=True."
        )

    report = Report()
    out = _batch_norm(x, weight, bias, plan=plan, report=report)
    if running and not modes.shapes_only:
        mean, variance = report.moments
        for old, new in zip(running, (mean, variance * (count / (count - 1)))):
            old._set(_data=(old.data + momentum * (new - old.data)).astype(old.dtype))
    return out


def _per_channel(name: str, values: Array, x: Tensor, axis: int) -> Tensor | None:
    if values is None:
        return None
    tensor = as_tensor(values)
    if tensor.ndim != 1 or not same(tensor.shape[0], x.shape[axis]):
        raise ValueError(
            f"batch_norm: the input has {x.shape[axis]} channels (axis {axis} of shape {x.shape}), "
            f"but {name} has shape {tensor.shape}. Is num_features or the data format wrong?"
        )
    return tensor


def _read_running(mean: Array, variance: Array, x: Tensor, axis: int, training: bool) -> list[Any]:
    """The running mean and variance as Tensors, or an empty list."""
    if mean is None or variance is None:
        if training and mean is variance:
            return []
        raise ValueError(
            "batch_norm: expected both running_mean and running_var, or, with training=True, "
            "neither."
        )
    running = []
    for name, values in ("running_mean", mean), ("running_var", variance):
        if isinstance(values, Tensor) and values.requires_grad:
            raise ValueError(f"batch_norm: {name} cannot require a gradient. Use .detach().")
        if training and not (isinstance(values, Tensor) and values.dtype.kind == "f"):
            raise TypeError(f"batch_norm: training updates {name}, so make it a Tensor of floats.")
        running.append(_per_channel(name, values, x, axis))
    return running
