"""The ops behind the classification losses. `x` is (rows, classes), and `labels` is (rows,)."""

from typing import Any

import numpy as np

from minigrad.compiler.formula import refuse
from minigrad.engine import Array, Size, Spec, accurate_sum, upkeep
from minigrad.ops.arithmetic import divide
from minigrad.ops.batching import Call, merge_batch, split_batch
from minigrad.ops.reduce import sum_op
from minigrad.ops.registry import like_input, op, per_input_cell, with_same_rules
from minigrad.ops.softmax import softmax, softmax_grad


class Labels:
    """Checked labels for rows of so many classes. A row that is ignored gets the label 0."""

    def __init__(self, labels: Array, classes: Size, ignore_index: int, reduction: str) -> None:
        labels = labels.astype(np.int64)
        self.classes, self.reduction, self.counts = classes, reduction, labels != ignore_index
        self.columns = np.where(self.counts, labels, 0)

        def error() -> ValueError:
            return ValueError(
                f"the label {labels[is_bad][0]} is out of range for {classes} classes: expected "
                f"0 to {classes - 1}, or ignore_index ({ignore_index})."
            )

        refuse(is_bad := ((labels < 0) | (labels >= classes)) & self.counts, error)

    def pick(self, x: Array) -> Array:
        return x[np.arange(len(x)), self.columns]

    def one_hot(self) -> Array:
        return self.columns.astype(np.int32)[:, None] == np.arange(self.classes, dtype=np.int32)

    def divided(self, y: Array) -> Array:
        """By the number of rows that count, for a mean."""
        with np.errstate(invalid="ignore", divide="ignore"):  # the mean of none is NaN
            return y / self.counts.sum(dtype=np.float64) if self.reduction == "mean" else y

    def reduce(self, losses: Array) -> Array:
        losses = np.where(self.counts, losses, 0)
        return losses if self.reduction == "none" else self.divided(losses.sum(dtype=np.float64))


def _loss_shape(x: Spec, labels: Spec, *, ignore_index: int, reduction: str) -> Spec:
    return Spec(labels.shape if reduction == "none" else (), x.dtype)


@op(keeps=("labels",), selects=True)
def nll_loss_op(x: Array, labels: Array, *, ignore_index: int, reduction: str) -> Array:
    checked = Labels(labels, x.shape[1], ignore_index, reduction)
    return checked.reduce(-checked.pick(x)).astype(x.dtype)


nll_loss_op.shape(_loss_shape)


@nll_loss_op.backward("x")
def nll_loss_backward(grad: Array, out: Array, x: Array, labels: Array, **settings: Any) -> Array:
    return nll_loss_grad(grad, labels, classes=x.shape[1], **settings)


@nll_loss_op.cost
def nll_loss_cost(out: Spec, x: Spec, labels: Spec, *, ignore_index: int, reduction: str) -> Size:
    return labels.size + int(reduction == "mean")


@op(keeps=("labels",))
def nll_loss_grad(
    y: Array, labels: Array, *, classes: Size, ignore_index: int, reduction: str
) -> Array:
    checked = Labels(labels, classes, ignore_index, reduction)
    per_row = np.where(checked.counts, -checked.divided(y).astype(y.dtype), 0)
    return np.where(checked.one_hot(), per_row[:, None], 0)


@nll_loss_grad.backward("y")
def nll_loss_grad_backward(grad: Array, *inputs: Array, classes: Size, **settings: Any) -> Array:
    *_, labels = inputs
    return nll_loss_op(grad, labels, **settings)


nll_loss_grad.shape(lambda y, labels, *, classes, **_: Spec((*labels.shape, classes), y.dtype))
nll_loss_grad.cost(lambda out, y, labels, **settings: labels.size)


def _exponentials(x: Array) -> tuple[Array, Array, Array]:
    """Each row's peak; the exponentials of the row less that, in at least float32; their sums."""
    x = x.astype(np.promote_types(x.dtype, np.float32), copy=False)
    peak = x.max(1, keepdims=True, initial=-np.inf)
    with np.errstate(invalid="ignore"):  # an ignored row may hold anything
        weights = np.exp(x - peak)
    return peak[:, 0], weights, accurate_sum(weights, (1,))


def _in_columns(x: Array, labels: Array, ignore_index: int) -> tuple[Array, Array] | None:
    """`x` less its peaks, as (classes, rows), and the labels' flat places; if every label counts.

    NumPy is slow along a short axis, and a small model's step would notice each further call.
    """
    if ignore_index >= 0 or not x.size or x.itemsize < 4:
        return None
    order: Any = "C" if x.shape[1] < min(len(x), 64) else "F"
    try:
        places = np.ravel_multi_index((labels, np.arange(len(x))), x.shape[::-1], "raise", order)
    except (ValueError, TypeError):
        return None
    shifted = x.T.copy(order)
    shifted -= np.maximum.reduce(shifted)
    return shifted, places


