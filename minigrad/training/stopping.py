"""Early stopping."""

import math
from dataclasses import dataclass
from typing import Any

from minigrad.nn import Module
from minigrad.training.history import History


@dataclass
class EarlyStopping:
    """Whether a run has been stopped, and its best epoch so far if it has a `patience`."""

    stopped: bool = False
    waited: int = 0  # epochs since the best
    best_loss: float = math.inf
    best_weights: dict[str, Any] | None = None

    def observe(self, loss: float, model: Module, patience: int) -> None:
        """Take an epoch's validation loss."""
        self.waited += 1
        if loss < self.best_loss:
            self.waited, self.best_loss, self.best_weights = 0, loss, model.state_dict()
        self.stopped = self.waited >= patience

    def resumed(
        self, history: History, model: Module, patience: int | None, epochs: int
    ) -> "EarlyStopping":
        """The saved state, for a run that goes on and may have gained or lost its `patience`."""
        if self.stopped or len(history) >= epochs or (patience and self.best_weights is not None):
            return self
        fresh = EarlyStopping()
        if patience and history.val_loss and not math.isnan(history.val_loss[-1]):
            fresh.observe(history.val_loss[-1], model, patience)
        return fresh
