"""The work on one batch: functions from Tensors to Tensors, which read no values and so stage."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.autograd.op import Array, Op
from minigrad.autograd.tensor import Tensor
from minigrad.frontend.grad_mode import no_grad
from minigrad.nn import Module
from minigrad.ops.registry import like_input
from minigrad.optim import Optimizer
from minigrad.optim.clip import clip_grad_norm_

Loss = Callable[[Any, Any], Tensor]
Step = Callable[..., tuple[Tensor, Any]]  # (*inputs, target) -> (loss, output)


class NotFinite(Exception):
    """Its argument is a loss that is NaN or infinite."""


def forward_pass(model: Module, loss_fn: Loss) -> Step:
    def forward(*batch: Any) -> tuple[Tensor, Any]:
        *inputs, target = batch
        output = model(*inputs)
        return _checked(loss_fn(output, target)), output

    return forward


def validation_step(forward: Step) -> Step:
    def step(*batch: Any) -> tuple[Tensor, Any]:
        with no_grad():
            return forward(*batch)

    return step


def training_step(forward: Step, optimizer: Optimizer, clip_norm: float | None) -> Step:
    """A loss that is not finite raises NotFinite, before any parameter has changed."""
    parameter = inspect.signature(optimizer.step).parameters.get("closure")
    needs_closure = parameter is not None and parameter.default is parameter.empty  # as in LBFGS

    def gradients(*batch: Any) -> tuple[Tensor, Any]:
        optimizer.zero_grad()
        loss, output = forward(*batch)
        loss.backward(_first_gradient(loss.detach()))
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

    return step_with_closure if needs_closure else step


def _ones_if_finite(loss: Array) -> Array:
    """The gradient that the sweep starts from."""
    if not np.isfinite(loss):
        raise NotFinite(loss.item())
    return np.ones_like(loss)


_first_gradient: Op[[Tensor], Tensor] = Op(_ones_if_finite, "ones_if_finite", counted=False)
_first_gradient.shape(like_input)


def _checked(loss: object) -> Tensor:
    if not isinstance(loss, Tensor):
        raise TypeError(f"The loss function must return a Tensor, got {type(loss).__name__}.")
    if loss.size != 1:
        raise ValueError(
            f"The loss function must return one number, got shape {loss.shape}. "
            'Take its .mean(), or leave out reduction="none".'
        )
    return loss
