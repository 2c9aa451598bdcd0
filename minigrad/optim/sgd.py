"""Stochastic gradient descent."""

from typing import Any

from minigrad.engine import Array
from minigrad.optim.optimizer import Optimizer, Params
from minigrad.optim.state import State
from minigrad.optim.update import Group, Rule


def sgd(weight: Array, grad: Array, state: State, options: Any, on: frozenset[str]) -> Array:
    if "momentum" in on:
        push = (1 - options.dampening) * grad if "dampening" in on else grad
        velocity = state["momentum_buffer"] = options.momentum * state["momentum_buffer"] + push
        grad = grad + options.momentum * velocity if "nesterov" in on else velocity
    return weight - options.lr * grad


class SGD(Optimizer):
    """Step against the gradient or, with `momentum`, against a decaying sum of gradients.

    >>> w = mg.Tensor([1.0], requires_grad=True)
    >>> (w * w).sum().backward()
    >>> mg.optim.SGD([w], lr=0.25).step()
    >>> w.tolist()
    [0.5]
    """

    _formula, _state_if = staticmethod(sgd), (("momentum", "momentum_buffer"),)
    _options = ("lr", "momentum", "dampening", "weight_decay")
    _switches = ("momentum", "dampening", "weight_decay", "nesterov", "maximize")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, self._defaults_in(locals()))

    def _check(self, group: Group) -> None:
        super()._check(group)
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError("SGD: nesterov=True needs a momentum above 0, and no dampening.")

    def _rules(self, group: Group) -> list[Rule]:
        rules = super()._rules(group)
        for k, p in enumerate(group["params"] if group["dampening"] else ()):
            if "momentum_buffer" not in self.state.get(p, ()):  # the first gradient counts in full
                rules[k] = rules[k]._replace(on=rules[k].on - {"dampening"})
        return rules
