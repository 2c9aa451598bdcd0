"""Interpreters: the one way to change what an op call does, or to watch it.

They form a stack, as nested `with` blocks do. The engine speaks to the innermost,
`context.interpreter`, which deals with the matter or passes it outwards. Outermost is an Evaluator.
"""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from minigrad.autograd import rules
from minigrad.autograd.call import as_operand, call
from minigrad.autograd.context import Context, context
from minigrad.autograd.device import CARD_ARRAYS, CPU
from minigrad.autograd.op import AnyOp
from minigrad.autograd.record import Record, history
from minigrad.autograd.signature import Settings
from minigrad.autograd.sweep import Seeds, Targets, sweep
from minigrad.autograd.tensor import Field, Tensor, as_tensor, off_tape, wrap

Kind = TypeVar("Kind", bound="Interpreter")


class Interpreter:
    """Passes everything on. Override what you need, and enter it with `with`."""

    outer: Any = None  # the one that was innermost when this one was entered

    def __enter__(self: Kind) -> Kind:
        if self.outer is not None and self in active(Interpreter):
            raise RuntimeError(f"This {type(self).__name__} is already open; make a new one.")
        self.outer, context.interpreter = context.interpreter, self
        return self

    def __exit__(self, *error: object) -> None:
        if context.interpreter is self:
            context.interpreter = self.outer
            return
        for inner in active(Interpreter):  # blocks in generators may end out of turn
            if inner.outer is self:
                inner.outer = self.outer

    @property
    def has_values(self) -> bool:
        """Whether ops give arrays, and not stand-ins."""
        return bool(self.outer.has_values)

    @property
    def records_all(self) -> bool:
        """Whether it is watching: every op then gets a record, and the sweep tells of its steps."""
        return bool(self.outer.records_all)

    def apply(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        """An op is called. An op that this method calls comes here too, so ask `self.outer`."""
        return self.outer.apply(op, inputs, settings)

    def sweep(self, seeds: Seeds, targets: Targets, retain_graph: bool) -> dict[Record, Tensor]:
        """Gradients are asked for. With `context.grad_enabled`, they are to be differentiable."""
        return self.outer.sweep(seeds, targets, retain_graph)  # type: ignore[no-any-return]

    def recall(self, record: Record) -> rules.Kept:
        """The sweep needs the output, inputs and saved arrays of a call, for its rules.

        In an ordinary backward pass OnArrays is innermost, and answers without passing it on.
        """
        return self.outer.recall(record)  # type: ignore[no-any-return]

    def read(self, tensor: Tensor, field: Field) -> Any:
        """A Tensor's array or gradient is read."""
        return self.outer.read(tensor, field)

    def write(self, tensor: Tensor, **fields: Any) -> None:
        """A Tensor is changed. Each keyword is a `Field`."""
        self.outer.write(tensor, **fields)

    def note(self, event: object) -> None:
        """Something has happened that is no op call. An event is a small named tuple."""
        self.outer.note(event)


class Evaluator(Interpreter):
    """Computes with NumPy and keeps the tape.

    Entering another hides a block from all further out, but for its writes, which it passes on.
    """

    has_values, records_all = True, False

    apply = staticmethod(call)
    read = staticmethod(getattr)  # type: ignore[assignment]

    def sweep(self, seeds: Seeds, targets: Targets, retain_graph: bool) -> dict[Record, Tensor]:
        if context.grad_enabled:  # the rules get Tensors, so their work goes on the tape
            return {r: grad.copy() for r, grad in sweep(seeds, targets, retain_graph).items()}
        if CARD_ARRAYS and any(r.device != CPU for r in history(record for record, _ in seeds)):
            with OnCard():
                found = sweep(seeds, targets, retain_graph)
                return {r: off_tape(as_tensor(g).copy()._array) for r, g in found.items()}
        arrays = [(record, rules.read_only(grad.data)) for record, grad in seeds]
        with OnArrays():
            found = sweep(arrays, targets, retain_graph)
        # An array that is still writable has come straight from a rule, and is nobody else's.
        return {r: off_tape(g if g.flags.writeable else g.copy("K")) for r, g in found.items()}

    def recall(self, record: Record) -> rules.Kept:
        return rules.as_tensors(record, rules.kept_arrays(record))

    def write(self, tensor: Tensor, **fields: Any) -> None:
        if self.outer is not None:
            return super().write(tensor, **fields)
        for field, value in fields.items():
            setattr(tensor, field, value)

    def note(self, event: object) -> None:
        """Nobody further out is told."""


class OnArrays(Interpreter):
    """For an ordinary backward pass: rules get bare arrays, and ops give bare arrays back."""

    def apply(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        return op.run([x._array if isinstance(x, Tensor) else x for x in inputs], settings)[0]

    recall = staticmethod(rules.kept_arrays)


class OnCard(Interpreter):
    """The same on the card. Rules get Tensors, since only ops know what CuPy may be given."""

    def apply(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        values = [x._array if isinstance(x, Tensor) else as_operand(op, x) for x in inputs]
        out = op.run(values, settings)[0]
        return wrap(out) if op.outputs == 1 else tuple(map(wrap, out))


def active(kind: type[Kind]) -> Iterator[Kind]:
    """The interpreters of this kind on the stack, the innermost first."""
    interpreter = context.interpreter
    while interpreter is not None:
        if isinstance(interpreter, kind):
            yield interpreter
        interpreter = interpreter.outer


Context.interpreter = Evaluator()
