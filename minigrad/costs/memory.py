"""Peak memory: when each array is made, when it is last read, and what is held in between.

An array is known by the record of its call or, in a backward pass, by its Value. Parameters and
inputs were made before the first op, so they hold nothing here.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from minigrad.engine import OUTPUT, Record, Shaped, Size, call_of, is_open
from minigrad.frontend import leaves
from minigrad.ops.index import getitem
from minigrad.ops.nn.conv_rules import conv
from minigrad.ops.shape import broadcast_to_op, reshape_op, transpose_op
from minigrad.transforms.graph import Graph, Node, Value, values_in

Place = tuple[str, str]  # an op's name, and its module
Peaks = dict[Place, tuple[Size, ...]]  # the bytes held there; with open sizes, every candidate
_GIVEN = "given"  # stands for an input that holds nothing here


def bytes_of(operands: Iterable[object]) -> Size:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in operands if isinstance(x, Shaped))


def enclosing(path: str) -> list[str]:
    """A module's dotted name, after those of the modules around it: "a.b" gives "a" and "a.b"."""
    names = path.split(".")
    return [".".join(names[: depth + 1]) for depth in range(len(names))]


def is_view(call: Record | Node) -> bool:
    is_slice = call.op is getitem and len(call.inputs) == 1
    return is_slice or call.op in (reshape_op, transpose_op, broadcast_to_op)


@dataclass
class _Block:
    """Memory that an array and its views share, from one moment to another. A moment is an op."""

    size: Size
    first: int
    last: int


class _Ledger:
    def __init__(self) -> None:
        self.places: list[Place | None] = []  # for each moment; None if a Cost does not show it
        self.made: list[_Block] = []
        self.blocks: dict[Hashable, _Block | None] = {}
        self.strided: set[Hashable] = set()  # views whose cells are not in their memory's order
        self.made_at: dict[Hashable, int] = {}
        self.running: dict[str, tuple[int, list[Hashable]]] = {}  # Modules: since when, on what

    def make(self, key: Hashable, array: Any) -> None:
        self.made.append(_Block(bytes_of(leaves(array)), len(self.places), len(self.places)))
        self.blocks[key] = self.made[-1]

    def use(self, keys: Iterable[Hashable], moment: int) -> None:
        for block in filter(None, map(self.blocks.get, keys)):
            block.last = max(block.last, moment)

    def call(self, call: Record | Node, inputs: Sequence[Any], outputs: dict[Any, Any]) -> None:
        assert call.op is not None
        self.use(inputs, len(self.places))
        for key, array in outputs.items():
            source = self.shared(call, inputs)
            if source is None:
                self.make(key, array)
                continue
            self.blocks[key] = self.blocks.get(source)
            if source in self.strided or call.op in (getitem, transpose_op, broadcast_to_op):
                self.strided.add(key)
        self.places.append(None if call.phase == "uncounted" else (call.op.name, call.module))

    def shared(self, call: Record | Node, inputs: Sequence[Any]) -> Hashable | None:
        """The input whose memory the result shares, if any."""
        if is_view(call):  # but NumPy has to copy to merge the axes of a strided array
            merges = call.op is reshape_op and call.out.ndim < call.inputs[0].ndim
            return None if merges and inputs[0] in self.strided else inputs[0]
        if isinstance(call, Node) and call.phase == "uncounted" and call.op.outputs == 1:
            # A gradient's layout and its NaN are mended only if they need it, which is seldom.
            alike = (x for x in values_in(call.inputs) if x.dtype == call.out.dtype != bool)
            return next((x for x in alike if x.shape == call.out.shape), None)
        return None

    def forward(self, record: Record) -> None:
        for source in filter(None, record.parents):
            is_mask = source.op is None and source.phase == "uncounted"  # such as dropout's
            if is_mask and _key(source) not in self.blocks:
                self.make(_key(source), source)
        outputs = {(record, index): y for index, y in enumerate(leaves(record.out))}
        if record.saved_spec is not None and not _saves_its_output(record):
            self.make((record, "saved"), record.saved_spec)
        inputs = [_key(source) if source else _GIVEN for source in record.parents]
        self.enter(record.module if record.phase == "forward" else "", inputs)
        self.made_at |= dict.fromkeys(outputs, len(self.places))
        self.call(record, inputs, outputs)

    def enter(self, module: str, inputs: Sequence[Hashable] = ()) -> None:
        """A Module uses its arguments until it returns: what it reads, and did not make."""
        now, names = len(self.places), enclosing(module) if module else []
        for name in self.running.keys() - names:
            self.use(self.running.pop(name)[1], now - 1)
        for name in names:
            since, arguments = self.running.setdefault(name, (now, []))
            arguments += (key for key in inputs if self.made_at.get(key, now) < since)

    def node(self, node: Node) -> None:
        inputs = [x if isinstance(x, Value) else _GIVEN for x in node.inputs]
        self.call(node, inputs, {y: y for y in values_in([node.out, node.saved])})

    def backward(self, graph: Graph) -> None:
        self.enter("")
        for seed in graph.inputs:
            self.make(seed, seed)
        begins = [begin for begin, _ in graph.recalls] + [len(graph.nodes)]
        for (begin, record), end in zip(graph.recalls, begins[1:]):
            for node in graph.nodes[begin:end]:
                self.node(node)
            self.use(_kept(record), len(self.places) - 1)  # freed when all of its rules have run
        self.use([*map(_key, graph.roots), *values_in(graph.outputs)], len(self.places) - 1)

    def peaks(self, start: int) -> Peaks:
        changes: dict[int, Size] = defaultdict(int)
        for block in self.made:
            changes[block.first] += block.size
            changes[block.last + 1] -= block.size
        found: dict[Place, dict[Size, None]] = defaultdict(dict)
        held, waiting = 0, []
        for moment, place in enumerate(self.places):
            held += changes[moment]
            waiting += [held] * (moment >= start)
            if place is not None and waiting:  # it answers for the unshown ops before it too
                found[place] |= dict.fromkeys(waiting)
                waiting = []
        return {place: largest(sizes) for place, sizes in found.items()}


