"""An optimiser's step as an op, with its state and the numbers of its group as inputs."""

import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from minigrad.compiler.formula import as_array
from minigrad.engine import Array, Created, Proxy, Spec, Tensor, active
from minigrad.kernels import by_rows, compiles
from minigrad.ops.registry import op
from minigrad.optim.state import COUNT, Entry, State, state_dtype
from minigrad.transforms.staging import Stager

Group = dict[str, Any]


class Rule(NamedTuple):
    """How to update one parameter.

    `formula(weight, grad, state, options, on)` returns the new weight, and puts new arrays in
    `state`. It is elementwise arithmetic, and branches on `on` alone, so it can be compiled.
    `maximize` and a coupled `weight_decay` are already in its `grad`.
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
        if "weight_decay" in self.on and "decoupled_weight_decay" not in self.on:
            grad = grad + options.weight_decay * weight
        new = self.formula(weight, grad, state, options, self.on)
        return new.astype(dtype) if is_narrow else new, *state.values()


def apply_rule(rule: Rule, numbers: list[float], weight: Array, grad: Array, *held: Any) -> Any:
    """The new weight and state. The count and the numbers are Python's, and so widen no float32."""
    if type(weight) is np.ndarray and compiles(4 * weight.size, weight):
        state, settings = dict(zip(rule.state, held)), dict(zip(rule.options, numbers))
        count = state.pop(COUNT, 0)
        arrays = [grad, *state.values(), weight]  # so that the results lie as the weight does
        new = by_rows(_on_rows, arrays, {"rule": rule, "count": float(count), **settings})
        if new is not None:
            new = [*new] if state else [new]
            if COUNT in rule.state:
                new.insert(1 + rule.state.index(COUNT), count + 1)
            return tuple(new)
    return rule(numbers, weight, grad, *held)


def _on_rows(grad: Array, *arrays: Array, rule: Rule, count: Array, **numbers: Array) -> Any:
    """The rule as a formula that takes and gives arrays alone."""
    *state, weight = arrays
    held = [count if name == COUNT else state.pop(0) for name in rule.state]
    new_weight, *new = rule(numbers.values(), weight, grad, *held)
    return new_weight, *(x for name, x in zip(rule.state, new) if name != COUNT)


@op(outputs=None, counted=False)
def update(numbers: Array, weight: Array, grad: Array, *state: Array, rule: Rule) -> Array:
    """The new weight and state of a parameter."""
    named = [*zip(rule.state, map(as_array, state))]
    if any(name != COUNT and x.shape != weight.shape for name, x in named):
        raise ValueError(
            "a parameter has changed its shape since the last step. Make a new optimiser."
        )
    held = [x.item() if name == COUNT else x for name, x in named]
    return apply_rule(rule, numbers.tolist(), weight, grad, *held)


@update.override("cupy")
def update_on_card(*inputs: Array, rule: Rule) -> Array:
    """The numbers and the count stay on the host."""
    return tuple(np.asarray(y) if type(y) is int else y for y in update.formula(*inputs, rule=rule))


@update.shape
def update_shape(numbers: Spec, weight: Spec, grad: Spec, *state: Spec, rule: Rule) -> Any:
    return weight, *state


class Numbers(Proxy):
    """The numbers of a parameter group, as they are whenever it is read."""

    def __init__(self, read: Callable[[], list[float]]) -> None:
        self.read, self.latest = read, (list[float](), np.zeros(0))

    def load(self) -> Array:
        if (numbers := [*map(float, self.read())]) != self.latest[0]:  # They seldom change.
            self.latest = numbers, np.array(numbers)
        return self.latest[1]


class Handles:
    """Makes an optimiser's Entries, and keeps them from step to step.

    Pickled optimisers name this class, so it stays in this file.
    """

    def __init__(self) -> None:
        self.made: dict[Tensor, tuple[object, list[Tensor]]] = {}  # with what they were made for
        self.stagers = list(active(Stager))

    def entries(self, optimizer: Any, p: Tensor, names: tuple[str, ...]) -> list[Tensor]:
        made_for, entries = self.made.get(p, (None, []))
        if made_for != (wanted := (weakref.ref(optimizer), names, p.shape, p.dtype, p.device)):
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
