"""Staging for `jit`. It refuses to guess a value, and can turn into a plain call at any moment."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minigrad.autograd.call import on_one_device
from minigrad.autograd.device import is_array
from minigrad.autograd.interpreter import Interpreter, active
from minigrad.autograd.sweep import Seeds, Targets
from minigrad.autograd.tensor import ARRAY, Field, Tensor, assign, held_array, held_grad, record_of
from minigrad.capture import error_modes
from minigrad.capture.other_threads import PrivateValue
from minigrad.capture.watch import Watch
from minigrad.engine import GRAD, AnyOp, Record, Settings, Spec, context, history, override, spec_of
from minigrad.frontend import Unpriced, UserOp, leaves, map_leaves, tensors_in, user_line
from minigrad.ops import finite, random
from minigrad.transforms.graph import Graph, Node, Place, Value, values_in
from minigrad.transforms.staging import Stager

Arrays = dict[Value, Any]


class Redo(BaseException):
    """The call is to be rolled back and made again, plain. No `except` in it is to hide this."""


class TracedValue(PrivateValue):
    """A Value that may be read only if it is the same at every call."""

    constant_graph: Graph | None = None  # if it is computed from constants alone

    def read(self) -> NDArray[Any]:
        if self.known is None and self.constant_graph is not None:
            return self.constant_graph.compute({})[self]  # type: ignore[no-any-return]
        if self.known is not None:
            return self.known
        tracer = next(active(Tracer), None)
        mend = "Choose with mg.where, or return the Tensor and read it outside. "
        mend += "To set a parameter, write p[...] = new under mg.no_grad(), without .data."
        if tracer is not None and tracer.watch.is_indexing_array():
            mend = "A NumPy array cannot be indexed by a Tensor here. Make that array a Tensor."
        arrays = _need_values(tracer, "this line reads the value of a Tensor, which differs", mend)
        return arrays[self]  # type: ignore[no-any-return]

    def __str__(self) -> str:
        if (tracer := next(active(Tracer), None)) is not None and tracer.is_lenient:
            tracer.start_again("it shows a Tensor's values")
        return repr(self)


class Tracer(Stager, random.PrivateDraws):
    """If it `is_lenient`, it gives up where it would otherwise raise for want of a value."""

    value_type, records_all, keeps_loops, is_settled = TracedValue, False, True, False

    def __init__(self, is_lenient: bool, can_start_again: Callable[[], bool]) -> None:
        super().__init__()
        self.is_lenient, self.can_start_again, self.computed = is_lenient, can_start_again, Arrays()
        self.watch: Watch  # which is made after it
        self.start = Record(Spec(())).order
        self.arrays: Arrays = {}  # what the Graph's reads stand for in this call
        self.grads: dict[Tensor, Tensor | None] = {}  # each `.grad` that was read, as it was found
        self.records: list[Record] = []
        self.constant_graph = Graph(constants=self.graph.constants)  # nodes of constants alone
        self.postponed: list[str] | None = None  # reasons to give up, while an op is half staged
        self.refusal: str | None = None  # why it has given up
        self.error: BaseException | None = None  # the first that it raised into the function

    def apply(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        if isinstance(op, UserOp) and (reason := _why_not_stageable(op, inputs, settings)):
            self.give_up(reason)
        elif error_modes.raise_errors():
            self.give_up("it asks np.errstate for errors, which compiled loops do not raise")
        if self.is_settled:
            return self.outer.apply(op, inputs, settings)
        try:
            self.postponed = reasons = list[str]()
            staged = partial(super().apply, op, inputs, settings)
            result, node = on_one_device(op, inputs, staged), self.graph.nodes[-1]
        finally:
            self.postponed = None
        if not all(map(_has_known_shape, values_in(node.out))):
            self.graph.nodes.pop()
            mend = "Keep the shape, and mask with mg.where(mask, x, 0)."
            _need_values(self, f"the shape of this {op.name} depends on values, which differ", mend)
            return self.outer.apply(op, inputs, settings)
        self._propagate_constants(node)
        self.records += filter(None, map(record_of, tensors_in(result)[:1]))
        if reasons:
            self.give_up(reasons[0])
        return result

    def _propagate_constants(self, node: Node) -> None:
        """What is computed from constants alone is the same at every call, so it may be read."""
        operands = [x for x in leaves(node.inputs) if isinstance(x, TracedValue)]
        is_constant = all(x.known is not None or x.constant_graph for x in operands)
        if is_constant and node.op not in random.DRAWS and not isinstance(node.op, UserOp):
            self.constant_graph.nodes.append(node)
            for y in values_in(node.out):
                y.constant_graph = self.constant_graph  # type: ignore[attr-defined]

    def constant(self, array: Any) -> Value:
        return super().constant(array.copy())

    def read(self, tensor: Tensor, field: Field) -> Any:
        is_untouched = field not in self.before.get(tensor, ()) and id(tensor) not in self.created
        held = getattr(tensor, field)
        if field == GRAD:
            return self.grads.setdefault(tensor, held) if is_untouched else held
        if is_untouched and is_array(held) and Place(tensor) not in self.graph.reads:
            value = self.graph.reads[Place(tensor)] = TracedValue(spec_of(held))
            self.arrays[value] = held
        return super().read(tensor, field)

    def write(self, tensor: Tensor, **fields: Any) -> None:
        if id(tensor) in self.created:  # it needs no putting back, and must not be kept alive
            return self.outer.write(tensor, **fields)  # type: ignore[no-any-return]
        new, grad = fields.get(ARRAY), fields.get(GRAD)
        if isinstance(new, PrivateValue):
            new.replace(tensor, self.before.get(tensor, {}).get(ARRAY, held_array(tensor)))
        if grad is not None and isinstance(new := held_array(grad), PrivateValue):
            new.replace(grad, np.broadcast_to(np.zeros((), new.dtype), new.shape))
        return super().write(tensor, **fields)

    def sweep(self, seeds: Seeds, targets: Targets, retain_graph: bool) -> dict[Record, Tensor]:
        behind = history((record for record, _ in seeds), Record.needed_parents)
        if any(record.needs and record.order < self.start for record in behind):
            mend = "Move them inside, or .detach() their result"
            self.give_up(f"its backward pass goes on into ops that ran before the call. {mend}")
            return dict(self.outer.sweep(seeds, targets, retain_graph))
        sweep = partial(super().sweep, seeds, targets, retain_graph)
        return sweep() if any(isinstance(x.op, UserOp) for x in behind) else self.watch.skip(sweep)

    def note(self, event: object) -> None:
        if isinstance(event, Unpriced) and context.phase == "backward":
            self.give_up(f"{event.reason}. Write it with functions that take Tensors too")
        super().note(event)

    @property
    def generator(self) -> np.random.Generator:  # type: ignore[override]
        self.give_up("it shuffles data, or runs an estimate or a check. Do that outside")
        return random.generator()

    def written_grads(self) -> dict[Tensor, Tensor | None]:
        """Each `.grad` that the function has set, by its owner."""
        return {tensor: held_grad(tensor) for tensor, was in self.before.items() if GRAD in was}

    def stand_ins(self) -> list[Tensor]:
        """The Tensors that are waiting for their values."""
        everyone = (*self.created.values(), *self.before)
        return [tensor for tensor in everyone if isinstance(held_array(tensor), TracedValue)]

    def has_forwards(self) -> bool:
        """Whether any user's forward is waiting to be run."""
        return any(isinstance(x.op, UserOp) and x.op.has_effects for x in self.graph.nodes)

    def give_up(self, reason: str) -> None:
        """Do the work so far op by op, and leave the rest of the call to the Evaluator."""
        if self.postponed is not None:
            return self.postponed.append(reason)
        if self.has_forwards() and self.can_start_again():  # They would see the step's later state.
            self.start_again(reason)
        self.leave()
        with override(interpreter=self.outer):
            source = random.generator().bit_generator
            self.on_exit(source, partial(setattr, source, "state", source.state))
            if not self.can_start_again():  # so a NaN has to stand
                self.graph.nodes = [x for x in self.graph.nodes if x.op is not finite.refuse_nan]
            try:
                self.computed = self.graph.compute(self.arrays)
            except Exception as error:  # The function may have been ready for it, further back.
                self.start_again("an op has raised an error", error)
            self.refusal = reason
            return self.settle(self.computed)

    def start_again(self, reason: str, error: Exception | None = None) -> None:
        if not self.is_settled:
            self.error = Redo(reason)
            raise self.error from error

    def settle(self, arrays: Arrays) -> None:
        """Give each stand-in its values, and keep all that staging has written."""

        def real(x: Any) -> Any:
            return arrays.get(x, x) if isinstance(x, Value) else x

        for tensor in self.stand_ins():
            assign(tensor, real(held_array(tensor)))
        for record in self.records:
            record.kept = map_leaves(real, record.kept)
            if record.known and record.known[1] in arrays:
                record.known[1].known = real(record.known[1])
        self.keep_effects()
        self.is_settled = True

    def leave(self) -> None:
        """Leave the stack, without rolling back."""
        Interpreter.__exit__(self)


