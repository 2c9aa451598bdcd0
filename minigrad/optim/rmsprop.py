"""RMSprop."""

import numpy as np

from minigrad.optim.bucket import Array, Group, State
from minigrad.optim.optimizer import Optimizer, Params, buffer, descent


class RMSprop(Optimizer):
    """Step by the gradient over the root of its running mean square, or variance if `centered`.

    >>> w = mg.Tensor([1.0], requires_grad=True)
    >>> (5 * w).sum().backward()
    >>> mg.optim.RMSprop([w], lr=0.01).step()
    >>> w.numpy().round(3)
    array([0.9])
    """

    _state_names = tuple(
        frozenset({"step", "square_avg", *extra})
        for extra in ([], ["grad_avg"], ["momentum_buffer"], ["grad_avg", "momentum_buffer"])
    )

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "alpha": alpha,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "centered": centered,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check(self, group: Group) -> None:
        super()._check(group)
        if group["alpha"] > 1:
            raise ValueError(f"RMSprop: alpha must be in [0, 1], got {group['alpha']}.")

    def _update(self, weight: Array, grad: Array, state: State, group: Group) -> Array:
        grad, alpha = descent(weight, grad, group), float(group["alpha"])
        state["step"] = state.get("step", 0) + 1
        square = buffer(state, "square_avg", weight)
        square *= alpha
        square += (1 - alpha) * grad * grad
        if group["centered"]:
            mean = buffer(state, "grad_avg", weight)
            mean += (1 - alpha) * (grad - mean)
            square = np.maximum(square - mean * mean, 0)  # Rounding could take it below.
        move = grad / (np.sqrt(square) + float(group["eps"]))
        if group["momentum"]:
            velocity = buffer(state, "momentum_buffer", weight)
            velocity *= float(group["momentum"])
            move = np.add(velocity, move, out=velocity)
        new: Array = weight - float(group["lr"]) * move
        return new
