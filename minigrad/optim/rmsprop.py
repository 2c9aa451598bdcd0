"""RMSprop."""

from typing import Any

import numpy as np

from minigrad.engine import Array
from minigrad.optim.optimizer import Optimizer, Params
from minigrad.optim.state import State


def rmsprop(weight: Array, grad: Array, state: State, options: Any, on: frozenset[str]) -> Array:
    alpha = options.alpha
    square = state["square_avg"] = alpha * state["square_avg"] + (1 - alpha) * grad * grad
    if "centered" in on:
        mean = state["grad_avg"] = state["grad_avg"] + (1 - alpha) * (grad - state["grad_avg"])
        square = np.maximum(square - mean * mean, 0)  # rounding could take it below
    move = grad / (np.sqrt(square) + options.eps)
    if "momentum" in on:
        move = state["momentum_buffer"] = options.momentum * state["momentum_buffer"] + move
    return weight - options.lr * move


class RMSprop(Optimizer):
    """Step by the gradient over the root of its running mean square, or variance if `centered`.

    >>> w = mg.Tensor([1.0], requires_grad=True)
    >>> (5 * w).sum().backward()
    >>> mg.optim.RMSprop([w], lr=0.01).step()
    >>> w.numpy().round(3)
    array([0.9])
    """

    _formula, _state = staticmethod(rmsprop), ("step", "square_avg")
    _state_if = (("centered", "grad_avg"), ("momentum", "momentum_buffer"))
    _options = ("lr", "alpha", "eps", "weight_decay", "momentum")
    _switches = ("weight_decay", "momentum", "centered", "maximize")
    _shares = ("alpha",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, self._defaults_in(locals()))
