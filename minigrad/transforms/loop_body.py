"""Body: one turn of a `scan`, staged. It holds the turn's ops, and the tape that they made."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from minigrad.autograd.context import context, override
from minigrad.autograd.op import AnyOp, Op, Price
from minigrad.autograd.record import Record, history
from minigrad.autograd.spec import Spec
from minigrad.autograd.tensor import array_of, constant_if, ensure_record, held_array, record_of
from minigrad.engine import ARRAY, Created, Field, Passed, Settings, Tensor, active, become, wrap
from minigrad.frontend import UserOp, tensors_in
from minigrad.ops.nn.recurrent_linear import recurrent_linear
from minigrad.ops.random import DRAWS
from minigrad.transforms.graph import Graph, Node, Value, values_in
from minigrad.transforms.staging import Stager

Turn = Callable[[list[Tensor], list[Tensor]], list[Tensor]]  # (carries, slices) -> carries and ys


class Port(NamedTuple):
    """A Tensor inside a Body. Only its record tells it from a detached one with the same value."""

    value: Value
    record: Record | None = None


def port_of(x: Tensor) -> Port:
    return Port(held_array(x), ensure_record(x) if x.requires_grad else None)


def handle(x: Tensor) -> Tensor:
    """Another Tensor in the same place on the tape, which a write to `x` leaves as it is."""
    record = ensure_record(x) if (needs := x.requires_grad) else record_of(x)
    return constant_if(x, wrap(array_of(x), record, needs))


class Tensors(dict[Port, Tensor]):
    """What the Ports of a Body stand for."""

    def bind(self, ports: Iterable[Port], tensors: Iterable[Tensor]) -> Tensors:
        for port, tensor in zip(ports, tensors):
            self[port] = self[Port(port.value)] = tensor
        return self

    def at(self, port: Port) -> Tensor:
        if port.record is not None and port in self:
            return self[port]
        found = self.get(Port(port.value))
        return wrap(port.value.known if found is None else array_of(found))


class Step(NamedTuple):
    node: Node
    inputs: list[Any]  # Ports, Python numbers or None
    outputs: list[Port]


@dataclass(eq=False, repr=False)
class Body:
    """Its inputs are so many `carries`, then `slices` of the xs, and then what all turns share.

    Its outputs are the new carries, and then what is stacked: ys, and all that backward will read.
    """

    steps: list[Step]
    constants: list[Value]
    inputs: list[Port]
    outputs: list[Port]
    carries: int
    slices: int
    returned: int  # so many of the outputs are the turn's own
    price: Callable[[], Price] | None = None  # of all the turns, if they do not cost the same
    graph: Graph = field(init=False)

    def __post_init__(self) -> None:
        inputs, nodes = [port.value for port in self.inputs], [step.node for step in self.steps]
        self.graph = Graph(inputs, self.constants, nodes=nodes)

    def sources(self) -> list[set[int]]:
        """For each output, the inputs that its gradient would reach."""
        found: dict[Record | None, set[int]] = {None: set()}
        own = {port.record: {k} for k, port in enumerate(self.inputs)}
        roots = filter(None, (y.record for y in self.outputs))
        for record in history(roots, Record.needed_parents):
            reached = map(found.__getitem__, record.needed_parents())
            found[record] = own.get(record, set()).union(*reached)
        return [found[y.record] for y in self.outputs]

    def replay(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Its outputs, from these inputs."""
        return [*map(replay(self.steps, self.inputs, inputs).at, self.outputs)]

    def recurrent_use(self, k: int) -> Step | None:
        """The one step that uses this input, if its gradient is best found after all turns."""
        weight, carries = self.inputs[k], self.inputs[: self.carries]
        uses = [step for step in self.steps if weight in step.inputs]
        if len(uses) != 1 or uses[0].node.op is not recurrent_linear:
            return None
        return uses[0] if uses[0].inputs[0] in carries and uses[0].inputs[1] == weight else None

    def spread(self, needs: set[int]) -> set[int]:
        """The inputs that require a gradient at some turn, if these do at the first."""
        sources = self.sources()[: self.carries]
        for _ in sources:
            needs = needs | {k for k, reached in enumerate(sources) if reached & needs}
        return needs


def replay(steps: list[Step], ports: list[Port], inputs: Sequence[Tensor]) -> Tensors:
    """One turn on other Tensors, with gradients where the staged turn had them."""
    tensors = Tensors().bind(ports, inputs)
    for node, operands, outputs in steps:
        given = [tensors.at(x) if isinstance(x, Port) else x for x in operands]
        is_recorded = context.grad_enabled and any(y.record for y in outputs)
        with override(grad_enabled=is_recorded, phase=node.phase, module=node.module):
            results = node.op.each(context.interpreter.apply(node.op, given, node.settings))
        tensors.bind(outputs, results)
        if saved := values_in(node.saved):  # which only a record holds
            record = record_of(results[0])
            recalled = context.interpreter.recall(record)[2] if record and record.kept else ()
            blank = (wrap(np.broadcast_to(np.zeros((), y.dtype), y.shape)) for y in saved)
            tensors.bind(map(Port, saved), tensors_in(recalled) or blank)
    return tensors


class WritesState(Exception):
    def __str__(self) -> str:
        rule = "with an open length, or 0, fn must change nothing outside itself"
        return f"scan: {rule}. Carry it instead."


# While the turn is staged, this joins its tape to the one outside, for a gradient taken inside.
_ENTER: AnyOp = Op(lambda x: x, "enter", counted=False, moves=True, keeps=())
_ENTER.backward("x")(lambda grad, out, x: grad)