@op(keeps=("x", "labels"))
def cross_entropy_op(x: Array, labels: Array, *, ignore_index: int, reduction: str) -> Array:
    """`nll_loss(log_softmax(x))`"""
    checked = Labels(labels, x.shape[1], ignore_index, reduction)
    peak, _, total = _exponentials(x)
    with np.errstate(invalid="ignore"):
        return checked.reduce(np.log(total) - (checked.pick(x) - peak)).astype(x.dtype)


@cross_entropy_op.override("numpy")
def cross_entropy_in_columns(x: Array, labels: Array, *, ignore_index: int, reduction: str) -> Any:
    if (found := _in_columns(x, labels, ignore_index)) is None:
        return cross_entropy_op.forward(x, labels, ignore_index=ignore_index, reduction=reduction)
    shifted, places = found
    picked = shifted.ravel("K")[places]
    losses = np.log(np.add.reduce(np.exp(shifted, shifted))) - picked
    if reduction == "none":
        return losses
    total = float(np.add.reduce(losses.astype(np.float64)))
    return np.array(total / len(x) if reduction == "mean" else total, x.dtype)


@cross_entropy_op.backward("x")
def cross_entropy_backward(grad: Array, out: Array, *inputs: Array, **settings: Any) -> Array:
    return (grad[:, None] if grad.ndim else grad) * cross_entropy_slope(*inputs, **settings)


cross_entropy_op.shape(_loss_shape)


@cross_entropy_op.cost
def cross_entropy_cost(out: Spec, x: Spec, labels: Spec, **settings: Any) -> Size:
    return 5 * x.size + nll_loss_cost(out, x, labels, **settings)


def _whole_rows(selected: Array, out: Array, x: Array, labels: Array, **settings: Any) -> Array:
    return np.broadcast_to(selected[..., None], x.shape)


cross_entropy_op.mask_rule = _whole_rows


@op()
def cross_entropy_slope(x: Array, labels: Array, *, ignore_index: int, reduction: str) -> Array:
    """The probabilities, less 1 at each label."""
    checked = Labels(labels, x.shape[1], ignore_index, reduction)
    _, weights, total = _exponentials(x)
    share = checked.divided(np.float64(1)).astype(total.dtype)
    with np.errstate(invalid="ignore"):
        slope = (weights / total[:, None] - checked.one_hot()) * share
    return np.where(checked.counts[:, None], slope, 0).astype(x.dtype, copy=False)


@cross_entropy_slope.override("numpy")
def slope_in_columns(x: Array, labels: Array, **settings: Any) -> Array:
    if (found := _in_columns(x, labels, settings["ignore_index"])) is None:
        return cross_entropy_slope.forward(x, labels, **settings)
    slope, places = found
    slope /= np.add.reduce(np.exp(slope, slope))
    slope.ravel("K")[places] -= 1
    if settings["reduction"] == "mean":
        slope /= len(x)
    return slope.T


@cross_entropy_slope.backward("x")
def cross_entropy_slope_backward(
    grad: Array, out: Array, x: Array, labels: Array, *, ignore_index: int, reduction: str
) -> Array:
    counts = (labels != ignore_index)[:, None]
    if reduction == "mean":
        grad = grad / np.maximum(counts.sum(), 1).astype(grad.dtype)
    probabilities = softmax(np.where(counts, x, 0))  # An ignored row may hold anything.
    return softmax_grad(np.where(counts, grad, 0), probabilities, axes=(1,))


cross_entropy_slope.shape(like_input)


@cross_entropy_slope.cost
def cross_entropy_slope_cost(out: Spec, x: Spec, labels: Spec, **settings: Any) -> Size:
    """Scaling the probabilities that forward found, and subtracting at the labels."""
    return x.size + labels.size


# They have no price, since a fused op's includes their work already.
_free_sum, _free_divide = with_same_rules(sum_op), with_same_rules(divide)
_free_sum.cost_rule = _free_divide.cost_rule = per_input_cell(0)


@nll_loss_op.batch
@nll_loss_grad.batch
@cross_entropy_op.batch
@cross_entropy_slope.batch
def loss_batch(call: Call) -> Any:
    """The rows of all examples are one batch, but each example reduces its own."""
    (x, labels), reduction = call.wholes(), call.settings["reduction"]
    rows, is_gradient = labels.shape[1], call.op is nll_loss_grad
    if is_gradient and reduction != "none":
        x = np.broadcast_to(x[:, None], labels.shape)
    out = call.run(merge_batch(x), merge_batch(labels), reduction="none")
    out = split_batch(out, call.size, rows)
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
