"""The ops behind batch normalisation. `x` has its channels on `axis`; the rest is per channel."""

import math
from typing import Any

import numpy as np

from minigrad.compiler.formula import kept, refuse
from minigrad.engine import Array, Size, Spec, accurate_sum, map_outputs, override
from minigrad.kernels import Formula, map_columns, sum_columns
from minigrad.ops.batching import Call, merge_batch, split_batch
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


def _per_cell(formula: Formula, images: list[Array], vectors: list[Array], axis: int) -> Array:
    """An elementwise `formula(*images, *vectors)`. A vector has a value for each channel."""
    x = images[0]
    if type(x) is np.ndarray:
        rows = map_columns(formula, [_rows(y, axis) for y in images], vectors)
        return _shaped_like(x, rows, axis)
    return formula(*images, *(along(vector, x, axis) for vector in vectors))


def _channel_sums(terms: Formula, images: list[Array], vectors: list[Array], axis: int) -> Any:
    """The same for a formula that gives several terms, each summed by channel in float64."""
    x = images[0]
    if type(x) is np.ndarray:
        return sum_columns(terms, [_rows(y, axis) for y in images], vectors)
    cells = terms(*images, *(along(vector, x, axis) for vector in vectors))
    return [term.sum(other_axes(x, axis), np.float64) for term in cells]


def _split_mean(mean: Array, like: Array) -> tuple[Array, Array]:
    """The nearest value in the dtype of `like`, and the rest. A large mean then costs no digits."""
    centre = mean.astype(like.dtype)
    return centre, mean.astype(np.float64) - centre


def _affine_terms(x: Array, mean: Array, scale: Array, shift: Array) -> list[Array]:
    """The vectors with which `_affine` gives `(x - mean) * scale + shift`."""
    centre, rest = _split_mean(mean, x)
    return [centre, scale.astype(x.dtype), (shift - rest * scale).astype(x.dtype)]


def _affine(x: Array, centre: Array, scale: Array, shift: Array) -> Array:
    return (x - centre) * scale + shift


def _distances(x: Array, origin: Array) -> tuple[Array, Array]:
    distance = x.astype(origin.dtype) - origin
    return distance, distance * distance


def _products(grad: Array, x: Array, centre: Array) -> tuple[Array, Array]:
    return grad, grad * (x - centre)


def _affine_plus(x: Array, y: Array, factor: Array, *terms: Array) -> Array:
    return _affine(x, *terms) + y * factor


def _first_values(x: Array, axis: int) -> Array:
    return kept(x)[tuple(slice(None) if i == axis else 0 for i in range(x.ndim))]


def scale_of(variance: Array, weight: Array, eps: float) -> Array:
    return (1 if weight is None else weight) / np.sqrt(variance + eps)


@op(keeps=("x", "mean", "variance", "weight"))
def batch_norm_eval(
    x: Array, weight: Array, bias: Array, mean: Array, variance: Array, *, axis: int, eps: float
) -> Array:
    if eps == 0:
        reason = "has a variance of 0, by which eps=0 would divide it. Use an eps above 0."
        refuse(variance == 0, lambda: ValueError(f"channel {np.argmax(variance == 0)} {reason}"))
    scale = scale_of(variance.astype(np.float64), weight, eps)
    return _per_cell(_affine, [x], _affine_terms(x, mean, scale, 0 if bias is None else bias), axis)


@batch_norm_eval.backward("x")
def eval_backward_x(grad: Array, out: Array, x: Array, *inputs: Array, **settings: Any) -> Array:
    weight, _, mean, variance = inputs
    return batch_norm_eval(grad, weight, None, np.zeros_like(mean), variance, **settings)


@batch_norm_eval.backward("weight")
def eval_backward_weight(grad: Array, out: Array, *inputs: Array, axis: int, eps: float) -> Array:
    x, _, _, mean, variance = inputs
    return scale_of(variance, normalise_sums(grad, x, mean, axis=axis)[1], eps)


@batch_norm_eval.backward("bias")
def eval_backward_bias(grad: Array, out: Array, *inputs: Array, axis: int, eps: float) -> Array:
    return grad.sum(other_axes(grad, axis), np.float64)


batch_norm_eval.shape(like_input)


@batch_norm_eval.cost
def eval_cost(out: Any, x: Spec, weight: Spec, bias: Spec, *_: Spec, axis: int, eps: float) -> Size:
    """That of `(x - mean) / sqrt(variance + eps) * weight + bias`."""
    return (2 + (weight is not None) + (bias is not None)) * x.size + 2 * x.shape[axis]