def _need_values(tracer: Tracer | None, cause: str, mend: str) -> Arrays:
    """A Tracer remembers the error, so that a function that catches it gives no wrong result."""
    message = f"{cause} from call to call:\n  {user_line()}\n{mend}"
    if tracer is not None and tracer.is_lenient and tracer.postponed is None:
        tracer.give_up(message)
        return tracer.computed
    if tracer is not None:
        tracer.error = tracer.error or TypeError(f"jit: {message}")
    raise TypeError(f"jit: {message}")


def _has_known_shape(spec: Spec) -> bool:
    return spec.shape is not None and all(isinstance(n, (int, np.integer)) for n in spec.shape)


def _why_not_stageable(op: AnyOp, inputs: Sequence[Any], settings: Settings) -> str | None:
    """Why a user's op cannot be staged, if it cannot."""
    given = (x if isinstance(x, Tensor) else np.asarray(x) for x in inputs)
    specs = [x if x is None or np.isscalar(x) else spec_of(y) for x, y in zip(inputs, given)]
    try:
        out, saved = op.infer(specs, settings)
        is_inferred = all(map(_has_known_shape, op.each(out)))
        if op.saves and op.shape_rule is None:  # an elementwise op, which may save arrays like it
            empty = [np.zeros(0, x.dtype) if isinstance(x, Spec) else x for x in specs]
            kept = leaves(op.run(empty, settings)[1])
            is_inferred &= all(getattr(x, "shape", None) == (0,) for x in kept)
            is_inferred &= len({x.shape for x in specs if isinstance(x, Spec)}) == 1
        elif op.saves:
            is_inferred &= saved is not None and saved is not out
            is_inferred &= all(isinstance(x, Spec) for x in leaves(saved))
    except Exception:  # if the inputs are at fault, forward will say so
        is_inferred = False
    if is_inferred:
        return None
    wanted = "(out, saved) as mg.Specs" if op.saves else "the shape of its result"
    return f"{op.name} needs a shape rule, @{op.name}.shape, that gives {wanted}"
