"""The mean loss, the accuracy and the user's metrics over a run of batches."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minigrad import nn
from minigrad.data.datasets import is_array
from minigrad.engine import Tensor, to_host
from minigrad.frontend import branches, no_grad
from minigrad.training.steps import Loss

Metrics = Mapping[str, Callable[[Any, Any], Any]]  # each gives a batch's mean

_LOGITS = (nn.BCEWithLogitsLoss, nn.functional.binary_cross_entropy_with_logits)
_BINARY = (*_LOGITS, nn.BCELoss, nn.functional.binary_cross_entropy)
_CLASSES = (nn.CrossEntropyLoss, nn.NLLLoss, nn.functional.cross_entropy, nn.functional.nll_loss)


class Meter:
    """Sums that come out the same however the batches were cut."""

    def __init__(self, loss_fn: Loss, metrics: Metrics | None = None) -> None:
        kind: object = loss_fn
        options: object = loss_fn
        if isinstance(loss_fn, partial):
            kind, options = loss_fn.func, SimpleNamespace(**loss_fn.keywords)
        elif isinstance(loss_fn, nn.Module):
            kind = type(loss_fn)  # not its base: a subclass may lay out its input otherwise
        self.loss_fn, self.metric_fns = loss_fn, metrics or {}
        self.is_binary, self.has_classes = kind in _BINARY, kind in _CLASSES
        self.threshold = 0 if kind in _LOGITS else 0.5
        self.class_weight = getattr(options, "weight", None)
        self.ignore_index = getattr(options, "ignore_index", -100)
        self.loss_is_sum = getattr(options, "reduction", None) == "sum"
        self.total_loss = self.total_weight = 0.0
        self.examples = self.correct = self.answers = 0
        self.metric_totals: dict[str, float] = {}

    def weight(self, batch: Sequence[Any]) -> float:
        """What a batch counts for: its size, or what a mean over labels is divided by."""
        target = self._values(batch[-1]) if self.has_classes and not self.loss_is_sum else None
        if target is None or target.dtype.kind not in "iu":
            return _size(batch)
        labels = target[target != self.ignore_index]
        if self.class_weight is None:
            return len(labels)
        weights = np.asarray(self.class_weight)
        if weights.ndim != 1 or not ((labels >= 0) & (labels < len(weights))).all():
            return 1  # the loss is about to say what is wrong
        return float(weights[labels].sum())

    def add(self, batch: Sequence[Any], weight: float, loss: float, output: object) -> None:
        self.total_weight += weight
        self.total_loss += loss if self.loss_is_sum else loss * weight
        if isinstance(output, Tensor) and (target := self._values(batch[-1])) is not None:
            is_correct = self._correct(to_host(output.data), target)
            if is_correct is not None:
                self.correct += int(np.count_nonzero(is_correct))
                self.answers += is_correct.size
        if self.metric_fns:
            self.examples += (size := _size(batch))
            for name, fn in self.metric_fns.items():
                value = _measure(name, fn, output, batch[-1])
                self.metric_totals[name] = self.metric_totals.get(name, 0) + value * size

    @property
    def metrics(self) -> dict[str, float]:
        return {name: total / self.examples for name, total in self.metric_totals.items()}

    @property
    def loss(self) -> float:
        return self.total_loss / self.total_weight if self.total_weight else math.nan

    @property
    def accuracy(self) -> float | None:
        return self.correct / self.answers if self.answers else None

    def _values(self, target: Any) -> NDArray[Any] | None:
        """The target as one array, if that is what it stands for."""
        if isinstance(target, Tensor):
            return to_host(target.data)  # type: ignore[no-any-return]
        is_list = isinstance(target, (list, tuple)) and all(map(np.isscalar, target))
        if is_array(target) or is_list or self.has_classes or self.is_binary:
            return np.asarray(target.detach() if hasattr(target, "detach") else target)
        return None

    def _correct(self, scores: NDArray[Any], target: NDArray[Any]) -> Any:
        """Which answers are right, or None if the task is not classification."""
        if self.is_binary:
            return (scores > self.threshold) == (target > 0.5)
        if self.has_classes:
            axis = min(1, scores.ndim - 1)
            if target.shape == scores.shape:  # probabilities
                target = target.argmax(axis)
        elif len(axes := _class_axes(scores, target)) == 1:
            (axis,) = axes
        else:
            return None
        counted = (target >= 0) & (target != self.ignore_index)  # no class is negative
        return (scores.argmax(axis) == target)[counted]


def _measure(name: str, fn: Callable[[Any, Any], Any], output: object, target: object) -> float:
    with no_grad():
        result = fn(output, target)
        value = np.asarray(result)
    if value.size != 1 or value.dtype.kind not in "biuf":
        came = f"shape {value.shape}" if value.size != 1 else repr(result)
        raise ValueError(f"The metric {name!r} must return the batch's mean, got {came}.")
    return float(value.item())


def _size(batch: Sequence[Any]) -> int:
    """How many examples there are. A target may be any nest of arrays, or have no axis at all."""
    *inputs, target = batch
    sizes = [n for n in _lengths(target) if n]
    if len(sizes) != 1:  # a list may hold the targets of several heads, or of several examples
        of_inputs = [n for each in inputs for n in _lengths(each)]
        sizes = [n for n in of_inputs if n in sizes] or sizes or of_inputs or [1]
    return sizes[0]


def _lengths(tree: Any) -> list[int]:
    """Those that might count examples: of the arrays in `tree`, and then of the lists."""
    if is_array(tree):
        return list(np.shape(tree)[:1])
    inner = [n for branch in (branches(tree) or {}).values() for n in _lengths(branch)]
    return [*inner, len(tree)] if isinstance(tree, (tuple, list)) else inner


def _class_axes(scores: NDArray[Any], target: NDArray[Any]) -> list[int]:
    """Under a loss of the user's own: the axes of `scores` that integer targets could index."""
    if target.dtype.kind not in "iu":
        return []
    shape = scores.shape
    others = {axis: shape[:axis] + shape[axis + 1 :] for axis in range(1, len(shape))}
    return [axis for axis, rest in others.items() if shape[axis] > 1 and rest == target.shape]
