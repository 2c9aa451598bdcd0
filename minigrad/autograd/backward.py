"""The ways into the sweep: `Tensor.backward` and `autograd.grad`."""

import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autograd import interpreter  # noqa: F401  (it puts the Evaluator on the stack)
from minigrad.autograd.context import context, override
from minigrad.autograd.device import CARD_ARRAYS
from minigrad.autograd.record import Record
from minigrad.autograd.spec import same, same_shape, spec_of
from minigrad.autograd.sweep import Targets
from minigrad.autograd.tensor import GRAD, Tensor, as_tensor, ensure_record

_accumulating = threading.RLock()  # threads may share a leaf
if hasattr(os, "register_at_fork"):  # the thread that holds it may not exist in a forked child
    os.register_at_fork(after_in_child=_accumulating._at_fork_reinit)  # type: ignore[attr-defined]


def gradients(
    outputs: Sequence[Tensor],
    grads: Sequence[Any],
    targets: Targets,
    retain_graph: bool | None,
    create_graph: bool,
) -> dict[Record, Tensor]:
    """Sweep from `outputs`, and give each gradient found as a Tensor that owns its array."""
    # The sweep sets `module` and `kernels` to each record's; naming them here restores them.
    labels = {"phase": "backward", "module": "", "kernels": context.kernels}
    with override(grad_enabled=create_graph, **labels), np.errstate(all="ignore"):
        seeds = [_seed(y, grad) for y, grad in zip(outputs, grads)]
        retain_graph = create_graph if retain_graph is None else retain_graph
        return context.interpreter.sweep(seeds, targets, retain_graph)  # type: ignore[no-any-return]


def _seed(output: Tensor, grad: Any) -> tuple[Record, Any]:
    if not isinstance(output, Tensor) or not output._requires_grad:
        raise RuntimeError(
            "backward: this result does not require a gradient. Make an input with "
            "requires_grad=True, and compute outside mg.no_grad()."
        )
    if grad is None and not same(output.size, 1):
        mend = "Call .sum() first, or pass the gradient to start from."
        raise ValueError(f"backward: expected a single number, got shape {output.shape}. {mend}")
    grad = as_tensor(np.array(1, output.dtype, ndmin=output.ndim) if grad is None else grad)
    if not same_shape(grad.shape, output.shape):
        wanted = f"a gradient of shape {output.shape}"
        raise ValueError(f"backward: expected {wanted}, got {grad.shape}.")
    grad = grad.to(output.device) if CARD_ARRAYS else grad
    return ensure_record(output), grad if grad.dtype == output.dtype else grad.astype(output.dtype)


def backward(
    self: Tensor,
    grad: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    gradient: Any = None,
) -> None:
    """Add this tensor's gradient to the `.grad` of every leaf behind it.

    `grad`, or `gradient` as in PyTorch, is the gradient to start from; a single number needs none.
    Saved arrays are freed unless `retain_graph`. With `create_graph` the gradients can be
    differentiated in turn.
    """
    if grad is not None and gradient is not None:
        raise TypeError("backward: grad and gradient are the same argument. Give it once.")
    grad = gradient if grad is None else grad
    # Nothing is added until the sweep is through, so a failed one leaves every `.grad` as it was.
    found = gradients([self], [grad], None, retain_graph, create_graph)
    with _accumulating:
        for record, new in found.items():
            owner = record.owner() if record.owner else None
            if owner is None or not owner._requires_grad:  # gone, or frozen since
                continue
            if owner._record is record or spec_of(owner) == spec_of(record):  # else, given new data
                if (old := context.interpreter.read(owner, GRAD)) is not None:
                    uncounted = override(grad_enabled=create_graph, phase="uncounted")
                    with uncounted, np.errstate(all="ignore"):
                        new = old + new
                context.interpreter.write(owner, _grad=new)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool | None = None,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` with respect to `inputs`, as in PyTorch. No `.grad` changes.

    >>> x = mg.Tensor(3.0, requires_grad=True)
    >>> (slope,) = mg.autograd.grad(x**3, x, create_graph=True)
    >>> mg.autograd.grad(slope, x)
    (Tensor(18.),)
    """
    outputs, inputs = ([x] if isinstance(x, Tensor) else list(x) for x in (outputs, inputs))
    if not isinstance(grad_outputs, (tuple, list)):
        grad_outputs = [None] * len(outputs) if grad_outputs is None else [grad_outputs]
    if len(grad_outputs) != len(outputs):
        raise ValueError(
            f"grad: {len(outputs)} outputs came with {len(grad_outputs)} grad_outputs."
        )
    for index, x in enumerate(inputs):
        if not isinstance(x, Tensor) or not x.requires_grad:
            raise RuntimeError(f"grad: input {index} is not a Tensor that requires a gradient.")
    targets = [ensure_record(x) for x in inputs]
    found = gradients(outputs, grad_outputs, set(targets), retain_graph, create_graph)
    for index, (x, target) in enumerate(zip(inputs, targets)):
        if target not in found and materialize_grads:
            found[target] = as_tensor(np.zeros_like(x))
        elif target not in found and not allow_unused:
            raise RuntimeError(
                f"grad: the outputs do not depend on input {index}. Pass allow_unused=True "
                "to get None for it, or materialize_grads=True to get zeros."
            )
    return tuple(found.get(target) for target in targets)