class BodyStager(Stager):
    """Keeps the ops of one turn to itself. What they use from outside becomes a shared input."""

    records_all, keeps_loops = False, True

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.values: set[int] = set()  # its own, by id
        self.entered: list[Port] = []
        self.shared: dict[tuple[int, Record | None], tuple[Any, Tensor, Tensor]] = {}

    def stage(
        self, turn: Turn, carries: list[Tensor], xs: list[Tensor], source: object
    ) -> BodyStager:
        def stand_in(spec: Spec, requires_grad: bool) -> Tensor:
            is_recorded = requires_grad and context.grad_enabled
            return self.enter(spec, Record(spec) if is_recorded else None)

        with self:
            # A carry may come to require a gradient at a later turn.
            states = [stand_in(Spec(x.shape, x.dtype), x.dtype.kind == "f") for x in carries]
            slices = [stand_in(Spec(x.shape[1:], x.dtype), x.requires_grad) for x in xs]
            has_changed = self.watch_turn(source)
            self.outputs = [port_of(self.inside(y)) for y in turn(states, slices)]
            self.has_effects = has_changed()
            self.is_repeatable = not self.has_effects and all(map(_is_repeatable, self.graph.nodes))
            self.kept, self.outside = self._cut_off(), [x for _, x, _ in self.shared.values()]
            if not self.is_repeatable and source is not None:
                self.keep_effects()
        return self

    def bodies(
        self, carries: int, slices: int, price: Callable[[], Price] | None
    ) -> tuple[Body, Body]:
        """The turn without its random draws; and those, which are all to be made beforehand."""
        draws = [step for step in self.steps if step.node.op in DRAWS and not step.inputs]
        steps = [step for step in self.steps if step.node.op not in DRAWS or step.inputs]
        drawn, split = [y for step in draws for y in step.outputs], carries + slices
        inputs = [*self.entered[:split], *drawn, *self.entered[split:]]
        given, ys = {x.value for x in inputs[carries:]}, self.outputs[carries:]
        outputs = [*self.outputs, *(x for x in self.kept if x.value not in given and x not in ys)]
        counts = carries, slices + len(drawn), len(self.outputs)
        body = Body(steps, self.graph.constants, inputs, outputs, *counts, price)
        return body, Body(draws, [], [], drawn, 0, 0, len(drawn))

    def make_real(self, carries: list[Tensor], slices: list[Tensor]) -> list[Tensor]:
        """Have the staged turn be this one, also in the stand-ins that it has left anywhere."""
        tensors = replay(self.steps, self.entered, [*carries, *slices, *self.outside])
        for x in [x for x in self.created.values() if id(held_array(x)) in self.values]:
            become(x, tensors.at(port_of(x)))
        return [*map(tensors.at, self.outputs)]

    def watch_turn(self, fn: object) -> Callable[[], bool]:
        outer = next((x for x in active(Stager) if not isinstance(x, BodyStager)), None)
        return outer.watch_turn(fn) if outer and fn else super().watch_turn(fn)

    def enter(self, like: Any, source: Record | None) -> Tensor:
        """A stand-in for an input. It requires a gradient if it has a `source`."""
        value, record = Value(like), None
        if source is not None:
            record = Record(value, _ENTER, [source], [0], {})
            record.kept = None, [source], None
        self.values.add(id(value))
        self.entered.append(Port(value, record))
        return wrap(value, record, record is not None)

    def inside(self, x: Any) -> Any:
        if not isinstance(x, Tensor) or id(held := held_array(x)) in self.values:
            return x
        key = id(held), ensure_record(x) if x.requires_grad else None
        if key not in self.shared:
            outside = handle(x)
            self.shared[key] = held, outside, self.enter(held_array(outside), key[1])
        return self.shared[key][2]

    def apply(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        inputs = [*map(self.inside, inputs)]
        result, node = super().apply(op, inputs, settings), self.graph.nodes[-1]
        self.values.update(map(id, values_in((node.out, node.saved, node.inputs))))
        bare = (Port(x) if isinstance(x, Value) else x for x in node.inputs)
        operands = [port_of(x) if isinstance(x, Tensor) else y for x, y in zip(inputs, bare)]
        self.steps.append(Step(node, operands, [*map(port_of, op.each(result))]))
        return result

    def read(self, tensor: Tensor, field: Field) -> Any:
        return self.outer.read(tensor, field)

    def write(self, tensor: Tensor, **fields: Any) -> None:
        keeps_its_record = fields.keys() == {ARRAY} and tensor.requires_grad
        if id(tensor) not in self.created or keeps_its_record:
            raise WritesState
        self.outer.write(tensor, **fields)

    def note(self, event: object) -> None:
        if isinstance(event, Created):
            self.created[id(event.tensor)] = event.tensor
        if not isinstance(event, Passed):
            self.outer.note(event)

    def _cut_off(self) -> list[Port]:
        """End the turn's tape at its inputs. Gives the other Ports that backward rules may read."""
        for record in filter(None, (port.record for port in self.entered)):
            record.op, record.sources, record.needs, record.kept = None, (), (), None
        records = history(filter(None, (y.record for y in self.outputs)), Record.needed_parents)
        kept = tensors_in([self.recall(record) for record in records if record.kept])
        ports = [port_of(x) for x in kept if id(held_array(x)) in self.values]
        attached = {port.value for port in ports if port.record}
        ports = [port for port in ports if port.record or port.value not in attached]
        return [port for port in dict.fromkeys(ports) if port.value.known is None]


def _is_repeatable(node: Node) -> bool:
    """A user's op may need values for its gradient, or share state with the code around it."""
    sizes = (n for y in values_in(node.out) for n in y.shape)
    is_tied_draw = node.op in DRAWS and node.inputs  # which cannot be made beforehand
    return not (isinstance(node.op, UserOp) or is_tied_draw) and None not in sizes
