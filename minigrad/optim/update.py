"""An optimiser's step as an op, with its state and the numbers of its group as inputs."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from minigrad.autograd.op import Array
from minigrad.autograd.spec import Spec
from minigrad.autograd.tensor import Tensor
from minigrad.ops.registry import op

State = dict[str, Any]  # an optimiser's memory of a parameter: arrays of its shape, and a count
Group = dict[str, Any]


class Rule(NamedTuple):
    """How to update one parameter.

    `formula(weight, grad, state, options, on)` returns the new weight, and puts new arrays in
    `state`. It is arithmetic on whole arrays, and branches on `on` alone, so it can be compiled.
    """

    formula: Callable[[Array, Array, State, Any, frozenset[str]], Array]
    options: tuple[str, ...]  # the names of the group's numbers
    on: frozenset[str]  # the options that are true, or not zero
    state: tuple[str, ...]  # the names of what it remembers

    def __call__(self, numbers: Any, weight: Array, grad: Array, *held: Array) -> tuple[Array, ...]:
        options, state = SimpleNamespace(**dict(zip(self.options, numbers))), {}
        for name, value in zip(self.state, held):
            state[name] = value + 1 if name == "step" else value
        dtype, wide = weight.dtype, state_dtype(weight)
        if wide != dtype:
            weight, grad = weight.astype(wide), grad.astype(wide)
        new = self.formula(
            weight, -grad if "maximize" in self.on else grad, state, options, self.on
        )
        return new if wide == dtype else new.astype(dtype), *state.values()


def state_dtype(weight: Array) -> np.dtype[Any]:
    """At least float32: in float16 an `eps` and the squares of most gradients are zero."""
    return np.promote_types(weight.dtype, np.float32)


@op(outputs=None, counted=False)
def update(numbers: Array, weight: Array, grad: Array, *state: Array, rule: Rule) -> Array:
    # As Python numbers, these do not widen float32.
    held = (int(x) if name == "step" else x for name, x in zip(rule.state, state))
    return rule(numbers.tolist(), weight, grad, *held)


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
        return np.array(self.read(), np.float64)


class Entry(Tensor):
    """One entry of a parameter's state, as a Tensor that can be written. It starts as zeros."""

    def __init__(self, optimizer: Any, parameter: Tensor, key: str) -> None:
        self.optimizer, self.parameter, self.key = optimizer, parameter, key
        shape, dtype = ((), int) if key == "step" else (parameter.shape, state_dtype(parameter))
        self.blank = np.broadcast_to(np.zeros((), dtype), shape)
        self.made_for = parameter.shape, parameter.dtype

    def fits(self, parameter: Tensor) -> bool:
        return self.made_for == (parameter.shape, parameter.dtype)

    @property
    def _array(self) -> Array:
        state = self.optimizer.state.get(self.parameter)
        held = state.get(self.key) if state else None
        if held is None or isinstance(held, Spec):
            return self.blank if held is None else held
        return np.asarray(held, self.blank.dtype)

    @_array.setter
    def _array(self, array: Array) -> None:
        state = self.optimizer.state[self.parameter]
        if array is not self.blank:
            is_count = self.key == "step" and not isinstance(array, Spec)
            state[self.key] = int(array) if is_count else array
            return
        state.pop(self.key, None)  # a write has been taken back
        if not state:
            del self.optimizer.state[self.parameter]
