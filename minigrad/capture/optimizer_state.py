"""Reading and writing many Entries at once, straight in their optimisers' dicts.

One by one they would take longer than all the arithmetic of a small model's step. For that reason
too the counts of steps, which are kept as Python ints, go in and out of a program as one vector.
"""

from collections.abc import Mapping
from operator import getitem, setitem
from typing import Any

import numpy as np

from minigrad.autograd.spec import Spec
from minigrad.ops.assemble import _concatenate
from minigrad.ops.index import getitem as pick
from minigrad.ops.shape import _reshape
from minigrad.optim.update import Entry
from minigrad.transforms.graph import Node, Value

Changes = Mapping[Entry, tuple[Value, Value]]  # what each holds before a call, and after it


class Entries:
    """Those of one optimiser. A program takes them as `inputs`, and gives them as `outputs`."""

    def __init__(self, optimizer: Any, changes: Changes) -> None:
        self.optimizer, self.entries = optimizer, sorted(changes, key=lambda x: x.key == "step")
        self.parameters = [entry.parameter for entry in self.entries]
        self.keys = [entry.key for entry in self.entries]
        self.counts = slice(len(self.keys) - self.keys.count("step"), None)
        self.inputs, self.outputs = ([changes[x][k] for x in self.entries] for k in (0, 1))
        self.unpacking: list[Node] = []
        self.packing: list[Node] = []
        if "step" in self.keys:
            self._pack(self.inputs[self.counts], self.outputs[self.counts])

    def _pack(self, old: list[Value], new: list[Value]) -> None:
        before, after = (Value(Spec((len(old),), old[0].dtype)) for _ in range(2))
        cells = [Value(Spec((1,), count.dtype)) for count in new]
        self.unpacking = [
            Node(pick, [before], {"pattern": (k,)}, x, None) for k, x in enumerate(old)
        ]
        self.packing = [Node(_reshape, [x], {"shape": (1,)}, y, None) for x, y in zip(new, cells)]
        joining = {"axis": 0, "edges": tuple(range(len(cells) + 1))}
        self.packing.append(Node(_concatenate, cells, joining, after, None))
        self.inputs[self.counts], self.outputs[self.counts] = [before], [after]

    def read(self, converts: bool) -> list[Any]:
        """With `converts`, state of another dtype is made to fit, as an Entry itself would."""
        if converts:
            return self._packed([entry._array for entry in self.entries])
        states = map(self.optimizer.state.get, self.parameters)
        try:
            return self._packed([*map(getitem, states, self.keys)])
        except (KeyError, TypeError):  # there is no state yet, or a count is None
            return self.read(converts=True)

    def _packed(self, held: list[Any]) -> list[Any]:
        if self.packing:
            held[self.counts] = [np.fromiter(held[self.counts], int)]
        return held

    def write(self, arrays: list[Any]) -> None:
        state = self.optimizer.state
        if self.packing:
            arrays += arrays.pop().tolist()
        try:
            any(map(setitem, map(state.get, self.parameters), self.keys, arrays))
        except TypeError:  # there is no state yet
            for parameter, key, array in zip(self.parameters, self.keys, arrays):
                state.setdefault(parameter, {})[key] = array


def by_optimiser(changes: Changes) -> list[Entries]:
    found: dict[Any, dict[Entry, tuple[Value, Value]]] = {}
    for entry, change in changes.items():
        found.setdefault(entry.optimizer(), {})[entry] = change
    return [Entries(*each) for each in found.items()]
