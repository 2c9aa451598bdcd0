"""Adam, and AdamW, which keeps the weight decay out of the averages."""

from typing import Any

import numpy as np

from minigrad.engine import Array
from minigrad.ops.arguments import require, with_defaults
from minigrad.optim.optimizer import Optimizer, Params
from minigrad.optim.state import State
from minigrad.optim.update import Group


def adam(weight: Array, grad: Array, state: State, options: Any, on: frozenset[str]) -> Array:
    lr, beta1, beta2, count = options.lr, options.beta1, options.beta2, state["step"]
    if "decoupled_weight_decay" in on:
        weight = weight * (1 - lr * options.weight_decay)
    mean = state["exp_avg"] = state["exp_avg"] + (grad - state["exp_avg"]) * (1 - beta1)
    square = state["exp_avg_sq"] = state["exp_avg_sq"] * beta2 + grad * grad * (1 - beta2)
    if "amsgrad" in on:  # divide by the largest mean square so far instead
        square = state["max_exp_avg_sq"] = np.maximum(state["max_exp_avg_sq"], square)
    # The averages start at zero, and so fall short by a factor of 1 - beta ** count.
    root = (1 - beta2**count) ** 0.5
    rate = lr * root / (1 - beta1**count)
    return weight - mean / (np.sqrt(square) + options.eps * root) * rate


class Adam(Optimizer):
    """Step by the running mean of the gradient, over the root of its running mean square.

    >>> w = mg.Tensor([1.0, 1.0], requires_grad=True)
    >>> (w * [100.0, -0.01]).sum().backward()
    >>> mg.optim.Adam([w], lr=0.1).step()
    >>> w.numpy().round(3)
    array([0.9, 1.1])
    """

    _formula, _state = staticmethod(adam), ("step", "exp_avg", "exp_avg_sq")
    _state_if = (("amsgrad", "max_exp_avg_sq"),)
    _options = ("lr", "eps", "weight_decay", "beta1", "beta2")
    _switches = ("weight_decay", "amsgrad", "maximize", "decoupled_weight_decay")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(params, self._defaults_in(locals()))

    def _check(self, group: Group) -> None:
        super()._check(group)
        betas = group["betas"]
        fit = np.shape(betas) == (2,) and all(0 <= beta < 1 for beta in betas)
        require(self._name, fit, "betas", "two numbers in [0, 1)", betas)

    def _numbers(self, group: Group) -> list[float]:
        return [group["lr"], group["eps"], group["weight_decay"], *group["betas"]]


class AdamW(Adam):
    """Adam that shrinks each weight by `lr * weight_decay` of itself at every step.

    >>> w = mg.Tensor([1.0], requires_grad=True)
    >>> w.grad = [0.0]
    >>> mg.optim.AdamW([w], lr=0.5, weight_decay=0.5).step()
    >>> w.tolist()
    [0.75]
    """

    __init__ = with_defaults(Adam.__init__, weight_decay=1e-2, decoupled_weight_decay=True)

    def _check(self, group: Group) -> None:
        super()._check(group)
        if not group["decoupled_weight_decay"]:
            raise ValueError("AdamW: a group has decoupled_weight_decay=False. Is it Adam's?")
