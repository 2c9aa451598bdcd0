"""Schedules that change an optimiser's learning rates. Call `step` after the optimiser's own."""

import copy
import math
import numbers
from collections.abc import Mapping
from typing import Any

from minigrad.optim.optimizer import Optimizer

__all__ = ["CosineAnnealingLR", "LRScheduler", "StepLR"]


class LRScheduler:
    """The base of the schedules. A subclass gives the rates for `last_epoch` in `get_lr`.

    The built-in ones start from the current rates, so several can drive one optimiser.
    """

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        name = type(self).__name__
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{name}: expected an optimiser, got {type(optimizer).__name__}.")
        if last_epoch != -1 and not all("initial_lr" in g for g in optimizer.param_groups):
            raise ValueError(
                f"{name}: to resume at last_epoch={last_epoch}, each group needs its 'initial_lr'. "
                "Load the optimiser's state first."
            )
        self.optimizer, self.last_epoch = optimizer, last_epoch
        self.base_lrs: list[Any] = [
            g.setdefault("initial_lr", g["lr"]) for g in optimizer.param_groups
        ]
        self._step_count = 0
        self.step()

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} must define get_lr().")

    def step(self) -> None:
        """Move on by one epoch, and set the rate of each group."""
        self.last_epoch += 1
        self._step_count += 1
        self._last_lr = self.get_lr()
        for group, lr in zip(self.optimizer.param_groups, self._last_lr):
            group["lr"] = lr

    def get_last_lr(self) -> list[float]:
        """The rates that the last step set."""
        return list(self._last_lr)

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the schedule. The current rates are in the optimiser's."""
        return copy.deepcopy({k: v for k, v in vars(self).items() if k != "optimizer"})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take on a snapshot of this kind of schedule: all of it, or nothing."""
        names = self.state_dict().keys()
        if missing := sorted(names - state_dict.keys()):
            raise ValueError(
                f"{type(self).__name__}: the saved state lacks {missing}. Is it another schedule's?"
            )
        vars(self).update(copy.deepcopy({name: state_dict[name] for name in names}))


def _epochs(name: str, value: int) -> int:
    if not isinstance(value, numbers.Real) or not (value >= 1 and value % 1 == 0):
        raise ValueError(f"{name} must be a whole number of at least 1, got {value!r}.")
    return int(value)


class StepLR(LRScheduler):
    """Multiply the rates by `gamma` every `step_size` epochs.

    >>> schedule = StepLR(mg.optim.SGD([mg.ones(1)], lr=1.0), step_size=2, gamma=0.5)
    >>> schedule.step(); schedule.step(); schedule.get_last_lr()
    [0.5]
    """

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        if not gamma >= 0:
            raise ValueError(f"StepLR: gamma must be at least 0, got {gamma}.")
        self.step_size, self.gamma = _epochs("StepLR: step_size", step_size), float(gamma)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        is_due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return [g["lr"] * (self.gamma if is_due else 1) for g in self.optimizer.param_groups]


class CosineAnnealingLR(LRScheduler):
    """Lower the rates to `eta_min` along half a cosine wave, over `T_max` epochs.

    >>> schedule = CosineAnnealingLR(mg.optim.SGD([mg.ones(1)], lr=1.0), T_max=2)
    >>> schedule.step(); schedule.get_last_lr()
    [0.5]
    """

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if not eta_min >= 0:
            raise ValueError(f"CosineAnnealingLR: eta_min must be at least 0, got {eta_min}.")
        self.T_max, self.eta_min = _epochs("CosineAnnealingLR: T_max", T_max), float(eta_min)
        super().__init__(optimizer, last_epoch)

    def _height(self, epoch: int) -> float:
        return (1 + math.cos(math.pi * epoch / self.T_max)) / 2

    def get_lr(self) -> list[float]:
        rates, low = [g["lr"] for g in self.optimizer.param_groups], self.eta_min
        if self._step_count == 1:  # It has just been made.
            return rates
        now, before = self._height(self.last_epoch), self._height(self.last_epoch - 1)
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:  # No factor lifts it off zero.
            return [lr + (base - low) * now for lr, base in zip(rates, self.base_lrs)]
        return [low + (lr - low) * now / before for lr in rates]
