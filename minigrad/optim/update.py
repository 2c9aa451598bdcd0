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
from minigrad.autograd.tensor import Created, Tensor
from minigrad.ops.registry import op
from minigrad.transforms.staging import Stager

State = dict[str, Any]  # an optimiser's memory of a parameter: arrays of its shape, and a count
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
        if "step" in state:
            state["step"] = state["step"] + 1
        dtype = weight.dtype
        is_narrow = dtype.itemsize < 4
        if is_narrow:
            weight, grad = weight.astype(state_dtype(weight)), grad.astype(state_dtype(weight))
        grad = -grad if "maximize" in self.on else grad
        new = self.formula(weight, grad, state, options, self.on)
        return new.astype(dtype) if is_narrow else new, *state.values()


def state_dtype(weight: Array) -> np.dtype[Any]:
    """At least float32: in float16 an `eps` and the squares of most gradients are zero."""
    dtype: np.dtype[Any] = weight.dtype
    return dtype if dtype.itemsize >= 4 else np.dtype(np.float32)


@op(outputs=None, counted=False)
def update(numbers: Array, weight: Array, grad: Array, *state: Array, rule: Rule) -> Array:
    """The new weight and state of a parameter."""
    held = []
    for name, value in zip(rule.state, state):
        if name != "step" and value.shape != weight.shape:
            raise ValueError(
                "a parameter has changed its shape since the last step. Make a new optimiser."
            )
        held.append(int(value) if name == "step" else value)
    return rule(numbers.tolist(), weight, grad, *held)  # Python's numbers do not widen float32


@update.shape
def update_shape(numbers: Spec, weight: Spec, grad: Spec, *state: Spec, rule: Rule) -> Any:
    return weight, *state


def decayed(weight: Array, grad: Array, options: Any, on: frozenset[str]) -> Array:
    return grad + options.weight_decay * weight if "weight_decay" in on else grad


class Numbers(Tensor):
    """The numbers of a parameter group, as they are whenever it is read."""

    def __init__(self, read: Callable[[], list[float]]) -> None:
        self.read = read

    @property
    def _array(self) -> Array:
        return np.fromiter(map(float, self.read()), float)


class Entry(Tensor):
    """One entry of a parameter's state, as a Tensor that can be written. It starts as zeros."""

    def __init__(self, optimizer: Any, parameter: Tensor, key: str) -> None:
        self.optimizer = weakref.ref(optimizer)  # a cycle would hold the state until a collection
        self.parameter, self.key = parameter, key
        shape, dtype = ((), int) if key == "step" else (parameter.shape, state_dtype(parameter))
        self.blank = np.broadcast_to(np.zeros((), dtype), shape)

    @property
    def _array(self) -> Array:
        optimizer = self.optimizer()
        state = optimizer.state.get(self.parameter) if optimizer is not None else None
        held = state.get(self.key) if state else None
        if held is None or isinstance(held, Spec):
            return self.blank if held is None else held
        # Any other object may only lend its array, which `jit` would then take for the state's own.
        return np.asarray(held).astype(self.blank.dtype, copy=type(held) is not np.ndarray)

    @_array.setter
    def _array(self, array: Array) -> None:
        if (optimizer := self.optimizer()) is None:
            return
        state = optimizer.state.setdefault(self.parameter, {})
        if array is not self.blank:
            is_count = self.key == "step" and not isinstance(array, Spec)
            state[self.key] = int(array) if is_count else array
            return
        state.pop(self.key, None)  # a write has been taken back
        if not state:
            del optimizer.state[self.parameter]


class Handles:
    """Makes an optimiser's Numbers and Entries, and keeps the Entries from step to step."""

    def __init__(self) -> None:
        self.made: dict[Tensor, tuple[object, list[Tensor]]] = {}  # with what they were made for
        self.stagers = list(active(Stager))

    def numbers(self, read: Callable[[], list[float]]) -> Tensor:
        return self.announce(Numbers(read))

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
