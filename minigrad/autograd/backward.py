"""The ways into the sweep: `Tensor.backward`, `autograd.grad`, and a rehearsal for counting."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from minigrad.autograd.modes import modes, switch
from minigrad.autograd.protocols import read_only
from minigrad.autograd.registry import implements
from minigrad.autograd.spec import same, same_shape, spec_of
from minigrad.autograd.sweep import sweep
from minigrad.autograd.tape import Record, Tape, history
from minigrad.autograd.tensor import Tensor, as_tensor, wrap

_accumulating = threading.Lock()  # threads may share a leaf


def _renew_lock() -> None:
    global _accumulating
    _accumulating = threading.Lock()


if hasattr(os, "register_at_fork"):  # the thread that holds it may not exist in a forked child
    os.register_at_fork(after_in_child=_renew_lock)


def gradients(
    outputs: Sequence[Tensor],
    grads: Sequence[Any],
    targets: Collection[Record] | None,
    retain_graph: bool | None,
    create_graph: bool,
) -> dict[Record, Tensor]:
    """Sweep from `outputs`, and give each gradient found as a Tensor that owns its array."""
    seeds: list[tuple[Record, Any]] = [
        _seed(y, grad, create_graph) for y, grad in zip(outputs, grads)
    ]
    roots = [record for record, _ in seeds]
    retain_graph = create_graph if retain_graph is None else retain_graph
    observers = () if modes.shapes_only else modes.observers
    recorded = create_graph or modes.shapes_only
    if not recorded:
        seeds = [(record, read_only(grad._data)) for record, grad in seeds]
        tapes = tuple(observer for observer in observers if isinstance(observer, Tape))
        if tapes:  # work on arrays leaves no records, so the tapes are shown a rehearsal
            with switch(observers=tapes):
                rehearse(roots, targets)

    if modes.shapes_only and modes.undo is not None:  # an estimate must not free a real graph
        modes.undo += [partial(setattr, r, "kept", r.kept) for r in history(roots) if r.kept]

    watching = modes.observers if recorded else ()
    with switch(
        grad_enabled=create_graph,
        observers=watching,
        phase="backward",
        module="",
        slice_writes=None,
    ):
        with np.errstate(all="ignore"):
            found = sweep(seeds, targets, retain_graph, observers)
        for observer in observers:
            observer.on_sweep(roots, found)
        return {record: _owning(grad) for record, grad in found.items()}


def rehearse(roots: Sequence[Record], targets: Collection[Record] | None = None) -> None:
    """Sweep on stand-ins, so that open tapes can count the work. The graph is left as it was."""
    with switch(shapes_only=True, grad_enabled=False, phase="backward", module=""):
        sweep([(root, wrap(root.spec)) for root in roots], targets, retain_graph=True)


def _owning(grad: Any) -> Tensor:
    if isinstance(grad, Tensor):
        return grad.copy() if modes.grad_enabled else grad
    # An array that is still writable has come straight from a rule, and is nobody else's.
    tensor = wrap(grad if grad.flags.writeable else grad.copy("K"))
    tensor._off_tape = True
    return tensor


def _seed(output: Tensor, grad: Any, create_graph: bool) -> tuple[Record, Tensor]:
    if not isinstance(output, Tensor) or not output.requires_grad:
        raise RuntimeError(
            "backward: this result does not require a gradient. Make an input with "
            "requires_grad=True, and compute outside mg.no_grad()."
        )
    if grad is None:
        if not same(output.size, 1):
            raise ValueError(
                f"backward: expected a single number, got shape {output.shape}. "
                "Call .sum() first, or pass the gradient to start from."
            )
        ones = spec_of(output) if modes.shapes_only else np.ones(output.shape, output.dtype)
        return output._place(), wrap(ones)
    grad = as_tensor(grad)
    if not same_shape(grad.shape, output.shape):
        raise ValueError(
            f"backward: expected a gradient of shape {output.shape}, got {grad.shape}."
        )
    with switch(grad_enabled=create_graph):
        return output._place(), grad if grad.dtype == output.dtype else grad.astype(output.dtype)


@implements("Tensor.backward")
def backward(output: Tensor, grad: Any, retain_graph: bool | None, create_graph: bool) -> None:
    # Nothing is added until the sweep is through, so a failed one leaves every `.grad` as it was.
    found = gradients([output], [grad], None, retain_graph, create_graph)
    with _accumulating:
        for record, new in found.items():
            owner = record.owner() if record.owner else None
            if owner is None or not owner._requires_grad:  # gone, or frozen since
                continue
            if owner._record is not record and spec_of(owner) != record.spec:
                continue  # it has been given other data since
            if owner._grad is not None:
                with switch(grad_enabled=create_graph, observers=()), np.errstate(all="ignore"):
                    new = owner._grad + new
            owner._set(_grad=new)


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
    targets = [x._place() for x in inputs]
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
