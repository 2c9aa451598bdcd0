"""The classification losses as users call them: the checks, class weights and smoothing."""

import numpy as np

from minigrad.engine import Array, ArrayLike, Shape, Tensor, as_tensor, same_shape
from minigrad.ops.arguments import check_choice, check_floats, check_shape, require
from minigrad.ops.matmul import as_rows
from minigrad.ops.nn.cross_entropy_rules import cross_entropy_op, nll_loss_op
from minigrad.ops.pointwise import times_log
from minigrad.ops.shape import as_dtype, moveaxis
from minigrad.ops.softmax import log_softmax
from minigrad.ops.where import where

# The ops of `(scores, labels, *, ignore_index, ...)`.
LABEL_LOSSES = (cross_entropy_op, nll_loss_op)


def cross_entropy(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: None = None,
    ignore_index: int = -100,
    reduce: None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy of logits, shaped (C,) or (N, C, ...), against labels or probabilities.

    A class with a probability of zero adds nothing, even if its logit is -inf.

    >>> cross_entropy([[0.0, 0.0, -np.inf]], [1])
    Tensor(0.69314718)
    >>> cross_entropy([[0.0, 0.0, -np.inf]], [[0.25, 0.75, 0.0]])
    Tensor(0.69314718)
    """
    name, target, smoothing = "cross_entropy", as_tensor(target), float(label_smoothing)
    require(name, 0 <= smoothing <= 1, "label_smoothing", "in [0, 1]", label_smoothing)
    read_reduction(name, size_average, reduce, reduction)
    x, weight, shape = _read_input(name, input, weight)
    if target.dtype.kind == "f" and target.ndim == x.ndim:
        check_shape(name, "ints as labels, or probabilities", target.shape, x.shape)
        require(name, ignore_index < 0, "ignore_index", "left out with probabilities", ignore_index)
        losses = _against_probabilities(_rows(x), _rows(target), weight, smoothing)
        return _reduce(losses, losses.shape[0], reduction, shape)

    labels, x = _read_labels(name, target, x, shape, ignore_index), _rows(x)
    if weight is None and not smoothing:
        losses = cross_entropy_op(x, labels, ignore_index=ignore_index, reduction=reduction)
        return _like_labels(losses, shape)
    x = where((labels != ignore_index)[:, None], x, 0)  # An ignored row may hold anything.
    try:
        losses, row_weight = _weighted(log_softmax(x), labels, weight, smoothing, ignore_index)
    except ValueError as error:  # a bad label, which the op of `nll_loss` finds
        raise ValueError(str(error).replace("nll_loss", name, 1)) from None
    return _reduce(losses, row_weight, reduction, shape)


def nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: None = None,
    ignore_index: int = -100,
    reduce: None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability that `input`, shaped (C,) or (N, C, ...), gives to each label.

    >>> nll_loss([[-1.0, -2.0], [-3.0, -4.0]], [1, 0])
    Tensor(2.5)
    """
    read_reduction("nll_loss", size_average, reduce, reduction)
    x, weight, shape = _read_input("nll_loss", input, weight)
    labels = _read_labels("nll_loss", as_tensor(target), x, shape, ignore_index)
    if weight is None:
        losses = nll_loss_op(_rows(x), labels, ignore_index=ignore_index, reduction=reduction)
        return _like_labels(losses, shape)
    return _reduce(*_weighted(_rows(x), labels, weight, 0.0, ignore_index), reduction, shape)


def _like_labels(losses: Tensor, shape: Shape) -> Tensor:
    """One loss per row, in the shape that the labels had. A mean or a sum stays as it is."""
    return losses.reshape(shape) if losses.ndim and len(shape) != 1 else losses


def _weighted(
    log_p: Tensor, labels: Tensor, weight: Tensor | None, smoothing: float, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """The loss of each row, and its weight in a mean. `nll_loss_op` checks the labels."""
    losses = nll_loss_op(log_p, labels, ignore_index=ignore_index, reduction="none")
    counts = labels != ignore_index
    if weight is None:
        row_weight = counts.astype(log_p.dtype)
    else:
        row_weight = where(counts, weight[where(counts, labels, 0)], 0)
    losses = times_log(row_weight * (1 - smoothing) if smoothing else row_weight, losses)
    if smoothing:
        uniform = (log_p if weight is None else times_log(weight, log_p)).mean(axis=1)
        losses = losses - where(counts, smoothing * uniform, 0)
    return losses, row_weight


def _against_probabilities(
    x: Tensor, target: Tensor, weight: Tensor | None, smoothing: float
) -> Tensor:
    target = as_dtype(target, x.dtype)
    if smoothing:
        target = (1 - smoothing) * target + smoothing / x.shape[1]
    return -times_log(target if weight is None else target * weight, log_softmax(x)).sum(axis=1)


def _reduce(losses: Tensor, divisor: ArrayLike, reduction: str, shape: Shape) -> Tensor:
    """A mean is over `divisor`: a count, or the weights of the rows."""
    if reduction != "mean":
        return losses.sum() if reduction == "sum" else losses.reshape(shape)
    wide = np.promote_types(losses.dtype, np.float32)
    divisor = divisor.sum(dtype=wide) if isinstance(divisor, Tensor) else divisor
    with np.errstate(invalid="ignore"):  # The mean of no rows is NaN.
        mean = losses.sum(dtype=wide) / divisor
    return as_dtype(mean, losses.dtype)


def _rows(x: Tensor) -> Array:
    """(C,) or (N, C, ...) -> (rows, C)"""
    return as_rows(moveaxis(x, 1, -1) if x.ndim > 2 else x)


def read_reduction(
    name: str, size_average: object, reduce: object, reduction: str, *extra: str
) -> str:
    """`size_average` and `reduce`, deprecated in PyTorch, only hold their places."""
    if size_average is not None or reduce is not None:
        raise NotImplementedError(f"{name}: in place of size_average and reduce, pass reduction=.")
    check_choice(name, "reduction", reduction, ("mean", "sum", "none", *extra))
    return reduction


def _read_input(
    name: str, input: ArrayLike, weight: ArrayLike | None
) -> tuple[Tensor, Tensor | None, Shape]:
    """The input and the weight as Tensors of one float dtype, and the shape that labels have."""
    x = as_tensor(input)
    shape, dtype = x.shape, x.dtype
    require(name, x.ndim > 0, "the shape of the input", "(C,) or (N, C, ...)", shape)
    check_floats(name, x, "The scores come first, and the labels second.")
    if weight is not None:
        weight = as_dtype(as_tensor(weight), dtype)
        check_shape(name, "one weight per class, in a vector", weight.shape, shape[:2][-1:])
    return x, weight, (shape[0], *shape[2:]) if len(shape) > 1 else ()


def _read_labels(name: str, target: Tensor, x: Tensor, shape: Shape, ignore_index: int) -> Tensor:
    """The labels, checked and in one row."""
    if not isinstance(ignore_index, (int, np.integer)):
        raise TypeError(f"{name}: ignore_index must be an int, got {ignore_index!r}.")
    if not same_shape(target.shape, shape):
        raise ValueError(
            f"{name}: an input of shape {x.shape}, with its classes on axis {min(x.ndim - 1, 1)}, "
            f"needs labels of shape {shape}, got {target.dtype} {target.shape}."
            + (" One-hot targets must be floats." if target.shape == x.shape else "")
        )
    if target.dtype.kind not in "iu":
        raise TypeError(f"{name}: labels must be ints, got {target.dtype}. Use .astype(int).")
    return target if len(shape) == 1 else target.ravel()
