"""The mean loss and the accuracy over a run of batches."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad import nn
from minigrad.autograd.tensor import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BINARY = nn.functional.binary_cross_entropy_with_logits
_CLASS_LOSSES = (nn.CrossEntropyLoss, nn.NLLLoss)
_CLASS_FUNCTIONS = (nn.functional.cross_entropy, nn.functional.nll_loss)


class Tally:
    """Sums in which each example counts once, however the batches were cut."""

    def __init__(self, loss_fn: object) -> None:
        self.is_binary = isinstance(loss_fn, nn.BCEWithLogitsLoss) or loss_fn is _BINARY
        self.has_classes = isinstance(loss_fn, _CLASS_LOSSES) or loss_fn in _CLASS_FUNCTIONS
        self.ignore_index = getattr(loss_fn, "ignore_index", -100)
        self.loss_is_sum = getattr(loss_fn, "reduction", None) == "sum"
        self.total_loss = 0.0
        self.examples = self.correct = self.answers = 0

    def add(self, loss: float, output: object, target: Any) -> None:
        target = target.data if isinstance(target, Tensor) else target
        examples = len(target) if getattr(target, "ndim", 0) else 1
        self.examples += examples
        self.total_loss += loss if self.loss_is_sum else loss * examples
        if isinstance(output, Tensor) and isinstance(target, np.ndarray):
            hits = self._hits(output.data, target)
            if hits is not None:
                self.correct += int(np.count_nonzero(hits))
                self.answers += hits.size

    @property
    def loss(self) -> float:
        return self.total_loss / self.examples

    @property
    def accuracy(self) -> float | None:
        return self.correct / self.answers if self.answers else None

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
        return (scores.argmax(axis) == target)[target != self.ignore_index]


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
