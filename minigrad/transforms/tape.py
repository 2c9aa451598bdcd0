"""Interpreters that watch ops go by, and `mg.Tape`, which lists them."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from minigrad.autograd.call import as_operand
from minigrad.autograd.device import to_host
from minigrad.autograd.signature import Settings
from minigrad.autograd.spec import spec_of
from minigrad.autograd.sweep import Seeds, Targets
from minigrad.engine import AnyOp, Interpreter, Record, Tensor, array_of, context, record_of
from minigrad.frontend import Unpriced
from minigrad.frontend.table import Table, Tabular
from minigrad.transforms.graph import Graph, Node
from minigrad.transforms.staging import trace_backward

if TYPE_CHECKING:
    from minigrad.costs import Cost


class Watcher(Interpreter):
    """Has every op recorded, and shows each record to `on_op` with its inputs and its result."""

    records_all = True

    def apply(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        result = self.outer.apply(op, inputs, settings)
        first = op.each(result)[0]
        if (record := record_of(first)) is not None:
            self.on_op(record, inputs, result)
        return result

    def on_op(self, record: Record, inputs: Sequence[Any], result: Any) -> None:
        raise NotImplementedError


def arrays_of(op: AnyOp, operands: Sequence[Any]) -> list[Any]:
    """What forward got for these inputs, or gave for these outputs."""
    return [to_host(array_of(x) if isinstance(x, Tensor) else as_operand(op, x)) for x in operands]


class Tape(Watcher, Tabular):
    """Records every op in its block, whether or not a gradient is required.

    It is a sequence of records, each with its `op`, and the `shape` and `dtype` of its result.

    >>> with mg.Tape() as tape:
    ...     y = mg.ones((2, 3)) @ mg.ones((3, 4))
    >>> list(tape), y.flops
    ([<matmul float64 (2, 4)>], 48)
    """

    def __init__(self) -> None:
        self._records: list[Record] = []
        self.unpriced: list[str] = []
        self.timeline: list[Record | Graph] = []  # with each ordinary backward pass as one entry
        self.results: list[weakref.ref[Tensor]] = []
        self.upkeep: list[Node] = []  # ops that it does not list, but that take time
        self._outers: dict[int, Interpreter] = {}  # by thread, since several may share a Tape

    @property
    def outer(self) -> Any:
        return self._outers.get(threading.get_ident())

    @outer.setter
    def outer(self, interpreter: Interpreter) -> None:
        self._outers[threading.get_ident()] = interpreter

    def apply(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        result = super().apply(op, inputs, settings)
        if not op.counted or context.phase == "uncounted":
            specs = [spec_of(x) for x in inputs if isinstance(x, Tensor)]
            out = tuple(map(spec_of, op.each(result)))
            self.upkeep.append(Node(op, specs, {}, out, None, phase="uncounted"))
        return result

    def on_op(self, record: Record, inputs: Sequence[Any], result: Any) -> None:
        if record.phase != "uncounted":
            self._records.append(record)
        if context.phase != "backward" or context.grad_enabled:
            self.timeline.append(record)
            self.results += map(weakref.ref, result if type(result) is tuple else (result,))

    def sweep(self, seeds: Seeds, targets: Targets, retain_graph: bool) -> dict[Record, Tensor]:
        if not context.grad_enabled:
            roots, watcher = [record for record, _ in seeds], Tape()
            self.timeline.append(trace_backward(roots, targets, watcher))
            if self.has_values:  # work on bare arrays leaves no records
                self._records += watcher
                self.unpriced += watcher.unpriced
                self.upkeep += watcher.upkeep
        return super().sweep(seeds, targets, retain_graph)

    def note(self, event: object) -> None:
        if isinstance(event, Unpriced):
            self.unpriced.append(event.reason)
        super().note(event)

    def cost(self) -> Cost:
        """The `Cost` of all that ran in the block, a backward pass included."""
        from minigrad.costs.recorded import tape_cost

        return tape_cost(self)

    def __iter__(self) -> Iterator[Record]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> Record:
        return self._records[index]

    def _table(self) -> Table:
        from minigrad.viz.tables import tape_table

        return tape_table(self)
