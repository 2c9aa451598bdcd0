"""The compiled forms of dense layers, batch norm, the losses and the optimisers."""

from typing import Any

import numpy as np

from minigrad.capture.lowering import windows  # noqa: F401  (it fills in the table)
from minigrad.capture.lowering.arrays import shifted
from minigrad.capture.lowering.graph import Checked, lowers
from minigrad.capture.lowering.ufuncs import Formula
from minigrad.compiler.expr import Expr, Unsupported, constant, weaken, where
from minigrad.compiler.products import contract
from minigrad.compiler.views import assemble, base_of, recomputed
from minigrad.kernels import numpy as formulas
from minigrad.kernels.lstm import Cell, quarters
from minigrad.ops.finite import first_gradient
from minigrad.ops.nn import batch_norm_rules as norm
from minigrad.ops.nn import cross_entropy_rules as losses
from minigrad.ops.nn import lstm, standardise
from minigrad.ops.nn.binary_cross_entropy import binary_cross_entropy
from minigrad.ops.nn.linear import _linear
from minigrad.ops.nn.recurrent_linear import recurrent_linear
from minigrad.ops.softmax import softmax_grad
from minigrad.optim import clip, update

WIDE = np.dtype(np.float64)


@lowers(_linear, recurrent_linear)
def linear(x: Expr, weight: Expr, bias: Expr | None) -> Formula:
    weight = recomputed(weight)  # For a weight's gradient, this is the layer's input.
    out = contract(x[..., None], weight.transpose(1, 0), (x.ndim - 1,))
    return out if bias is None else out + bias


@lowers(standardise.standardise)
def standardised(x: Formula, **settings: Any) -> Formula:
    base_of(x).is_kept = True
    return formulas.standardise(x, **settings)


lowers(standardise.standardise_grad)(formulas.standardise_grad)
lowers(softmax_grad)(formulas.softmax_grad)


def _centred(x: Expr, mean: Expr, axis: int) -> tuple[Formula, Formula]:
    """`x` less the nearest value of its dtype to `mean`, and what that leaves out of `mean`."""
    centre = mean.astype(x.dtype)
    return x - norm.along(centre, x, axis), mean.astype(WIDE) - centre


def _affine(x: Expr, mean: Expr, scale: Formula, shift: Formula, axis: int) -> Formula:
    """`(x - mean) * scale + shift`"""
    centred, rest = _centred(x, mean, axis)
    scale, shift = (norm.along(v.astype(x.dtype), x, axis) for v in (scale, shift - rest * scale))
    return centred * scale + shift


@lowers(norm.batch_norm_eval)
def batch_norm_eval(x: Expr, weight: Any, bias: Any, *moments: Expr, axis: int, eps: float) -> Any:
    if eps == 0:  # its forward looks for a variance of 0
        raise Unsupported
    scale = norm.scale_of(moments[1].astype(WIDE), weight, eps)
    return _affine(x, moments[0], scale, 0 if bias is None else bias, axis)


@lowers(norm._batch_norm)
def batch_norm(x: Expr, weight: Any, bias: Any, axis: int, eps: float) -> Any:
    # One pass in float64, about a value from the batch, so that the squares do not cancel.
    base_of(x).is_kept = True
    others, count = norm.other_axes(x, axis), x.size // x.shape[axis]
    first = x[tuple(slice(None) if i == axis else 0 for i in range(x.ndim))].astype(WIDE)
    distance = x.astype(WIDE) - norm.along(first, x, axis)
    offset, square = (each.sum(others) / count for each in (distance, distance * distance))
    moments = first + offset, np.maximum(square - offset * offset, 0)
    return batch_norm_eval(x, weight, bias, *moments, axis=axis, eps=eps), *moments


@lowers(norm.normalise_sums)
def normalise_sums(grad: Expr, x: Expr, mean: Expr, axis: int) -> Any:
    centred, rest = _centred(x, mean, axis)
    total, product = (y.sum(norm.other_axes(x, axis), WIDE) for y in (grad, grad * centred))
    return total, product - rest * total


@lowers(norm.normalise_grad)
def normalise_grad(y: Expr, x: Expr, mean: Expr, scale: Expr, *terms: Expr, axis: int) -> Formula:
    slope, shift = terms
    return _affine(x, mean, slope, shift, axis) + y * norm.along(scale.astype(x.dtype), x, axis)


def _cell(gates: Expr, c: Expr) -> Cell:
    return Cell([gates[part] for part in quarters(c.shape[-1])], c, formulas.sigmoid, np.tanh)


