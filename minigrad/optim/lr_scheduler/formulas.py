"""Schedules that are a formula of the epoch."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType
from typing import Any

from minigrad.optim.lr_scheduler.base import LRScheduler
from minigrad.optim.optimizer import Optimizer

__all__ = ["CosineAnnealingLR", "ExponentialLR", "LambdaLR", "LinearLR", "MultiStepLR", "StepLR"]


class _Relative(LRScheduler):
    """Each epoch's rates follow from those of the epoch before: by default, through a factor."""

    _factor: Callable[[], float]

    def get_lr(self) -> list[float]:
        return [lr * self._factor() for lr in self._rates()]

    def _restart(self) -> None:
        self._set_rates(self.base_lrs)
        super()._restart()


class _Decay(_Relative):
    """The factor is a power of `gamma`."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = self._read_number("gamma", gamma)
        super().__init__(optimizer, last_epoch)


class StepLR(_Decay):
    """Multiply the rates by `gamma` every `step_size` epochs.

    >>> schedule = StepLR(mg.optim.SGD([mg.ones(1)], lr=1.0), step_size=2, gamma=0.5)
    >>> schedule.step(); schedule.step(); schedule.get_last_lr()
    [0.5]
    """

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size = self._read_count("step_size", step_size)
        super().__init__(optimizer, gamma, last_epoch)

    def _factor(self) -> float:
        return self.gamma if self.last_epoch > 0 and self.last_epoch % self.step_size == 0 else 1


class MultiStepLR(_Decay):
    """Multiply the rates by `gamma` at each of the epochs in `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones = Counter(self._read_count("a milestone", n, 0) for n in milestones)
        super().__init__(optimizer, gamma, last_epoch)

    def _factor(self) -> float:
        return self.gamma ** self.milestones.get(self.last_epoch, 0)


class ExponentialLR(_Decay):
    """Multiply the rates by `gamma` every epoch."""

    def _factor(self) -> float:
        return self.gamma if self._step_count > 1 else 1


class LinearLR(_Relative):
    """Scale the rates from `start_factor` to `end_factor` over `total_iters` epochs: a warm-up.

    >>> schedule = LinearLR(mg.optim.SGD([mg.ones(1)], lr=1.0), start_factor=0.5, total_iters=2)
    >>> schedule.step(); schedule.get_last_lr()
    [0.75]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1.0 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, "start_factor", "in (0, 1]", start_factor)
        self._require(0 <= end_factor <= 1, "end_factor", "in [0, 1]", end_factor)
        self.start_factor, self.end_factor = float(start_factor), float(end_factor)
        self.total_iters = self._read_count("total_iters", total_iters, 0)
        super().__init__(optimizer, last_epoch)

    def _height(self, epoch: int) -> float:
        return self.start_factor * (self.total_iters - epoch) + self.end_factor * epoch

    def _factor(self) -> float:
        if self.last_epoch == 0:
            return self.start_factor
        if self._step_count == 1 or self.last_epoch > self.total_iters:
            return 1
        return self._height(self.last_epoch) / self._height(self.last_epoch - 1)


class CosineAnnealingLR(_Relative):
    """Lower the rates to `eta_min` along half a cosine wave, over `T_max` epochs.

    >>> schedule = CosineAnnealingLR(mg.optim.SGD([mg.ones(1)], lr=1.0), T_max=2)
    >>> schedule.step(); schedule.get_last_lr()
    [0.5]
    """

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max = self._read_count("T_max", T_max)
        self.eta_min = self._read_number("eta_min", eta_min)
        super().__init__(optimizer, last_epoch)

    def _height(self, epoch: int) -> float:
        return (1 + math.cos(math.pi * epoch / self.T_max)) / 2

    def get_lr(self) -> list[float]:
        rates, low = self._rates(), self.eta_min
        if self._step_count == 1:  # It has just been made.
            return rates
        now, before = self._height(self.last_epoch), self._height(self.last_epoch - 1)
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:  # No factor lifts it off zero.
            return [lr + (base - low) * now for lr, base in zip(rates, self.base_lrs)]
        return [low + (lr - low) * now / before for lr in rates]


class LambdaLR(LRScheduler):
    """Set each rate to its first value times `lr_lambda(epoch)`. A list has one for each group.

    The state holds the attributes of a callable object, but no function.

    >>> schedule = LambdaLR(mg.optim.SGD([mg.ones(1)], lr=1.0), lambda epoch: 1 / (1 + epoch))
    >>> schedule.step(); schedule.get_last_lr()
    [0.5]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer, last_epoch)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        self._require(all(map(callable, self.lr_lambdas)), "lr_lambda", "a function", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [lr * float(fn(self.last_epoch)) for lr, fn in zip(self.base_lrs, self.lr_lambdas)]

    def _state(self) -> dict[str, Any]:
        objects = (None if isinstance(fn, FunctionType) else fn for fn in self.lr_lambdas)
        return super()._state() | {"lr_lambdas": [getattr(fn, "__dict__", None) for fn in objects]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        functions = self.lr_lambdas
        super().load_state_dict(state_dict)
        saved, self.lr_lambdas = self.lr_lambdas, functions
        for function, attributes in zip(functions, saved):
            if attributes:
                vars(function).update(attributes)
