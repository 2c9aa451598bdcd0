"""Records of the ops that ran, and the observers that watch them being made."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from minigrad.autograd.modes import modes
from minigrad.autograd.registry import FUNCTIONS
from minigrad.autograd.spec import Size, Spec

if TYPE_CHECKING:
    from minigrad.autograd.op import Op
    from minigrad.autograd.tensor import Tensor

PREVIEW_SIZE = 6  # values and gradients up to this size stay on their record, for drawings
_clock = itertools.count()


class Price(NamedTuple):
    """What a cost rule says of one op call."""

    flops: Size
    macs: Size = 0
    doubt: str | None = None  # why the figures may be wrong
    shares: tuple[int, ...] | None = None  # under a mask: how the work splits between examples


class Record:
    """One op call or, with no op, a leaf: a Tensor that was given, not computed.

    A record points only at its parents, and at Tensors weakly. So there are no cycles, and a graph
    goes as soon as its last Tensor does.
    """

    op: Op | None = None
    settings: dict[str, Any]
    parents: Sequence[Record | None] = ()  # per input; None where it was not a Tensor
    needs: Sequence[int] = ()  # the inputs that require a gradient
    specs: Sequence[Any] = ()  # per input; None and Python numbers stand for themselves
    saved_spec: Any = None
    kept: tuple[Any, list[Any], Any] | None = None  # (out, inputs, saved), until the sweep frees it
    owner: weakref.ref[Tensor] | None = None  # whose `.grad` this record's gradient goes to
    missed: str | None = None  # a contraction behind this leaf that ran off the tape
    name: str | None = None
    module = ""
    phase = "forward"
    value: Any = None  # previews, as nested lists
    grad: Any = None

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.order = next(_clock)  # its place on the tape: always after its parents

    def show(self, array: Any) -> None:
        if type(array) is not Spec and array.size <= PREVIEW_SIZE:
            self.value = array.tolist()

    def price(self) -> Price:
        return self.op.price(self.spec, self.specs, self.settings) if self.op else Price(0)

    def needed_parents(self) -> list[Record | None]:
        return [self.parents[index] for index in self.needs]

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else 'leaf'} {self.spec.dtype} {self.spec.shape}>"


def history(
    roots: Iterable[Record],
    follow: Callable[[Record], Iterable[Record | None]] = lambda record: record.parents,
) -> list[Record]:
    """The roots and all records behind them, once each, in the order they were made."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        for parent in follow(stack.pop()):
            if parent is not None and parent not in seen:
                seen.add(parent)
                stack.append(parent)
    return sorted(seen, key=lambda record: record.order)


Self = TypeVar("Self", bound="Observer")


class Observer:
    """Watches the engine for the length of a `with` block. Subclasses pick their hooks."""

    def __enter__(self: Self) -> Self:
        if self in modes.observers:
            raise RuntimeError(f"This {type(self).__name__} is already open; make a new one.")
        modes.observers += (self,)
        return self

    def __exit__(self, *error: object) -> None:
        modes.observers = tuple(other for other in modes.observers if other is not self)

    def on_op(self, record: Record, inputs: Sequence[Any], out: Any) -> None:
        """An op ran on the arrays `inputs`."""

    def on_module(self, name: str, module: Any, out: Any) -> None:
        """A Module returned `out`."""

    def on_unpriced(self, reason: str) -> None:
        """Work was done that no record accounts for."""

    def on_rule(self, record: Record, index: int, grad: Any, share: Any) -> None:
        """A backward rule turned the output's `grad` into its `share` of input `index`'s."""

    def on_sweep(self, roots: Sequence[Record], found: dict[Record, Any]) -> None:
        """A sweep has ended, and is about to hand over the gradients it `found`."""


class Tape(Observer):
    """Records every op in its block, whether or not a gradient is required.

    >>> with mg.Tape() as tape:
    ...     y = mg.ones((2, 3)) @ mg.ones((3, 4))
    >>> list(tape), y.flops
    ([<matmul float64 (2, 4)>], 48)
    """

    def __init__(self) -> None:
        self._records: list[Record] = []
        self.unpriced: list[str] = []

    def on_op(self, record: Record, inputs: Sequence[Any], out: Any) -> None:
        self._records.append(record)

    def on_unpriced(self, reason: str) -> None:
        self.unpriced.append(reason)

    def cost(self) -> Any:
        """The `Cost` of all that ran in the block, a backward pass included."""
        return FUNCTIONS["Tape.cost"](self)

    def __iter__(self) -> Iterator[Record]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> Record:
        return self._records[index]

    def __repr__(self) -> str:
        return str(FUNCTIONS["Tape.text"](self))

    def _repr_html_(self) -> str:
        return str(FUNCTIONS["Tape.html"](self))
