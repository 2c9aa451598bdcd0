"""The work on one batch: functions from Tensors to Tensors, which read no values and so stage."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from minigrad.autograd.tensor import Tensor
from minigrad.nn import Module
from minigrad.ops.finite import first_gradient
from minigrad.optim import Optimizer
from minigrad.optim.clip import clip_grad_norm_

Loss = Callable[[Any, Any], Tensor]
Step = Callable[..., tuple[Tensor, Any]]  # (*inputs, target) -> (loss, output)


def forward_pass(model: Module, loss_fn: Loss) -> Step:
    def forward(*batch: Any) -> tuple[Tensor, Any]:
        *inputs, target = batch
        output = model(*inputs)
        return _checked(loss_fn(output, target)), output

    return forward


def training_step(forward: Step, optimizer: Optimizer, clip_norm: float | None) -> Step:
    """A loss that is not finite raises NotFinite, before any parameter has changed."""

    def gradients(*batch: Any) -> tuple[Tensor, Any]:
        optimizer.zero_grad()
        loss, output = forward(*batch)
        loss.backward(first_gradient(loss.detach()))
        if clip_norm is not None:
            trained = [p for group in optimizer.param_groups for p in group["params"]]
            clip_grad_norm_(trained, clip_norm)
        return loss, output

    def step(*batch: Any) -> tuple[Tensor, Any]:
        result = gradients(*batch)
        optimizer.step()
        return result

    def step_with_closure(*batch: Any) -> tuple[Tensor, Any]:
        results = []

        def closure() -> Tensor:
            results.append(gradients(*batch))
            return results[-1][0]

        optimizer.step(closure)
        return results[0]

    return step_with_closure if _needs_closure(type(optimizer).step) else step


@functools.lru_cache
def _needs_closure(step: Callable[..., Any]) -> bool:
    """As LBFGS does."""
    parameter = inspect.signature(step).parameters.get("closure")
    return parameter is not None and parameter.default is parameter.empty


def _checked(loss: object) -> Tensor:
    if not isinstance(loss, Tensor):
        raise TypeError(f"The loss function must return a Tensor, got {type(loss).__name__}.")
    if loss.size != 1:
        raise ValueError(
            f"The loss function must return one number, got shape {loss.shape}. "
            'Take its .mean(), or leave out reduction="none".'
        )
    return loss
