"""What all schedules share: stepping, saving, and reading their arguments."""

import copy
import numbers
from collections.abc import Mapping
from typing import Any

from minigrad.frontend import expect_type, require
from minigrad.optim.optimizer import Optimizer, check_saved

__all__ = ["LRScheduler"]


class LRScheduler:
    """The base of the schedules. A subclass gives the rates for `last_epoch` in `get_lr`.

    Most built-in ones start from the current rates, so several can drive one optimiser.
    """

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer, last_epoch)
        groups = optimizer.param_groups
        can_start = last_epoch == -1 or all("initial_lr" in g for g in groups)
        wanted = "-1 unless each group has its 'initial_lr' (load the optimiser's state first)"
        self._require(can_start, "last_epoch", wanted, last_epoch)
        self.base_lrs: list[Any] = [g.setdefault("initial_lr", g["lr"]) for g in groups]
        self._step_count = 0
        self.step()

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} must define get_lr().")

    def step(self) -> None:
        """Move on by one epoch, and set the rate of each group."""
        self.last_epoch += 1
        self._step_count += 1
        self._set_rates(self.get_lr())

    def get_last_lr(self) -> list[float]:
        """The rates that the last step set."""
        return list(self._last_lr)

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the schedule. The current rates are in the optimiser's."""
        return copy.deepcopy(self._state())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take on a snapshot of this kind of schedule: all of it, or nothing."""
        names = self.state_dict().keys()
        check_saved(type(self).__name__, "schedule", state_dict, names)
        vars(self).update(copy.deepcopy({name: state_dict[name] for name in names}))

    def _state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def _attach(self, optimizer: Optimizer, last_epoch: int) -> None:
        name = type(self).__name__
        expect_type(name, isinstance(optimizer, Optimizer), "an optimiser", optimizer)
        self.optimizer, self.last_epoch = optimizer, last_epoch

    def _restart(self) -> None:
        """Set the rates of epoch 0, as when its turn comes in a `SequentialLR`."""
        self.last_epoch, self._step_count = -1, 0
        self.step()

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set_rates(self, rates: list[float]) -> None:
        self._last_lr = rates
        for group, lr in zip(self.optimizer.param_groups, rates):
            group["lr"] = lr

    def _require(self, holds: bool, argument: str, expected: str, value: object) -> None:
        require(type(self).__name__, holds, argument, expected, value)

    def _read_count(self, argument: str, value: Any, least: int = 1) -> int:
        is_count = isinstance(value, numbers.Real) and not value < least and value % 1 == 0
        self._require(is_count, argument, f"a whole number of at least {least}", value)
        return int(value)

    def _read_number(self, argument: str, value: float) -> float:
        self._require(value >= 0, argument, "at least 0", value)
        return float(value)

    def _per_group(self, argument: str, value: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, (list, tuple)) else [value] * count
        self._require(len(values) == count, argument, f"one value, or a list of {count}", value)
        return values