def _by_batch(x: Array, weight: Array, bias: Array, first: Array, axis: int, eps: float) -> Array:
    """One pass in the dtype of `first`, values from the batch about which squares do not cancel."""
    count = math.prod(x.shape[i] for i in other_axes(x, axis))
    with np.errstate(invalid="ignore"):  # an infinite value gives NaN
        offset, square = (total / count for total in _channel_sums(_distances, [x], [first], axis))
        moments = first + offset, np.maximum(square - offset * offset, 0)
    return batch_norm_eval.forward(x, weight, bias, *moments, axis=axis, eps=eps), *moments


@op(outputs=3, keeps=("out[1]", "out[2]", "x", "weight"))
def batch_norm_op(x: Array, weight: Array, bias: Array, *, axis: int, eps: float) -> Array:
    """The result, and the batch's mean and variance."""
    return _by_batch(x, weight, bias, _first_values(x, axis).astype(np.float64), axis, eps)


@batch_norm_op.override("cuda")
def batch_norm_on_card(x: Array, weight: Array, bias: Array, *, axis: int, eps: float) -> Array:
    """With no float64 for each element: the card's sums of float32 products drop no digits."""
    return _by_batch(x, weight, bias, _first_values(x, axis), axis, eps)


@batch_norm_op.backward("x", "weight", "bias")
def batch_norm_backward(
    grads: Array, out: Array, *inputs: Array, needed: set[str], axis: int, eps: float
) -> tuple[Array, Array, Array]:
    (grad, grad_mean, grad_variance), (_, mean, variance) = grads, out
    (x, weight, _), grad_x = inputs, None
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


@batch_norm_op.cost
def batch_norm_cost(out: Any, x: Spec, *inputs: Spec, **settings: Any) -> Size:
    return 3 * x.size + eval_cost(out, x, *inputs, **settings)  # the mean, squares, and their mean


@op(outputs=2)
def normalise_sums(grad: Array, x: Array, mean: Array, *, axis: int) -> Array:
    """Per channel, the sums of `grad` and of `grad * (x - mean)`."""
    centre, rest = _split_mean(mean, x)
    total, product = _channel_sums(_products, [grad, x], [centre], axis)
    return total, product - rest * total


@normalise_sums.backward("grad", "x", "mean")
def sums_backward(grads: Array, out: Array, y: Array, x: Array, mean: Array, *, axis: int) -> Array:
    of_total, of_product = (along(grad, x, axis) for grad in grads)
    return of_total + of_product * (x - along(mean, x, axis)), of_product * y, -grads[1] * out[0]


@normalise_sums.shape
def sums_shape(x: Spec, *_: Spec, axis: int) -> tuple[Spec, Spec]:
    return (Spec((x.shape[axis],), np.float64),) * 2


batch_norm_op.shape(lambda x, *_, axis, eps: (x, *sums_shape(x, axis=axis)))
batch_norm_sums = renamed(normalise_sums, "batch_norm_sums")  # its price includes the moments'
normalise_sums.cost(lambda out, x, *_, axis: 4 * x.size - 2 * x.shape[axis])
batch_norm_sums.cost(lambda out, x, *_, axis: 8 * x.size - 2 * x.shape[axis])


@op(flops=5, keeps=("y", "x", "mean", "scale", "slope"))
def normalise_grad(
    y: Array, x: Array, mean: Array, scale: Array, slope: Array, shift: Array, *, axis: int
) -> Array:
    """`y * scale + (x - mean) * slope + shift`"""
    vectors = [scale.astype(x.dtype), *_affine_terms(x, mean, slope, shift)]
    return _per_cell(_affine_plus, [x, y], vectors, axis)


@normalise_grad.backward("y", "x", "mean", "scale", "slope", "shift")
def normalise_grad_backward(grad: Array, out: Array, *inputs: Array, axis: int) -> Array:
    y, x, mean, scale, slope, _ = inputs
    total, product = normalise_sums(grad, x, mean, axis=axis)
    of_y, of_x = grad * along(scale, x, axis), grad * along(slope, x, axis)
    return of_y, of_x, -slope * total, accurate_sum(grad * y, other_axes(x, axis)), product, total


normalise_grad.shape(like_input)


@batch_norm_eval.batch
@batch_norm_op.batch
@normalise_sums.batch
@normalise_grad.batch
def channels_batch(call: Call) -> Any:
    axis = call.settings["axis"]
    inputs = [x if x is None else merge_batch(x, axis if x.ndim > 2 else 0) for x in call.wholes()]
    out, count = call.run(*inputs), call.shape(0)[axis]
    return map_outputs(lambda y: split_batch(y, call.size, count, axis if y.ndim > 1 else 0), out)