lowers(lstm.lstm_cell)(lambda gates, c: _cell(gates, c).outputs())


@lowers(lstm.lstm_cell_grad)
def lstm_cell_grad(grad_h: Expr, grad_new_c: Expr, gates: Expr, c: Expr, chained: bool) -> Any:
    pieces, grad_c = _cell(gates, c).grads(grad_h, grad_new_c)
    is_used = (grad_h != 0) | (grad_new_c != 0)
    *pieces, grad_c = (where(is_used, grad, 0) for grad in (*pieces, grad_c))
    return assemble(0, list(zip(quarters(c.shape[-1]), pieces)), gates.shape, c.dtype), grad_c


class _Labels:
    """Labels for rows of so many classes."""

    def __init__(self, labels: Expr, classes: int, ignore_index: int, reduction: str) -> None:
        if labels.dtype == np.uint64:
            raise Unsupported
        labels, self.reduction = labels.astype(np.int64), reduction
        self.counts = labels != ignore_index
        self.is_bad = self.counts & ((labels < 0) | (labels >= classes))
        narrow = where(self.counts, labels, -1).astype(np.int32)
        self.one_hot = narrow[:, None] == constant(np.arange(classes, dtype=np.int32))
        self.divisor = self.counts.sum(None, WIDE) if reduction == "mean" else constant(1.0)

    def loss(self, log_probabilities: Formula, offset: Formula = 0) -> Checked:
        rows = where(self.counts, offset - where(self.one_hot, log_probabilities, 0).sum((1,)), 0)
        out = rows if self.reduction == "none" else rows.sum(None, WIDE) / self.divisor
        return Checked(out, self.is_bad)


@lowers(losses._nll_loss)
def nll_loss(x: Expr, labels: Expr, **settings: Any) -> Checked:
    return _Labels(labels, x.shape[1], **settings).loss(x)


@lowers(losses.nll_loss_grad)
def nll_loss_grad(y: Expr, labels: Expr, classes: int, **settings: Any) -> Expr:
    each = _Labels(labels, classes, **settings)
    return where(each.one_hot, -(y / each.divisor).astype(y.dtype)[..., None], 0)


@lowers(losses._cross_entropy)
def cross_entropy(x: Expr, labels: Expr, **settings: Any) -> Checked:
    totals = np.exp(shifted(x, (1,))).sum((1,))
    return _Labels(labels, x.shape[1], **settings).loss(shifted(x, (1,)), np.log(totals))


@lowers(losses.cross_entropy_slope)
def cross_entropy_slope(x: Expr, labels: Expr, **settings: Any) -> Expr:
    each, weights = _Labels(labels, x.shape[1], **settings), np.exp(shifted(x, (1,)))
    slope = weights / weights.sum((1,), keepdims=True) - each.one_hot
    return where(each.counts[:, None], slope * (1 / each.divisor).astype(x.dtype), 0)


@lowers(losses.in_range)
def labels_in_range(labels: Expr, classes: int, ignore_index: int) -> Checked:
    return Checked(labels, _Labels(labels, classes, ignore_index, "none").is_bad)


@lowers(binary_cross_entropy)
def binary_loss(x: Formula, target: Formula) -> Checked:
    yes, no = np.maximum(np.log(x), -100), np.maximum(np.log1p(-x), -100)
    is_bad = (x < 0) | (x > 1) | (target < 0) | (target > 1)
    return Checked(0 - target * yes - (1 - target) * no, is_bad)


@lowers(first_gradient)
def ones_if_finite(loss: Formula) -> Checked:
    return Checked(constant(np.ones((), loss.dtype)), ~np.isfinite(loss))


@lowers(update.update)
def optimiser_step(numbers: Expr, weight: Expr, grad: Expr, *state: Expr, rule: update.Rule) -> Any:
    if any(x.shape != weight.shape for name, x in zip(rule.state, state) if name != "step"):
        raise Unsupported  # its forward will say what is wrong
    held = (weaken(x) if name == "step" else x for name, x in zip(rule.state, state))
    return rule([weaken(numbers[k]) for k in range(numbers.size)], weight, grad, *held)


@lowers(clip.joint_norm)
def joint_norm(*grads: Expr, order: float, must_be_finite: bool) -> Any:
    if order != 2 or any(grad.dtype != np.float32 for grad in grads):
        raise Unsupported
    total = np.sqrt(sum(np.square(grad.astype(WIDE)).sum() for grad in grads))
    return Checked(total, ~np.isfinite(total)) if must_be_finite else total
