"""The backward sweep, one record at a time."""

import base64
from collections import UserList
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from minigrad import engine
from minigrad.engine import Evaluator, Interpreter, Passed, Record, Tensor
from minigrad.frontend import expect_type
from minigrad.frontend.table import Table, Tabular
from minigrad.transforms.sandbox import Rollback
from minigrad.viz import dot, labels
from minigrad.viz.drawing import MAX_BOXES, Drawing
from minigrad.viz.graph import arrange, bounded_history
from minigrad.viz.tables import abridge

HEADER = ("step", "record", "its gradient", "sends", "to", "which now has")


class Arrival(NamedTuple):
    """A rule of `sender`, given `grad`, sent `share` to `receiver`, which then had `total`."""

    sender: Record
    grad: Any
    receiver: Record
    share: Any
    total: Any


class _ArrivalRecorder(Interpreter):
    records_all = True

    def __init__(self) -> None:
        self.arrivals: list[Arrival] = []
        self.totals: dict[Record, Any] = {}

    def note(self, event: object) -> None:
        if not isinstance(event, Passed):
            return
        record, share = event.record, engine.dense(event.input_grad)
        parent = record.sources[event.position]
        grad = event.grad[0] if record.outputs else event.grad
        total = np.asarray(self.totals[parent] + share) if parent in self.totals else share
        self.totals[parent] = total
        self.arrivals.append(Arrival(record, grad, parent, share, total))


class Step(Tabular):
    """One record's turn: its gradient is complete, and its rules pass it on to its inputs."""

    def __init__(self, number: int, sweep: list[list[Arrival]], names: dict[Record, str]) -> None:
        self.number, self.arrivals = number, sweep[number]
        self.record, self.grad = self.arrivals[0].sender, self.arrivals[0].grad
        self._sweep, self._names = sweep, names

    def draw(self) -> Drawing:
        """The graph just after this step, with every gradient that has arrived so far."""
        first = self._sweep[0][0]
        grads = {first.sender: first.grad}
        for arrivals in self._sweep[: self.number + 1]:
            grads.update({arrival.receiver: arrival.total for arrival in arrivals})
        words = {record: _describe(grad) for record, grad in grads.items()}
        receivers = {arrival.receiver for arrival in self.arrivals}
        moment = dot.SweepState(self._names, words, self.record, receivers)
        return Drawing(dot.write(arrange(list(self._names), None, MAX_BOXES), None, moment))

    def _rows(self) -> list[list[str]]:
        names = self._names
        call = f"{names[self.record]} = {labels.call(self.record, names.__getitem__)}"
        lead = [str(self.number), call, _describe(self.grad)]
        rows: list[list[str]] = []
        for arrival in self.arrivals:
            sent = [_describe(arrival.share), names[arrival.receiver], _describe(arrival.total)]
            rows.append([*(["", "", ""] if rows else lead), *sent])
        return rows

    def _table(self) -> Table:
        return Steps([self])._table()

    def _repr_html_(self) -> str:
        table, svg = super()._repr_html_(), self.draw()._repr_svg_()
        if svg is None:
            return table
        source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
        return f'{table}<img src="{source}" alt="The graph at this step" style="max-width:100%">'


class Steps(Tabular, UserList[Step]):
    """The steps of one sweep, in the order they ran. Shows as a table."""

    def _table(self) -> Table:
        return Table(HEADER, abridge(self.data, Step._rows, len(HEADER)), labels=len(HEADER))


def _describe(grad: Any) -> str:
    if grad.size <= engine.PREVIEW_SIZE:
        return labels.numbers(grad.tolist())
    return f"{grad.shape}, up to {labels.numbers(float(np.abs(grad).max()))}"


def backward_steps(y: Tensor, grad: Any = None) -> Steps:
    """What `y.backward(grad)` would do, one record at a time. Nothing is changed or freed.

    The result is a sequence, and shows as a table. One step shows as its rows and a picture.

    >>> x = mg.Tensor(3.0, requires_grad=True, name="x")
    >>> steps = mg.backward_steps(x * x + x)
    >>> [arrival.total.item() for arrival in steps[1].arrivals]
    [4.0, 7.0]
    """
    expect_type("backward_steps", isinstance(y, Tensor), "a Tensor", y)
    records = bounded_history("backward_steps", filter(None, [engine.record_of(y)]))
    # The Evaluator hides this sweep from an open tape, which must not count it.
    with Evaluator(), Rollback() as rollback, _ArrivalRecorder() as recorder:
        for record in records:  # a sweep leaves previews of its gradients
            rollback.on_exit(record, partial(setattr, record, "grad", record.grad))
        engine.gradients([y], [grad], None, retain_graph=True, create_graph=False)

    names = labels.numbered(records)
    sweep = [list(run) for _, run in groupby(recorder.arrivals, lambda arrival: arrival.sender)]
    return Steps([Step(number, sweep, names) for number in range(len(sweep))])
