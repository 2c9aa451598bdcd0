"""Staging: running a function on stand-ins, which have shapes but no values, to get its Graph."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from minigrad import engine
from minigrad.autograd import rules
from minigrad.autograd.device import CARD_ARRAYS, CPU, CUDA, device_of, is_array
from minigrad.autograd.open_size import Branch, as_size
from minigrad.autograd.sweep import Seeds, Targets, sweep
from minigrad.compiler.formula import Refused
from minigrad.engine import ARRAY, GRAD, AnyOp, Record, Tensor, array_of, context, history, override
from minigrad.frontend import Tree, Unpriced, map_leaves, tensors_in, user_line
from minigrad.ops.creation import to_op
from minigrad.ops.finite import stop_at_nan
from minigrad.ops.random import PrivateDraws
from minigrad.transforms.graph import Graph, Node, Place, Value, values_in
from minigrad.transforms.sandbox import Rollback


class Returned(NamedTuple):
    """Tells interpreters what the Module of this dotted name has returned."""

    module: str
    out: Tree


class Stager(Rollback):
    """Runs each op's shape rule in place of its forward, and adds a node to `graph`."""

    has_values, records_all = False, True
    value_type = Value
    keeps_loops = False  # whether a scan of known length becomes one op, or is unrolled

    def __init__(self) -> None:
        super().__init__()
        self.graph = Graph()
        self.created: WeakValueDictionary[int, Tensor] = WeakValueDictionary()  # by id
        self.grad_of: dict[Tensor, Tensor] = {}  # a `.grad` that was there before -> its owner

    def apply(self, op: AnyOp, inputs: Sequence[Any], settings: engine.Settings) -> Any:
        values = [self.operand(op, x) for x in inputs]
        out, saved = map_leaves(self.value_type, op.infer(values, settings))
        if CARD_ARRAYS:
            device = CUDA if CUDA in map(device_of, values) else CPU
            for value in values_in((out, saved)):
                value.device = settings["device"] if op is to_op else device
        phase = context.phase if op.counted else "uncounted"
        self.graph.nodes.append(Node(op, values, settings, out, saved, context.module, phase))
        return engine.record_call(op, inputs, values, settings, out, saved)

    def operand(self, op: AnyOp, x: Any) -> Any:
        if isinstance(x, Tensor):
            return self.read(x, ARRAY)
        value = x if engine.is_open(x := as_size(x)) else engine.as_operand(op, x)
        return self.constant(value) if is_array(value) else value

    def constant(self, array: Any) -> Value:
        self.graph.constants.append(self.value_type(array))
        return self.graph.constants[-1]

    def read(self, tensor: Tensor, field: engine.Field) -> Any:
        held, is_written = getattr(tensor, field), field in self.before.get(tensor, ())
        if field == GRAD and held is not None and not is_written:
            self.grad_of[held] = tensor
        if field == GRAD or not is_array(held):
            return held
        if is_written or id(tensor) in self.created:
            return self.constant(held)
        if (place := self.place(tensor)) not in self.graph.reads:
            self.graph.reads[place] = self.value_type(held)
        return self.graph.reads[place]

    def place(self, tensor: Tensor) -> Place:
        return Place(self.grad_of[tensor], True) if tensor in self.grad_of else Place(tensor)

    def write(self, tensor: Tensor, **fields: Any) -> None:
        super().write(tensor, **fields)
        if ARRAY in fields and self.is_state(tensor):
            self.graph.writes[self.place(tensor)] = self.read(tensor, ARRAY)

    def is_state(self, tensor: Tensor) -> bool:
        """Whether it was there, with real values, before staging began."""
        first = self.before.get(tensor, {}).get(ARRAY, engine.held_array(tensor))
        return is_array(first) and id(tensor) not in self.created

    def sweep(self, seeds: Seeds, targets: Targets, retain_graph: bool) -> dict[Record, Tensor]:
        for record in history(record for record, _ in seeds):  # a real graph must not be freed
            self.on_exit(record, partial(setattr, record, "kept", record.kept))
        return sweep_stand_ins(seeds, targets, retain_graph)

    def recall(self, record: Record) -> rules.Kept:
        return rules.as_tensors(record, rules.kept_arrays(record))

    def note(self, event: object) -> None:
        if isinstance(event, engine.Created):
            self.created[id(event.tensor)] = event.tensor
        elif isinstance(event, engine.Assumption):
            self.graph.assumptions.append(event)
        elif isinstance(event, Refused):
            self.graph.refused.append(self.read(event.is_bad, ARRAY))
        elif isinstance(event, Branch):
            self.graph.branches.append(f"{event.reason}, at {user_line()}")
        elif isinstance(event, Returned):
            shapes = [x.shape for x in tensors_in(event.out)]
            self.graph.module_outputs.setdefault(event.module, []).append(shapes)
        elif isinstance(event, Unpriced):
            self.graph.unpriced.append(event.reason)

    def watch_turn(self, fn: object) -> Callable[[], bool]:
        """Before a turn of a scan. Gives what tells afterwards if `fn` changed Python's state."""
        return lambda: False

    def finish(self, result: Tree) -> Graph:
        """The Graph, with `result` as its outputs and the gradients that Tensors are left with."""

        def value(leaf: Any) -> Any:
            return self.read(leaf, ARRAY) if isinstance(leaf, Tensor) else leaf

        for tensor, before in self.before.items():
            if GRAD in before and self.is_state(tensor):
                self.graph.new_grads[tensor] = value(tensor.grad)
        self.graph.outputs = map_leaves(value, result)
        return self.graph

    def stand_in(self, spec: Any) -> Any:
        """A Tensor for a new input of the Graph, if `spec` is a Spec."""
        if not isinstance(spec, engine.Spec):
            return spec
        self.graph.inputs.append(self.value_type(spec))
        return engine.wrap(self.graph.inputs[-1], requires_grad=spec.requires_grad)


