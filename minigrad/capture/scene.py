"""Scene: what the step has written by the time of a user's forward.

A program hands its outputs over only at its end. But a forward may read anything, by any way and
from any thread, so the step's earlier writes are really made before it runs.
"""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

from minigrad.capture.checks import Check, stores_tensors
from minigrad.capture.commit import Commit, Made
from minigrad.capture.contents import Action, do_all, snapshot
from minigrad.capture.stage import Tracer
from minigrad.engine import ARRAY, Tensor
from minigrad.frontend import tensors_in
from minigrad.transforms.graph import Value


class Outputs(dict[tuple[Value, int], int]):
    """Those of a program, numbered. Two Tensors that get the same Value each get an output."""

    def number(self, values: list[Value]) -> list[int]:
        copies, numbers = Counter[Value](), []
        for value in values:
            numbers.append(self.setdefault((value, copies[value]), len(self)))
            copies[value] += 1
        return numbers


class Scene:
    """Made while staging. `places` are those that the step has changed so far.

    It adds the arrays that it needs to `outputs`.
    """

    def __init__(self, tracer: Tracer, places: list[Check], outputs: Outputs, made: Made) -> None:
        self.places, self.stores = places, [*filter(stores_tensors, places)]
        self.snapshots = [snapshot(check) for check in places if not stores_tensors(check)]
        stored = tensors_in(([check.now() for check in self.stores], tracer.written_grads()))
        everyone = dict.fromkeys((*tracer.before, *stored))
        self.made = [x for x in everyone if id(x) in tracer.created]
        self.old: list[Any] = [x for x in everyone if id(x) not in tracer.created]
        self.fields = [(k, name) for k, was in enumerate(tracer.before.values()) for name in was]
        commit = Commit({x: k for k, x in enumerate((*self.old, *self.made))}, len(self.old), made)
        written = [x for x, was in tracer.before.items() if ARRAY in was]
        values = commit.repeat_writes(tracer, written, self.made, self.stores)
        self.numbers = outputs.number(values)
        self.commit = commit.returning(None)

    def use_rows(self, rows: Mapping[Tensor, int]) -> None:
        """A Tensor in a Replay's table may be another at each call, so only its row is kept."""
        self.old, self.made = [rows.get(x, x) for x in self.old], []

    def show(self, table: list[Tensor], outputs: list[Any]) -> None:
        self.commit(self._tensors(table), [*map(outputs.__getitem__, self.numbers)])
        do_all(self.snapshots)

    def save_tensors(self, table: list[Tensor]) -> list[Action]:
        """What puts back all that it writes to Tensors, as that is now."""
        tensors = self._tensors(table)
        fields = ((tensors[k], name) for k, name in self.fields)
        return [partial(setattr, x, name, getattr(x, name)) for x, name in fields]

    def _tensors(self, table: list[Tensor]) -> list[Any]:
        return [table[x] if type(x) is int else x for x in self.old]
