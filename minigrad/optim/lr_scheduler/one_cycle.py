"""The one-cycle policy (Smith and Topin, 2017)."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from minigrad.frontend import check_choice
from minigrad.optim.lr_scheduler.base import LRScheduler
from minigrad.optim.optimizer import Optimizer

__all__ = ["OneCycleLR"]


class OneCycleLR(LRScheduler):
    """Raise the rates to `max_lr`, then lower them far below their start. Step it after each batch.

    The momentum, or Adam's first beta, moves the opposite way.

    >>> schedule = OneCycleLR(mg.optim.SGD([mg.ones(1)]), max_lr=1.0, total_steps=10)
    >>> [round(schedule.step() or schedule.get_last_lr()[0], 2) for _ in range(9)]
    [0.52, 1.0, 0.95, 0.81, 0.61, 0.39, 0.19, 0.05, 0.0]
    """

    steps_per_epoch: int | None = None  # tells `fit` what the steps count

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer, last_epoch)
        if total_steps is None:
            epochs = self._read_count("without total_steps, epochs", epochs)
            self.steps_per_epoch = self._read_count("steps_per_epoch", steps_per_epoch)
            total_steps = epochs * self.steps_per_epoch
        self.total_steps = self._read_count("total_steps", total_steps)
        most = 0.5 if three_phase else 1
        self._require(0 <= pct_start <= most, "pct_start", f"in [0, {most}]", pct_start)
        check_choice(type(self).__name__, "anneal_strategy", anneal_strategy, ("cos", "linear"))
        for name, value in ("div_factor", div_factor), ("final_div_factor", final_div_factor):
            self._require(value > 0, name, "above 0", value)
        self._schedule_phases = _phases(self.total_steps, float(pct_start), three_phase)
        self._anneal_func_type, self.cycle_momentum = anneal_strategy, cycle_momentum

        given = {"max_lr": max_lr}
        if cycle_momentum:
            self.use_beta1 = "betas" in optimizer.defaults
            has_one = self.use_beta1 or "momentum" in optimizer.defaults
            self._require(has_one, "cycle_momentum", "False if there is no momentum", True)
            given |= {"max_momentum": max_momentum, "base_momentum": base_momentum}
        groups = {name: self._per_group(name, value) for name, value in given.items()}
        levels = {name: [self._read_number(name, x) for x in xs] for name, xs in groups.items()}
        for index, group in enumerate(optimizer.param_groups if last_epoch == -1 else ()):
            group.update({name: values[index] for name, values in levels.items()})
            group["initial_lr"] = group["max_lr"] / div_factor
            group["min_lr"] = group["initial_lr"] / final_div_factor
        super().__init__(optimizer, last_epoch)

    def step(self) -> None:
        if self.last_epoch >= self.total_steps:
            raise ValueError(f"OneCycleLR: all {self.total_steps} of total_steps have been taken.")
        super().step()
        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            momentum = self._level(group, "momentum")
            if self.use_beta1:
                group["betas"] = (momentum, *group["betas"][1:])
            else:
                group["momentum"] = momentum

    def get_lr(self) -> list[float]:
        return [self._level(group, "lr") for group in self.optimizer.param_groups]

    def _state(self) -> dict[str, Any]:
        return {name: x for name, x in super()._state().items() if name != "steps_per_epoch"}

    def _level(self, group: dict[str, Any], quantity: str) -> float:
        ends = [0.0, *(phase["end_step"] for phase in self._schedule_phases[:-1])]
        passed = next((k for k, end in enumerate(ends[1:]) if self.last_epoch <= end), -1)
        start, phase = ends[passed], self._schedule_phases[passed]
        length = phase["end_step"] - start
        done = (self.last_epoch - start) / length if length else 1.0
        left = (math.cos(math.pi * done) + 1) / 2 if self._anneal_func_type == "cos" else 1 - done
        first, last = group[phase[f"start_{quantity}"]], group[phase[f"end_{quantity}"]]
        return float(last + (first - last) * left)


def _phases(steps: int, rising: float, three_phase: bool) -> list[dict[str, Any]]:
    """Each phase's last step, and the keys under which a group holds its first and last levels."""
    turns = [
        (0, "initial_lr", "max_momentum"),
        (rising * steps - 1, "max_lr", "base_momentum"),
        *[(2 * rising * steps - 2, "initial_lr", "max_momentum")] * three_phase,
        (steps - 1, "min_lr", "max_momentum"),
    ]
    keys = "end_step", "start_lr", "end_lr", "start_momentum", "end_momentum"
    return [dict(zip(keys, (b[0], a[1], b[1], a[2], b[2]))) for a, b in pairwise(turns)]
