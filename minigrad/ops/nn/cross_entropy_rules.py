"""The ops behind the classification losses. `x` is (rows, classes), and `labels` is (rows,)."""

from typing import Any

import numpy as np

from minigrad.autograd.op import Array
from minigrad.autograd.spec import Size, Spec
from minigrad.ops.registry import like_input, op
from minigrad.ops.softmax import softmax, softmax_grad


@op(counted=False)
def in_range(labels: Array, *, classes: Size, ignore_index: int) -> Array:
    wrong = labels[((labels < 0) | (labels >= classes)) & (labels != ignore_index)]
    if wrong.size:
        raise ValueError(
            f"the label {wrong[0]} is out of range for {classes} classes: expected "
            f"0 to {classes - 1}, or ignore_index ({ignore_index})."
        )
    return labels


in_range.shape(like_input)
in_range.name = "cross_entropy"  # for its errors


def _labelled(labels: Array, ignore_index: int) -> tuple[Array, Array]:
    """The rows that count, and their labels."""
    (rows,) = (labels != ignore_index).nonzero()
    return rows, labels[rows].astype(np.intp, copy=False)


def _locate(labels: Array, classes: int, ignore_index: int, order: Any) -> tuple[Array, Array]:
    """The rows that count, and their labels' flat places in a (classes, rows) matrix."""
    if ignore_index < 0 and labels.size:  # Usually all count, and one call checks them too.
        rows = np.arange(len(labels))
        try:
            return rows, np.ravel_multi_index((labels, rows), (classes, len(rows)), "raise", order)
        except (ValueError, TypeError):
            pass
    in_range.forward(labels, classes=classes, ignore_index=ignore_index)
    rows, columns = _labelled(labels, ignore_index)
    place = np.arange(len(rows))
    return rows, columns * len(rows) + place if order == "C" else place * classes + columns


def _reduce(losses: Array, rows: Array, x: Array, reduction: str) -> Array:
    """From the `losses` of the rows that count to the result."""
    if reduction == "none":
        out = np.zeros(len(x), x.dtype)
        out[rows] = losses
        return out
    total = float(np.add.reduce(losses.astype(np.float64)))
    if reduction == "mean":
        total = total / len(rows) if len(rows) else np.nan
    return np.array(total, x.dtype)


def _loss_shape(x: Spec, labels: Spec, *, ignore_index: int, reduction: str) -> Spec:
    return Spec(labels.shape if reduction == "none" else (), x.dtype)


@op(keeps=("labels",), selects=True)
def _nll_loss(x: Array, labels: Array, *, ignore_index: int, reduction: str) -> Array:
    in_range.forward(labels, classes=x.shape[1], ignore_index=ignore_index)
    rows, columns = _labelled(labels, ignore_index)
    return _reduce(-x[rows, columns], rows, x, reduction)


_nll_loss.shape(_loss_shape)


@_nll_loss.backward("x")
def nll_loss_backward(grad: Array, out: Array, x: Array, labels: Array, **settings: Any) -> Array:
    return nll_loss_grad(grad, labels, classes=x.shape[1], **settings)


def _at_labels(selected: Array, out: Array, x: Array, labels: Array, **settings: Any) -> Array:
    del settings["index"]
    return nll_loss_grad(selected.astype(np.float32), labels, classes=x.shape[1], **settings)


_nll_loss.mask_rule = _at_labels


@_nll_loss.cost
def nll_loss_cost(out: Spec, x: Spec, labels: Spec, *, ignore_index: int, reduction: str) -> Size:
    return labels.size + int(reduction == "mean")


@op(keeps=("labels",))
def nll_loss_grad(
    y: Array, labels: Array, *, classes: Size, ignore_index: int, reduction: str
) -> Array:
    rows, columns = _labelled(labels, ignore_index)
    out = np.zeros((len(labels), classes), y.dtype)
    if reduction == "mean":
        y = y / np.float64(max(len(rows), 1))
    out[rows, columns] = -(y[rows] if reduction == "none" else y)
    return out


@nll_loss_grad.backward("y")
def nll_loss_grad_backward(
    grad: Array, out: Array, y: Array, labels: Array, *, classes: Size, **settings: Any
) -> Array:
    return _nll_loss(grad, labels, **settings)


@nll_loss_grad.shape
def nll_loss_grad_shape(y: Spec, labels: Spec, *, classes: Size, **settings: Any) -> Spec:
    return Spec((*labels.shape, classes), y.dtype)


@nll_loss_grad.cost
def nll_loss_grad_cost(out: Spec, y: Spec, labels: Spec, **settings: Any) -> Size:
    return labels.size


def _shifted(x: Array, labels: Array, ignore_index: int) -> tuple[Array, Array, Array]:
    """The rows that count; those less their maxima, as (classes, rows); the labels' places."""
    # NumPy is slow along a short axis, so few classes are laid out one after the other.
    order = "C" if x.shape[1] < min(len(x), 64) else "F"
    rows, at_label = _locate(labels, x.shape[1], ignore_index, order)
    counted = x if len(rows) == len(x) else x[rows]
    shifted = counted.T.astype(x.dtype if x.itemsize > 2 else np.float32, order)
    shifted -= np.maximum.reduce(shifted, initial=-np.inf)
    return rows, shifted, at_label


@op(keeps=("x", "labels"))
def _cross_entropy(x: Array, labels: Array, *, ignore_index: int, reduction: str) -> Array:
    """`nll_loss(log_softmax(x))`"""
    rows, shifted, at_label = _shifted(x, labels, ignore_index)
    picked = shifted.ravel("K")[at_label]
    return _reduce(np.log(np.add.reduce(np.exp(shifted, shifted))) - picked, rows, x, reduction)


@_cross_entropy.backward("x")
def cross_entropy_backward(grad: Array, out: Array, *inputs: Array, **settings: Any) -> Array:
    return (grad[:, None] if grad.ndim else grad) * cross_entropy_slope(*inputs, **settings)


_cross_entropy.shape(_loss_shape)


@_cross_entropy.cost
def cross_entropy_cost(out: Spec, x: Spec, labels: Spec, **settings: Any) -> Size:
    return 5 * x.size + nll_loss_cost(out, x, labels, **settings)


def _whole_rows(selected: Array, out: Array, x: Array, labels: Array, **settings: Any) -> Array:
    return np.broadcast_to(selected[..., None], x.shape)


_cross_entropy.mask_rule = _whole_rows


@op()
def cross_entropy_slope(x: Array, labels: Array, *, ignore_index: int, reduction: str) -> Array:
    """The probabilities, less 1 at each label."""
    rows, slope, at_label = _shifted(x, labels, ignore_index)
    slope /= np.add.reduce(np.exp(slope, slope))
    slope.ravel("K")[at_label] -= 1
    if reduction == "mean":
        slope /= len(rows)
    if len(rows) == len(x):
        return slope.T.astype(x.dtype, copy=False)
    padded = np.zeros(x.shape, x.dtype)
    padded[rows] = slope.T
    return padded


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
