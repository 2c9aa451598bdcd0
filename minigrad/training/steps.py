"""The work on one batch: functions from Tensors to Tensors, which read no values and so stage."""

import inspect
from collections.abc import Callable
from typing import Any

from minigrad.engine import Tensor, context
from minigrad.frontend import map_leaves
from minigrad.nn import Module
from minigrad.ops.finite import first_gradient
from minigrad.optim import Optimizer
from minigrad.optim.clip import clip_grad_norm_
from minigrad.training.counting import StepCost, StepCounter
from minigrad.transforms.tape import Tape

Loss = Callable[[Any, Any], Tensor]
Step = Callable[..., tuple[Tensor, Any]]  # (*inputs, target) -> (loss, output)


def forward_pass(model: Module, loss_fn: Loss) -> Step:
    def forward(*batch: Any) -> tuple[Tensor, Any]:
        *inputs, target = batch
        output = model(*inputs)
        return _checked(loss_fn(output, target)), output

    return forward


def training_step(
    forward: Step, optimizer: Optimizer, clip_norm: float | None
) -> Callable[..., tuple[Tensor, Any, list[StepCost]]]:
    """A step that gives the loss, the output, and the cost of each pass: LBFGS makes several.

    A loss that is not finite raises NotFinite, before any parameter has changed.
    """
    counter = StepCounter()
    parameter = inspect.signature(optimizer.step).parameters.get("closure")
    needs_closure = parameter is not None and parameter.default is parameter.empty

    def step(*batch: Any) -> tuple[Tensor, Any, list[StepCost]]:
        results, costs = [], []

        def closure() -> Tensor:
            optimizer.zero_grad()
            with Tape() as tape:  # a frozen layer's work would otherwise go unrecorded
                loss, output = forward(*batch)
            results.append((loss, output))
            costs.append(counter.cost(tape, loss))
            loss.backward(first_gradient(loss.detach()))
            if clip_norm is not None:
                trained = [p for group in optimizer.param_groups for p in group["params"]]
                clip_grad_norm_(trained, clip_norm)
            return loss

        if needs_closure:
            optimizer.step(closure)
        else:
            closure()
            optimizer.step()
        loss, output = results[0]
        if not context.interpreter.has_values:  # an output that the loss leaves out has no gradient
            output = map_leaves(lambda y: y.detach() if isinstance(y, Tensor) else y, output)
        return loss, output, costs

    return step


def _checked(loss: object) -> Tensor:
    if not isinstance(loss, Tensor):
        raise TypeError(f"The loss function must return a Tensor, got {type(loss).__name__}.")
    if loss.size != 1:
        raise ValueError(
            f"The loss function must return one number, got shape {loss.shape}. "
            'Take its .mean(), or leave out reduction="none".'
        )
    return loss
