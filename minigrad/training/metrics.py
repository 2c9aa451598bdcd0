"""The mean loss and the accuracy over a run of batches."""

from __future__ import annotations

import math
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad import nn
from minigrad.autograd.tensor import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BINARY = (nn.BCEWithLogitsLoss, nn.functional.binary_cross_entropy_with_logits)
_CLASSES = (nn.CrossEntropyLoss, nn.NLLLoss, nn.functional.cross_entropy, nn.functional.nll_loss)


class Tally:
    """Sums that come out the same however the batches were cut."""

    def __init__(self, loss_fn: object) -> None:
        kind = options = loss_fn
        if isinstance(loss_fn, partial):
            kind, options = loss_fn.func, SimpleNamespace(**loss_fn.keywords)
        elif isinstance(loss_fn, nn.Module):
            kind = type(loss_fn)  # not its base: a subclass may lay out its input otherwise
        self.is_binary, self.has_classes = kind in _BINARY, kind in _CLASSES
        self.class_weight = getattr(options, "weight", None)
        self.ignore_index = getattr(options, "ignore_index", -100)
        self.loss_is_sum = getattr(options, "reduction", None) == "sum"
        self.total_loss = self.total_weight = 0.0
        self.batches = self.correct = self.answers = 0

    def add(self, loss: float, output: object, target: Any) -> None:
        if isinstance(target, Tensor):
            target = target.data
        elif isinstance(target, (list, tuple)) and all(map(np.isscalar, target)):
            target = np.array(target)
        weight = self._weight(target)
        self.batches += 1
        self.total_weight += weight
        self.total_loss += loss if self.loss_is_sum else loss * weight
        if isinstance(output, Tensor) and isinstance(target, np.ndarray):
            hits = self._hits(output.data, target)
            if hits is not None:
                self.correct += int(np.count_nonzero(hits))
                self.answers += hits.size

    @property
    def loss(self) -> float:
        return self.total_loss / self.total_weight if self.total_weight else math.nan

    @property
    def accuracy(self) -> float | None:
        return self.correct / self.answers if self.answers else None

    def _weight(self, target: Any) -> float:
        """What a batch counts for: its size, or what a mean over labels was divided by."""
        if not isinstance(target, np.ndarray) or target.ndim == 0:
            return 1
        if not self.has_classes or self.loss_is_sum or target.dtype.kind not in "iu":
            return len(target)
        labels = target[target != self.ignore_index]
        if self.class_weight is None:
            return len(labels)
        return float(np.asarray(self.class_weight)[labels].sum())

    def _hits(self, scores: NDArray[Any], target: NDArray[Any]) -> Any:
        """Which answers are right, or None if the task is not classification."""
        if self.is_binary:
            return (scores > 0) == (target > 0.5)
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


def _class_axes(scores: NDArray[Any], target: NDArray[Any]) -> list[int]:
    """Under a loss of the user's own: the axes of `scores` that integer targets could index."""
    if target.dtype.kind not in "iu":
        return []
    shape = scores.shape
    return [
        axis
        for axis in range(1, len(shape))
        if shape[axis] > 1 and shape[:axis] + shape[axis + 1 :] == target.shape
    ]
