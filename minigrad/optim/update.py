"""An optimiser's step as an op, with its state and the numbers of its group as inputs."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from minigrad.autograd.interpreter import active
from minigrad.autograd.op import Array
from minigrad.autograd.spec import Spec
from minigrad.autograd.tensor import Created, Proxy, Tensor
from minigrad.ops.registry import op
from minigrad.optim.state import COUNT, Entry, State, state_dtype
from minigrad.transforms.staging import Stager

Group = dict[str, Any]


class Rule(NamedTuple):
    """How to update one parameter.

    `formula(weight, grad, state, options, on)` returns the new weight, and puts new arrays in
    `state`. It is elementwise arithmetic, and branches on `on` alone, so it can be compiled.
    """

    formula: Callable[[Array, Array, State, Any, frozenset[str]], Array]
    options: tuple[str, ...]  # the names of the group's numbers
    on: frozenset[str]  # the options that are true, or not zero
    state: tuple[str, ...]  # the names of what it remembers

    def __call__(self, numbers: Any, weight: Array, grad: Array, *held: Array) -> tuple[Array, ...]:
        options, state = SimpleNamespace(), dict(zip(self.state, held))
        options.__dict__.update(zip(self.options, numbers))
        if COUNT in state:
            state[COUNT] = state[COUNT] + 1
        dtype = weight.dtype
        is_narrow = dtype.itemsize < 4
        if is_narrow:
            weight, grad = weight.astype(state_dtype(weight)), grad.astype(state_dtype(weight))
        grad = -grad if "maximize" in self.on else grad
        new = self.formula(weight, grad, state, options, self.on)
        return new.astype(dtype) if is_narrow else new, *state.values()


def apply_rule(rule: Rule, numbers: list[float], *inputs: Array) -> tuple[Array, ...]:
    """The new weight and state, from the weight, the gradient and the state as plain arrays.

    Every update that is not staged comes through here. The count is an int, and the numbers are
    Python's, which do not widen float32.
    """
    return rule(numbers, *inputs)


@op(outputs=None, counted=False)
def update(numbers: Array, weight: Array, grad: Array, *state: Array, rule: Rule) -> Array:
    """The new weight and state of a parameter."""
    held = [int(x) if name == COUNT else x for name, x in zip(rule.state, state)]
    if any(not isinstance(x, int) and x.shape != weight.shape for x in held):
        raise ValueError(
            "a parameter has changed its shape since the last step. Make a new optimiser."
        )
    return apply_rule(rule, numbers.tolist(), weight, grad, *held)


@update.shape
def update_shape(numbers: Spec, weight: Spec, grad: Spec, *state: Spec, rule: Rule) -> Any:
    return weight, *state


def decayed(weight: Array, grad: Array, options: Any, on: frozenset[str]) -> Array:
    return grad + options.weight_decay * weight if "weight_decay" in on else grad


class Numbers(Proxy):
    """The numbers of a parameter group, as they are whenever it is read."""

    def __init__(self, read: Callable[[], list[float]]) -> None:
        self.read = read

    def load(self) -> Array:
        return np.fromiter(map(float, self.read()), float)


class Handles:
    """Makes an optimiser's Entries, and keeps them from step to step.

    Pickled optimisers name this class, so it stays in this file.
    """

    def __init__(self) -> None:
        self.made: dict[Tensor, tuple[object, list[Tensor]]] = {}  # with what they were made for
        self.stagers = list(active(Stager))

    def entries(self, optimizer: Any, p: Tensor, names: tuple[str, ...]) -> list[Tensor]:
        made_for, entries = self.made.get(p, (None, []))
        if made_for != (wanted := (weakref.ref(optimizer), names, p.shape, p.dtype)):
            entries = [self.announce(Entry(optimizer, p, name)) for name in names]
            self.made[p] = wanted, entries
        return entries

    def announce(self, tensor: Tensor) -> Tensor:
        """An optimiser that a staged function makes is new at each call, and so is all it holds."""
        for stager in self.stagers:
            stager.note(Created(tensor))
        return tensor

    def __reduce__(self) -> tuple[Any, ...]:
        return Handles, ()  # a copy of the optimiser makes its own
