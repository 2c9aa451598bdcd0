"""Updating small parameters together, since a call to NumPy costs more than their arithmetic."""

from collections.abc import Callable, Mapping
from itertools import chain, repeat
from operator import is_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minigrad.autograd.tensor import Tensor

Array = NDArray[Any]
State = dict[str, Any]  # an optimiser's memory of a parameter: arrays of its shape, and a count
Group = dict[str, Any]
Update = Callable[[Array, Array, State, Group], Array]

SMALL = 1 << 14  # A parameter with more values than this is not worth copying into a row.


class Bucket:
    """Parameters that have come equally far, laid end to end as if they were one.

    After a step, each parameter's array and those in its state are views of the long ones here.
    """

    def __init__(self, params: list[Tensor], states: list[State]) -> None:
        self.params, self.states = params, states
        self.weight, self.shapes = _join([p.data for p in params]), [p.shape for p in params]
        ends = np.cumsum([p.size for p in params]).tolist()
        self.places = [slice(end - p.size, end) for p, end in zip(params, ends)]
        self.state = dict(states[0])
        for name, value in states[0].items():
            if isinstance(value, np.ndarray):
                parts = [state[name] for state in states]
                if [part.shape for part in parts] != self.shapes:
                    raise ValueError(
                        "step: a parameter has changed its shape since the last step. "
                        "Make a new optimiser."
                    )
                self.state[name] = np.concatenate(parts, axis=None, dtype=self.weight.dtype)
        self._share({})

    def step(self, update: Update, group: Group) -> None:
        before = self.state.copy()
        grad = _join([p._grad._data for p in self.params if p._grad is not None])
        self.weight = update(self.weight, grad, self.state, group)
        for p, array in zip(self.params, self._split(self.weight)):
            p._data = array
        self._share(before)

    def is_current(self, states: Mapping[Tensor, State]) -> bool:
        """Whether the parameters and their states still hold what the last step left there."""
        held = self._held([*map(states.get, self.params, repeat({}))])
        return len(held) == len(self.left) and all(map(is_, held, self.left))

    def _held(self, states: list[State]) -> list[object]:
        arrays = [p._data for p in self.params]
        return [*arrays, *states, *chain.from_iterable(map(dict.values, states))]

    def _split(self, row: Array) -> list[Array]:
        return [row[place].reshape(shape) for place, shape in zip(self.places, self.shapes)]

    def _share(self, before: State) -> None:
        """Hand each parameter its part of what is new in the state."""
        for name, value in self.state.items():
            if value is not before.get(name):
                parts = self._split(value) if isinstance(value, np.ndarray) else repeat(value)
                for state, part in zip(self.states, parts):
                    state[name] = part
        self.left = self._held(self.states)


def _join(arrays: list[Array]) -> Array:
    return arrays[0].ravel() if len(arrays) == 1 else np.concatenate(arrays, axis=None)


def sort_into_buckets(params: list[Tensor], states: Mapping[Tensor, State]) -> list[Bucket]:
    kinds: dict[object, list[Tensor]] = {}
    for p in params:
        kind = (p.dtype, states[p].get("step"), *sorted(states[p])) if p.size <= SMALL else id(p)
        kinds.setdefault(kind, []).append(p)
    return [Bucket(members, [states[p] for p in members]) for members in kinds.values()]
