"""The mean loss and the accuracy over a run of batches."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad import nn
from minigrad.autograd.tensor import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Tally:
    """Sums in which each example counts once, however the batches were cut."""

    def __init__(self, loss_fn: object) -> None:
        self.loss_fn = loss_fn
        self.loss_is_sum = getattr(loss_fn, "reduction", None) == "sum"
        self.total_loss = 0.0
        self.examples = self.correct = self.answers = 0

    def add(self, loss: float, output: object, target: Any) -> None:
        examples = len(target) if getattr(target, "ndim", 0) else 1
        self.examples += examples
        self.total_loss += loss if self.loss_is_sum else loss * examples
        if isinstance(output, Tensor) and isinstance(target, (Tensor, np.ndarray)):
            hits = self._hits(output.data, target.data if isinstance(target, Tensor) else target)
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
        if isinstance(self.loss_fn, nn.BCEWithLogitsLoss) or self.loss_fn is _BINARY:
            return (scores > 0) == (target > 0.5)
        if isinstance(self.loss_fn, (nn.CrossEntropyLoss, nn.NLLLoss)) or self.loss_fn in _CLASSES:
            axis = min(1, scores.ndim - 1)
            if target.shape == scores.shape:  # probabilities
                target = target.argmax(axis)
        elif len(axes := _class_axes(scores, target)) == 1:
            (axis,) = axes
        else:
            return None
        counted = target != getattr(self.loss_fn, "ignore_index", -100)
        return (scores.argmax(axis) == target)[counted]


_BINARY = nn.functional.binary_cross_entropy_with_logits
_CLASSES = (nn.functional.cross_entropy, nn.functional.nll_loss)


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