def peaks_of(
    forward: Iterable[Record | Graph], backward: list[Graph], results: Iterable[Record], phase: str
) -> Peaks:
    """The bytes held during op calls and backward passes. `results` are held to the end.

    For the phase "backward", what `forward` has saved counts, but not its own peak.
    """
    ledger = _Ledger()
    for event in forward:
        if isinstance(event, Graph):
            ledger.backward(event)
        elif event.op not in (None, OUTPUT):
            ledger.forward(event)
    ledger.enter("")
    start = len(ledger.places) if phase == "backward" else 0
    for graph in backward:
        ledger.backward(graph)
    ledger.use(map(_key, results), len(ledger.places) - 1)
    return ledger.peaks(start)


def largest(sizes: Iterable[Size]) -> tuple[Size, ...]:
    """The largest number among them, and all that are still open."""
    sizes = list(sizes)
    numbers = [int(n) for n in sizes if not is_open(n)]
    return max(numbers, default=0), *filter(is_open, sizes)


def _key(record: Record) -> Hashable:
    return call_of(record), record.settings["index"] if record.op is OUTPUT else 0


def _saves_its_output(record: Record) -> bool:
    return record.op is not None and record.op.forward is conv.forward


def _kept(record: Record) -> list[Hashable]:
    op, parents = record.op, record.parents
    assert op is not None
    for part in op.dropped:
        parents[part] = [None] * len(parents[part]) if isinstance(part, slice) else None
    keeps_all = op.keeps_out or (_saves_its_output(record) and record.saved_spec is not None)
    outputs = range(len(record.outputs) or 1)
    kept = [(record, k) for k in outputs if keeps_all or f"out[{k}]" in (op.keeps or ())]
    return [(record, "saved"), *kept, *map(_key, filter(None, parents))]
