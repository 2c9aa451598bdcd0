"""Reading and writing many Entries at once, straight in their optimisers' dicts.

One by one they would take longer than all the arithmetic of a small model's step.
"""

from collections.abc import Iterable
from operator import getitem, setitem
from typing import Any

import numpy as np

from minigrad.optim.update import Entry


class Entries:
    """Those of one optimiser."""

    def __init__(self, optimizer: Any, entries: Iterable[Entry]) -> None:
        self.optimizer, self.entries = optimizer, sorted(entries, key=lambda x: x.key == "step")
        self.parameters = [entry.parameter for entry in self.entries]
        self.owners = [*dict.fromkeys(self.parameters)]
        self.keys = [entry.key for entry in self.entries]
        self.counts = slice(len(self.keys) - self.keys.count("step"), None)  # kept as Python ints

    def read(self) -> list[Any]:
        try:
            held = [*map(getitem, map(self.optimizer.state.get, self.parameters), self.keys)]
        except (KeyError, TypeError):  # there is no state yet
            return [entry._array for entry in self.entries]
        held[self.counts] = map(np.array, held[self.counts])
        return held

    def write(self, arrays: list[Any]) -> None:
        arrays[self.counts], state = map(int, arrays[self.counts]), self.optimizer.state
        for parameter in self.owners:
            if parameter not in state:
                state[parameter] = {}
        any(map(setitem, map(state.get, self.parameters), self.keys, arrays))


def by_optimiser(tensors: Iterable[Any]) -> list[Entries]:
    found: dict[Any, list[Entry]] = {}
    for tensor in tensors:
        if isinstance(tensor, Entry):
            found.setdefault(tensor.optimizer(), []).append(tensor)
    return [Entries(*each) for each in found.items()]
