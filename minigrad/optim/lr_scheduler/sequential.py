"""Schedules that take turns."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from typing import Any

from minigrad.optim.lr_scheduler.base import LRScheduler
from minigrad.optim.lr_scheduler.plateau import ReduceLROnPlateau
from minigrad.optim.optimizer import Optimizer

__all__ = ["SequentialLR"]


class SequentialLR(LRScheduler):
    """Follow the first of `schedulers`, and start the next at each epoch in `milestones`.

    >>> from minigrad.optim.lr_scheduler import ExponentialLR, LinearLR
    >>> sgd = mg.optim.SGD([mg.ones(1)], lr=1.0)
    >>> schedule = SequentialLR(sgd, [LinearLR(sgd, 0.5, 1, 2), ExponentialLR(sgd, 0.5)], [2])
    >>> [schedule.step() or schedule.get_last_lr() for _ in range(3)]
    [[0.75], [1.0], [0.5]]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Iterable[LRScheduler],
        milestones: Iterable[int],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer, last_epoch)
        is_new = last_epoch == -1
        self._require(is_new, "last_epoch", "-1 (resume with load_state_dict)", last_epoch)
        self._schedulers = list(schedulers)
        self._milestones = epochs = [self._read_count("a milestone", n, 0) for n in milestones]
        fit = len(epochs) == len(self._schedulers) - 1 and epochs == sorted(epochs)
        self._require(fit, "milestones", "in order, and one fewer than the schedulers", epochs)
        for part in self._schedulers:
            is_ours = isinstance(part, LRScheduler) and part.optimizer is optimizer
            self._require(is_ours, "each scheduler", "made from this optimiser", part)
            needs_loss = isinstance(part, ReduceLROnPlateau)
            self._require(not needs_loss, "each scheduler", "one that needs no metric", part)
        self._restart()

    def _restart(self) -> None:
        self._set_rates([group["initial_lr"] for group in self.optimizer.param_groups])
        for part in (self, *self._schedulers):
            part.last_epoch = -1
        self.step()

    def step(self) -> None:
        self.last_epoch += 1
        current = self._schedulers[bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in (0, *self._milestones):
            current._restart()
        else:
            current.step()
        self._last_lr = current.get_last_lr()

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"_schedulers": [part.state_dict() for part in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        parts, before = self._schedulers, self.state_dict()
        super().load_state_dict(state_dict)
        self._schedulers, saved = parts, state_dict["_schedulers"]
        try:
            count = len(saved)
            self._require(count == len(parts), "the saved schedulers", f"{len(parts)}", count)
            for part, state in zip(parts, saved):
                part.load_state_dict(state)
        except ValueError:
            self.load_state_dict(before)
            raise


def turns(schedule: object, start: int = 0) -> list[tuple[int, object]]:
    """The schedules that it is made of, each with the step at which its turn comes."""
    if not isinstance(schedule, SequentialLR):
        return [(start, schedule)]
    parts = zip([0, *schedule._milestones], schedule._schedulers)
    return [turn for milestone, part in parts for turn in turns(part, start + milestone)]
