"""How an optimiser's state is laid out, which no other file needs to know.

`optimizer.state[parameter]` is a dict, as in PyTorch. Under "step" it has a Python int, and under
each other name an array of the parameter's shape. What is missing counts as zeros.
"""

import weakref
from collections.abc import Iterable
from operator import getitem, setitem
from typing import Any

import numpy as np

from minigrad.engine import CPU, Array, Proxy, Spec, Tensor, device_of, on_card, to_device, to_host

State = dict[str, Any]
COUNT = "step"


def state_dtype(weight: Array) -> np.dtype[Any]:
    """At least float32: in float16 an `eps` and the squares of most gradients are zero."""
    dtype: np.dtype[Any] = weight.dtype
    return dtype if dtype.itemsize >= 4 else np.dtype(np.float32)


def read_state(state: State, names: Iterable[str], weight: Array) -> list[Any]:
    """These entries of a parameter's state, each as an int or as an array that suits `weight`."""
    entries, dtype = [], state_dtype(weight)
    for name in names:
        held = state.get(name)
        if name == COUNT:
            held = int(held or 0)
        elif held is None:
            held = to_device(np.zeros(weight.shape, dtype), device_of(weight))
        elif type(held) is not type(weight) or held.dtype != dtype:
            if (type(held) is not np.ndarray and not on_card(held)) or held.dtype != dtype:
                # A copy: an object may only lend its array, which `jit` would take for its own.
                held = np.asarray(to_host(held)).astype(dtype)
            held = to_device(held, device_of(weight))
        entries.append(held)
    return entries


class Entry(Proxy):
    """One entry of a parameter's state, as a Tensor that can be written."""

    def __init__(self, optimizer: Any, parameter: Tensor, key: str) -> None:
        self.optimizer = weakref.ref(optimizer)  # a cycle would hold the state until a collection
        self.parameter, self.key = parameter, key
        shape, dtype = ((), int) if key == COUNT else (parameter.shape, state_dtype(parameter))
        zero = to_device(np.zeros((), dtype), CPU if key == COUNT else parameter.device)
        self.missing = np.broadcast_to(zero, shape)

    def load(self) -> Array:
        optimizer = self.optimizer()
        state = optimizer.state.get(self.parameter) if optimizer is not None else None
        if not state or (held := state.get(self.key)) is None:
            return self.missing
        if not isinstance(held, Spec):
            (held,) = read_state(state, [self.key], self.missing)
        return np.asarray(held) if type(held) is int else held

    def store(self, array: Array) -> None:
        if (optimizer := self.optimizer()) is None:
            return
        state = optimizer.state.setdefault(self.parameter, {})
        if array is not self.missing:
            is_count = self.key == COUNT and not isinstance(array, Spec)
            state[self.key] = int(array) if is_count else array
            return
        state.pop(self.key, None)  # a write has been rolled back
        if not state:
            del optimizer.state[self.parameter]


class Entries:
    """Many Entries of one optimiser, read and written at once: the arrays, then the counts.

    One by one they would take longer than all the arithmetic of a small model's step. For that
    reason too the counts, if there are any, come and go as one vector.
    """

    def __init__(self, optimizer: Any, entries: list[Entry]) -> None:
        self.optimizer = optimizer
        self.arrays = [entry for entry in entries if entry.key != COUNT]
        self.counts = [entry for entry in entries if entry.key == COUNT]
        self._parameters = [entry.parameter for entry in self.arrays + self.counts]
        self._keys = [entry.key for entry in self.arrays + self.counts]
        self._count_part = slice(len(self.arrays), None)

    def read(self, converts: bool) -> list[Any]:
        """With `converts`, state of another type is made to fit, as an Entry itself would."""
        self._states = [*map(self.optimizer.state.get, self._parameters)]  # which `write` fills
        if converts:
            return self._packed([entry.load() for entry in self.arrays + self.counts])
        try:
            return self._packed([*map(getitem, self._states, self._keys)])
        except (KeyError, TypeError):  # there is no state yet, or a count is None
            return self.read(converts=True)

    def _packed(self, held: list[Any]) -> list[Any]:
        if self.counts:
            held[self._count_part] = [np.fromiter(held[self._count_part], int)]
        return held

    def write(self, arrays: list[Any]) -> None:
        if self.counts:
            arrays += arrays.pop().tolist()
        try:
            any(map(setitem, self._states, self._keys, arrays))
        except TypeError:  # there is no state yet
            for parameter, key, array in zip(self._parameters, self._keys, arrays):
                self.optimizer.state.setdefault(parameter, {})[key] = array


def by_optimizer(entries: Iterable[Entry]) -> list[Entries]:
    found: dict[Any, list[Entry]] = {}
    for entry in entries:
        found.setdefault(entry.optimizer(), []).append(entry)
    return [Entries(*each) for each in found.items()]
