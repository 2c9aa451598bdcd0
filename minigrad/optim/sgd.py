"""Stochastic gradient descent."""

from minigrad.optim.bucket import Array, Group, State
from minigrad.optim.optimizer import Optimizer, Params, descent


class SGD(Optimizer):
    """Step against the gradient or, with `momentum`, against a decaying sum of gradients.

    >>> w = mg.Tensor([1.0], requires_grad=True)
    >>> (w * w).sum().backward()
    >>> mg.optim.SGD([w], lr=0.25).step()
    >>> w.tolist()
    [0.5]
    """

    _state_names = (frozenset({"momentum_buffer"}),)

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
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check(self, group: Group) -> None:
        super()._check(group)
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError("SGD: nesterov=True needs a momentum above 0, and no dampening.")

    def _update(self, weight: Array, grad: Array, state: State, group: Group) -> Array:
        grad = descent(weight, grad, group)
        momentum, dampening = float(group["momentum"]), float(group["dampening"])
        if momentum:
            velocity = state.get("momentum_buffer")
            if velocity is None:
                velocity = state["momentum_buffer"] = grad.copy()
            else:
                velocity *= momentum
                velocity += (1 - dampening) * grad if dampening else grad
            grad = grad + momentum * velocity if group["nesterov"] else velocity
        return weight - float(group["lr"]) * grad
