"""Tracing a NaN back to the op that made it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from minigrad import engine
from minigrad.engine import AnyOp, Array, Passed, Record, Seeds, Spec, Targets, Tensor
from minigrad.frontend import Line, user_line
from minigrad.transforms.tape import Watcher, arrays_of


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """A block in which `backward` raises if a NaN reaches the loss or a gradient, naming its cause.

    >>> x = mg.Tensor(0.0, requires_grad=True)
    >>> with mg.detect_anomaly():
    ...     (mg.sqrt(x) ** 2).backward()
    Traceback (most recent call last):
    FloatingPointError: backward: a NaN ... made by the backward rule of sqrt, ...
    """
    with NanTracker():
        yield


class NanTracker(Watcher):
    """Follows every NaN, because most are harmless: only one that gets somewhere is reported."""

    def __init__(self) -> None:
        self.lines: WeakKeyDictionary[Record, Line] = WeakKeyDictionary()
        self.origins: dict[str, int] = {}  # how a NaN was made -> its number, from 1
        # For a result with NaN in it: the origin of each cell, 0 where the cell is a number.
        self.marks: WeakKeyDictionary[Record, Array] = WeakKeyDictionary()
        self.in_gradient: WeakKeyDictionary[Record, int] = WeakKeyDictionary()

    def number(self, origin: str) -> int:
        return self.origins.setdefault(origin, len(self.origins) + 1)

    def at(self, record: Record) -> str:
        module = f" in the module {record.module}" if record.module else ""
        return f"{module}, called at {self.lines.get(record, 'a line outside this block')}"

    def on_op(self, record: Record, inputs: Sequence[Any], result: Any) -> None:
        self.lines[record] = user_line()
        op = cast(AnyOp, record.op)
        for y in op.each(result):
            if _has_nan(engine.array_of(y)):
                marks = self.trace(record, op, arrays_of(op, inputs), engine.to_host(y.data))
                self.marks[engine.record_of(y) or record] = marks

    def trace(self, record: Record, op: AnyOp, inputs: Sequence[Any], out: Array) -> Array:
        """The origin of each NaN in an output."""
        marks = {k: self.origins_of(record, k, x) for k, x in enumerate(inputs) if _has_nan(x)}
        carried = np.where(np.isnan(out), _carry(record, op, inputs, marks), 0)
        made = np.isnan(out) & (carried == 0)
        if made.any():
            given = _values_at(made, inputs) if op.elementwise else ""
            origin = f"It was made by {op.name}{given}{self.at(record)}"
            carried = np.where(made, self.number(origin), carried)
        return carried

    def origins_of(self, record: Record, index: int, value: Array) -> Array:
        """The origins of one input. A NaN without one was in the data from the start."""
        parent = record.parents[index]
        if parent is not None and parent in self.marks:
            return self.marks[parent]
        assert record.op is not None
        name = (parent and parent.name) or record.op.signature.input_name(index)
        origin = f"It was already in the input {name!r} of {record.op.name}{self.at(record)}"
        return np.isnan(value) * self.number(origin)

    def note(self, event: object) -> None:
        super().note(event)
        if not isinstance(event, Passed) or not (op := event.record.op):
            return
        record, parent = event.record, event.record.sources[event.position]
        with engine.override(phase="uncounted"):
            given = (*op.each(event.grad), engine.dense(event.input_grad))
        arrays = (engine.array_of(x) if isinstance(x, Tensor) else x for x in given)
        *grads, input_grad = map(engine.to_host, arrays)
        if _has_nan(input_grad):
            grad = next(filter(_has_nan, grads), grads[0])
            origin = self.blame_rule(record, op, grad, input_grad)
            self.in_gradient.setdefault(engine.call_of(parent), origin)

    def blame_rule(self, record: Record, op: AnyOp, grad: Array, input_grad: Array) -> int:
        cellwise = op.elementwise and input_grad.shape == grad.shape
        cells = np.isnan(input_grad) if cellwise else np.ones(grad.shape, bool)
        if _has_nan(grad[cells]):
            origin = f"Infinite gradients cancelled at the result of {op.name}{self.at(record)}"
            return self.in_gradient.get(record) or self.number(origin)
        # The rule may have read a NaN that the forward pass made and then left behind.
        for source in (record, *record.parents):
            if source is not None and source in self.marks:
                marks = self.marks[source]
                marks = marks[cells] if cellwise and marks.shape == cells.shape else marks
                if marks.any():
                    return int(marks[marks > 0].min())
        return self.number(f"It was made by the backward rule of {op.name}{self.at(record)}")

    def sweep(self, seeds: Seeds, targets: Targets, retain_graph: bool) -> dict[Record, Tensor]:
        found = super().sweep(seeds, targets, retain_graph)
        in_gradient, self.in_gradient = self.in_gradient, WeakKeyDictionary()
        origins = ["", *self.origins]
        for root, _ in seeds:
            if root in self.marks:
                marks = self.marks[root]
                raise _anomaly("the loss", origins[int(marks[marks > 0].min())])
            if root.value is not None and np.isnan(root.value).any():
                raise _anomaly("the loss", "Run the forward pass inside the block to trace it.")
        for record, grad in found.items():
            if _has_nan(engine.array_of(grad)):
                cancelled = f"Infinite gradients of opposite sign were added up for {record}."
                where = f"the gradient of {record.name!r}" if record.name else "a gradient"
                raise _anomaly(where, origins[in_gradient.get(record, 0)] or cancelled)
        return found


def _anomaly(where: str, origin: str) -> FloatingPointError:
    return FloatingPointError(f"backward: a NaN reached {where}. {origin}")


def _has_nan(value: Any) -> bool:
    return value is not None and not isinstance(value, Spec) and bool(np.isnan(value).any())


def _carry(record: Record, op: AnyOp, inputs: Sequence[Any], marks: dict[int, Array]) -> Array:
    """For each cell of the output, the origin of a NaN that fed it, or 0."""
    if not marks:
        return 0
    if op.moves and op.outputs == 1:  # it moves the marks just as it moved the values
        with suppress(Exception), np.errstate(all="ignore"):
            marked = [marks[k] * 1.0 if k in marks else x for k, x in enumerate(inputs)]
            moved = op.forward(*marked, **record.settings)
            return np.nan_to_num(moved[0] if op.saves else moved)
    if op.elementwise:
        with suppress(ValueError):
            return np.max([np.broadcast_to(m, record.shape) for m in marks.values()], axis=0)
    return min(m[m > 0].min() for m in marks.values() if m.any())


def _values_at(cells: Array, inputs: Sequence[Any]) -> str:
    """The inputs at the first of `cells`, as in "(0, inf)"."""
    with suppress(ValueError):
        values = [np.broadcast_to(x, cells.shape)[cells][0] for x in inputs if x is not None]
        return f"({', '.join(f'{value:.6g}' for value in values)})"
    return ""
