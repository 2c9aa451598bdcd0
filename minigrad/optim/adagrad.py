"""Adagrad (Duchi et al., 2011), and Adadelta (Zeiler, 2012), whose sums of squares decay."""

from typing import Any

import numpy as np

from minigrad.engine import Array
from minigrad.optim.optimizer import Optimizer, Params
from minigrad.optim.state import State, state_dtype
from minigrad.optim.update import Group, Rule


def adagrad(weight: Array, grad: Array, state: State, options: Any, on: frozenset[str]) -> Array:
    total = state["sum"] = state["sum"] + grad * grad
    lr = options.lr / (1 + (state["step"] - 1) * options.lr_decay)
    return weight - lr * (grad / (np.sqrt(total) + options.eps))


def adadelta(weight: Array, grad: Array, state: State, options: Any, on: frozenset[str]) -> Array:
    rho = options.rho
    square = state["square_avg"] = rho * state["square_avg"] + (1 - rho) * grad * grad
    move = np.sqrt(state["acc_delta"] + options.eps) / np.sqrt(square + options.eps) * grad
    state["acc_delta"] = rho * state["acc_delta"] + (1 - rho) * move * move
    return weight - options.lr * move


class Adagrad(Optimizer):
    """Step by the gradient over the root of the sum of all its squares so far.

    >>> w = mg.Tensor([1.0], requires_grad=True)
    >>> (5 * w).sum().backward()
    >>> mg.optim.Adagrad([w], lr=0.25).step()
    >>> w.numpy().round(3)
    array([0.75])
    """

    _formula, _state = staticmethod(adagrad), ("step", "sum")
    _options = ("lr", "lr_decay", "eps", "weight_decay")
    _switches = ("weight_decay", "maximize")
    _amounts = ("lr_decay", "initial_accumulator_value")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, self._defaults_in(locals()))
        for group in self.param_groups:  # as in PyTorch, there is state before the first step
            self._start_sums(group)

    def _start_sums(self, group: Group) -> None:
        for p in group["params"]:
            if "sum" not in self.state[p]:
                start = np.full(p.shape, group["initial_accumulator_value"], state_dtype(p))
                self.state[p].update(step=0, sum=start)

    def _rules(self, group: Group) -> list[Rule]:
        self._start_sums(group)  # of a group that was added, or a state that was cleared
        return super()._rules(group)


class Adadelta(Optimizer):
    """Step by the gradient, times the running size of the steps over that of the gradients."""

    _formula, _state = staticmethod(adadelta), ("step", "square_avg", "acc_delta")
    _options = ("lr", "rho", "eps", "weight_decay")
    _switches = ("weight_decay", "maximize")
    _shares = ("rho",)

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, self._defaults_in(locals()))
