"""Records of the ops that ran, and the observers that watch them being made."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from minigrad.autograd.modes import modes
from minigrad.autograd.registry import FUNCTIONS
from minigrad.autograd.spec import Shaped, Size, Spec, spec_of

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


class Record(Shaped):
    """One op call or, with no op, a leaf: a Tensor that was given, not computed.

    A record points only at its parents, and at Tensors weakly. So there are no cycles, and a graph
    goes as soon as its last Tensor does.
    """

    __slots__ = (
        *("op", "settings", "sources", "needs", "module", "phase", "order"),
        *("kept", "saved_spec", "owner", "missed", "name", "value", "grad", "__weakref__"),
    )

    def __init__(
        self,
        out: Any,
        op: Op | None = None,
        sources: Sequence[Any] = (),
        needs: Sequence[int] = (),
        settings: Any = None,
    ) -> None:
        self.shape, self.dtype = out.shape, out.dtype
        self.op, self.settings = op, settings
        self.sources = sources  # per input: a Tensor's record, an array's Spec, a number or None
        self.needs = needs  # which of them require a gradient
        self.module = modes.module
        self.order = next(_clock)  # its place on the tape: always after its parents
        self.phase = "forward"
        self.kept: tuple[Any, Sequence[Any], Any] | None = None  # (out, inputs, saved), until swept
        self.saved_spec: Any = None
        self.owner: weakref.ref[Tensor] | None = None  # whose `.grad` its gradient goes to
        self.missed: str | None = None  # a contraction behind this leaf that ran off the tape
        self.name: str | None = None
        small = type(out) is not Spec and out.size <= PREVIEW_SIZE
        self.value: Any = out.tolist() if small else None
        self.grad: Any = None

    @property
    def spec(self) -> Spec:
        return spec_of(self)

    @property
    def specs(self) -> list[Any]:
        return [source.spec if type(source) is Record else source for source in self.sources]

    @property
    def parents(self) -> list[Record | None]:
        return [source if type(source) is Record else None for source in self.sources]

    def needed_parents(self) -> list[Record]:
        return [self.sources[index] for index in self.needs]

    def price(self) -> Price:
        return self.op.price(self, self.sources, self.settings) if self.op else Price(0)

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else 'leaf'} {self.dtype} {self.shape}>"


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
