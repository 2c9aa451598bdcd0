"""Adam, and AdamW, which keeps the weight decay out of the averages."""

import math

import numpy as np

from minigrad.kernels import choose
from minigrad.kernels.protocol import AdamStep
from minigrad.optim.bucket import Array, Group, State
from minigrad.optim.optimizer import Optimizer, Params, buffer, descent

_STATE = frozenset({"step", "exp_avg", "exp_avg_sq"})


class Adam(Optimizer):
    """Step by the running mean of the gradient, over the root of its running mean square.

    >>> w = mg.Tensor([1.0, 1.0], requires_grad=True)
    >>> (w * [100.0, -0.01]).sum().backward()
    >>> mg.optim.Adam([w], lr=0.1).step()
    >>> w.numpy().round(3)
    array([0.9, 1.1])
    """

    _state_names = (_STATE, _STATE | {"max_exp_avg_sq"})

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
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _check(self, group: Group) -> None:
        super()._check(group)
        betas = group["betas"]
        if np.shape(betas) != (2,) or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"{self._name}: betas must be two numbers in [0, 1), got {betas!r}.")

    def _update(self, weight: Array, grad: Array, state: State, group: Group) -> Array:
        decoupled, lr = group["decoupled_weight_decay"], float(group["lr"])
        grad = descent(weight, grad, group, decays=not decoupled)
        shrink = 1 - lr * float(group["weight_decay"]) if decoupled else 1.0
        count = state["step"] = state.get("step", 0) + 1
        mean, square = buffer(state, "exp_avg", weight), buffer(state, "exp_avg_sq", weight)

        # The averages start at zero, and so fall short by a factor of 1 - beta ** count.
        beta1, beta2 = map(float, group["betas"])
        root = math.sqrt(1 - beta2**count)
        rate, eps = lr * root / (1 - beta1**count), float(group["eps"]) * root
        step = AdamStep(beta1, beta2, rate, eps, shrink)
        kernels = choose(4 * weight.size, weight.dtype)
        new, mean[:], square[:] = kernels.adam_update(weight, grad, mean, square, step)
        if group["amsgrad"]:  # Divide by the largest mean square so far instead.
            peak = buffer(state, "max_exp_avg_sq", weight)
            new = shrink * weight - rate * mean / (
                np.sqrt(np.maximum(peak, square, out=peak)) + eps
            )
        return new


class AdamW(Adam):
    """Adam that shrinks each weight by `lr * weight_decay` of itself at every step.

    >>> w = mg.Tensor([1.0], requires_grad=True)
    >>> w.grad = [0.0]
    >>> mg.optim.AdamW([w], lr=0.5, weight_decay=0.5).step()
    >>> w.tolist()
    [0.75]
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        options = lr, betas, eps, weight_decay, amsgrad
        super().__init__(params, *options, maximize=maximize, decoupled_weight_decay=True)

    def _check(self, group: Group) -> None:
        super()._check(group)
        if not group["decoupled_weight_decay"]:
            raise ValueError("AdamW: a group has decoupled_weight_decay=False. Is it Adam's?")
