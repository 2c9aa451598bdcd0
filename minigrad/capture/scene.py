"""Scene: what the step has written by the time of a user's forward.

A program hands its outputs over only at its end. But a forward may read anything, by any way and
from any thread, so the step's earlier writes are really made before it runs. Their arrays are
outputs of the program too.
"""

from collections.abc import Mapping
from typing import Any

from minigrad.capture.checks import Check, stores_tensors
from minigrad.capture.commit import Commit
from minigrad.capture.contents import snapshot
from minigrad.capture.stage import Tracer
from minigrad.engine import ARRAY, Tensor
from minigrad.frontend import tensors_in
from minigrad.transforms.graph import Value


class Scene:
    """Made while staging. `broken` has the places that the step has changed so far."""

    def __init__(self, tracer: Tracer, broken: list[Check]) -> None:
        self.places, self.stores = broken, [*filter(stores_tensors, broken)]
        self.settings = [snapshot(check) for check in broken if not stores_tensors(check)]
        stored = tensors_in(([check.now() for check in self.stores], tracer.written_grads()))
        everyone = dict.fromkeys((*tracer.before, *stored))
        made = [x for x in everyone if id(x) in tracer.created]
        self.tensors: list[Any] = [x for x in everyone if id(x) not in tracer.created]
        self.fields = [(k, name) for k, was in enumerate(tracer.before.values()) for name in was]
        commit = Commit({x: k for k, x in enumerate((*self.tensors, *made))}, len(self.tensors))
        written = [x for x, was in tracer.before.items() if ARRAY in was]
        self.values = commit.repeat_writes(tracer, written, made, self.stores)
        self.commit = commit.returning(None)

    def use_rows(self, rows: Mapping[Tensor, int]) -> None:
        """The Tensors in a Replay's table may differ from call to call."""
        self.tensors = [rows.get(x, x) for x in self.tensors]

    def tensors_in(self, table: list[Tensor]) -> list[Any]:
        return [table[x] if type(x) is int else x for x in self.tensors]

    def show(self, table: list[Tensor], arrays: Mapping[Value, Any]) -> None:
        self.commit(self.tensors_in(table), [*map(arrays.__getitem__, self.values)])
        for put_in_place in self.settings:
            put_in_place()