def sweep_stand_ins(seeds: Seeds, targets: Targets, retain_graph: bool) -> dict[Record, Tensor]:
    """A sweep whose rules always get Tensors. Each gradient comes in a Tensor of its own."""
    own = (lambda y: y.copy()) if context.grad_enabled else (lambda y: engine.off_tape(array_of(y)))
    found = {record: own(grad) for record, grad in sweep(seeds, targets, retain_graph).items()}
    # A scan, the op with any number of outputs, does not tell which cells its turns left out.
    if any(x.op and x.op.outputs is None for x in history(record for record, _ in seeds)):
        stop_at_nan(found.values())
    return found


def stage(fn: Callable[..., Any], *specs: Tree) -> Graph:
    """The Graph of `fn(*specs)`. No Tensor is changed, and no random number is drawn.

    >>> graph = stage(lambda x: mg.exp(x) + 1, mg.Spec((2,)))
    >>> [node.op.name for node in graph.nodes], graph.run(np.zeros(2, "float32")).tolist()
    (['exp', 'add'], [2.0, 2.0])
    """
    with PrivateDraws(), Stager() as stager:
        return stager.finish(fn(*map_leaves(stager.stand_in, specs)))


class _BackwardCounter(Stager):
    """Its rules get nothing but shapes, so it can sweep a graph that has been freed."""

    def recall(self, record: Record) -> rules.Kept:
        self.graph.recalls.append((len(self.graph.nodes), record))
        return rules.as_tensors(record, (record.out, record.inputs, record.saved_spec))


def trace_backward(
    roots: Sequence[Record], targets: Targets = None, watcher: engine.Interpreter | None = None
) -> Graph:
    """The ops that a backward pass from `roots` would run. The tape is left as it was."""
    labels = override(grad_enabled=False, phase="backward", module="", kernels=context.kernels)
    with labels, _BackwardCounter() as counter, nullcontext() if watcher is None else watcher:
        seeds = [(root, counter.stand_in(engine.describe(root))) for root in dict.fromkeys(roots)]
        found = sweep(seeds, targets, retain_graph=True)
        counter.graph.roots, counter.graph.outputs = [*roots], [*map(array_of, found.values())]
    return counter.graph
