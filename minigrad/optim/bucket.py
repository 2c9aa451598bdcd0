"""Updating small parameters together, since a call to NumPy costs more than their arithmetic."""

from collections.abc import Callable, Mapping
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

    The arrays in each parameter's own state are views of the long ones here.
    """

    def __init__(self, params: list[Tensor], states: list[State]) -> None:
        self.params, self.states = params, states
        self.dtype, self.shapes = params[0].dtype, [p.shape for p in params]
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
                self.state[name] = np.concatenate(parts, axis=None, dtype=self.dtype)
        self._share({})

    def step(self, update: Update, group: Group) -> None:
        weight = _join([p._data for p in self.params])
        grad = _join([p._grad._data for p in self.params if p._grad is not None])
        before = self.state.copy()
        weight = update(weight, grad, self.state, group)
        self._share(before)
        for p, place, shape in zip(self.params, self.places, self.shapes):
            p._set(_data=weight[place].reshape(shape))

    def is_current(self, states: Mapping[Tensor, State]) -> bool:
        """Whether the parameters and their states are still as the last step left them."""
        for p, shape, own, shared in zip(self.params, self.shapes, self.states, self.shared):
            if states.get(p) is not own or p._data.shape != shape or p._data.dtype != self.dtype:
                return False
            if [*map(id, own.values())] != [*map(id, shared.values())]:
                return False
        return True

    def _share(self, before: State) -> None:
        """Hand each parameter its part of what is new in the state."""
        for name, value in self.state.items():
            if value is before.get(name):
                continue
            is_array = isinstance(value, np.ndarray)
            for state, place, shape in zip(self.states, self.places, self.shapes):
                state[name] = value[place].reshape(shape) if is_array else value
        self.shared = [state.copy() for state in self.states]


def _join(arrays: list[Array]) -> Array:
    return arrays[0].ravel() if len(arrays) == 1 else np.concatenate(arrays, axis=None)


def sort_into_buckets(params: list[Tensor], states: Mapping[Tensor, State]) -> list[Bucket]:
    kinds: dict[object, list[Tensor]] = {}
    for p in params:
        kind = (p.dtype, states[p].get("step"), *sorted(states[p])) if p.size <= SMALL else id(p)
        kinds.setdefault(kind, []).append(p)
    return [Bucket(members, [states[p] for p in members]) for members in kinds.values()]
