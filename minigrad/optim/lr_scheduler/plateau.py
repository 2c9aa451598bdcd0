"""The schedule that watches a metric."""

import math
from collections.abc import Sequence
from typing import SupportsFloat

from minigrad.engine import Tensor
from minigrad.frontend import check_choice
from minigrad.optim.lr_scheduler.base import LRScheduler
from minigrad.optim.optimizer import Optimizer

__all__ = ["ReduceLROnPlateau"]


class ReduceLROnPlateau(LRScheduler):
    """Multiply the rates by `factor` after more than `patience` epochs without a better metric.

    To be better, it must beat the best by `threshold`: a share of it ("rel"), or an amount ("abs").

    >>> schedule = ReduceLROnPlateau(mg.optim.SGD([mg.ones(1)], lr=1.0), patience=1)
    >>> [schedule.step(loss) or schedule.get_last_lr() for loss in (2.0, 2.0, 2.0)]
    [[1.0], [1.0], [0.1]]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer, 0)
        self._require(mode in ("min", "max"), "mode", "'min' or 'max'", mode)
        self._require(0 <= factor < 1, "factor", "in [0, 1)", factor)
        check_choice(type(self).__name__, "threshold_mode", threshold_mode, ("rel", "abs"))
        self.mode, self.factor, self.threshold_mode = mode, float(factor), threshold_mode
        self.threshold, self.eps = float(threshold), self._read_number("eps", eps)
        self.patience = self._read_count("patience", patience, 0)
        self.cooldown = self._read_count("cooldown", cooldown, 0)
        self.min_lrs = [self._read_number("min_lr", lr) for lr in self._per_group("min_lr", min_lr)]
        self.default_min_lr = None if isinstance(min_lr, Sequence) else self.min_lrs[0]
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self._rates()

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        """Take this epoch's metric, such as the validation loss."""
        current = float(metrics.item() if isinstance(metrics, Tensor) else metrics)
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._is_better(current):
            self.best, self.num_bad_epochs = current, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            rates = self._reduced(rates)
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._set_rates(rates)

    def _is_better(self, current: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return current < bar if self.mode == "min" else current > bar

    def _reduced(self, rates: list[float]) -> list[float]:
        if len(self.min_lrs) != len(rates):  # a group has been added
            given = self.min_lrs if self.default_min_lr is None else self.default_min_lr
            self.min_lrs = self._per_group("min_lrs", given)
        lower = (max(lr * self.factor, least) for lr, least in zip(rates, self.min_lrs))
        return [new if old - new > self.eps else old for old, new in zip(rates, lower)]
