"""The tape: a numbered record of each op call that a gradient may have to pass."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from minigrad.autograd.context import context
from minigrad.autograd.device import CARD_ARRAYS, device_of
from minigrad.autograd.op import AnyOp, Price
from minigrad.autograd.spec import Shaped, Spec, describe

PREVIEW_SIZE = 6  # values and gradients up to this size stay on their record, for drawings
Needs = Sequence[int]  # the positions of the inputs that require a gradient
Ordered = TypeVar("Ordered", bound=Any)  # a Record, or the compiler's Expr: each has an `order`
_clock = itertools.count()


class Record(Shaped):
    """One op call or, with no op, a leaf: a Tensor that was given, not computed.

    A record points only at its parents, and at Tensors weakly. So there are no cycles, and a graph
    goes as soon as its last Tensor does.
    """

    kept: tuple[Any, Sequence[Any], Any] | None = None  # (out, inputs, saved), until it is swept
    saved_spec: Any = None  # the shapes of what forward saved, which outlast a sweep
    outputs: tuple[Spec, ...] = ()  # if there are several. The record stands for the first.
    later: dict[int, weakref.ref[Record]]  # the records of the others, by position
    known: tuple[int, Spec] | None = None  # the input that the op is `priced_by`
    owner: weakref.ref[Any] | None = None  # the Tensor whose `.grad` its gradient goes to
    unrecorded_contraction: str | None = None  # one that ran off the tape, behind this leaf
    name: str | None = None
    grad: Any = None  # like `value`, a preview for drawings; gradients go to `owner`

    def __init__(
        self,
        out: Any,
        op: AnyOp | None = None,
        sources: Sequence[Any] = (),
        needs: Needs = (),
        settings: Any = None,
    ) -> None:
        self.shape, self.dtype = out.shape, out.dtype
        self.op, self.settings, self.needs = op, settings, needs
        self.sources = sources  # per input: a Tensor's record, an array's Spec, a number or None
        self.order = next(_clock)  # its place on the tape: always after its parents
        self.module, self.kernels = context.module, context.kernels
        self.phase = context.phase if op is None or op.counted else "uncounted"
        if CARD_ARRAYS:
            self.device = device_of(out)
        is_at_hand = isinstance(out, np.ndarray)  # reading from the card would wait for it
        self.value = out.tolist() if is_at_hand and out.size <= PREVIEW_SIZE else None

    @property
    def out(self) -> Any:
        """The Spec of the result, or a tuple of them."""
        return self.outputs or describe(self)

    @property
    def inputs(self) -> list[Any]:
        """Per input: a Spec, a number or None."""
        specs = list(describe(self.sources))
        if self.known is not None:
            specs[self.known[0]] = self.known[1]
        return specs

    @property
    def parents(self) -> list[Record | None]:
        """The records among the sources, with None for each other input."""
        return [source if type(source) is Record else None for source in self.sources]

    def needed_parents(self) -> list[Record]:
        return [self.sources[index] for index in self.needs]

    @property
    def is_swept(self) -> bool:
        """Whether a sweep has freed what its rules need."""
        return bool(self.needs) and self.kept is None

    def price(self) -> Price:
        if self.op is None or self.phase == "uncounted":
            return Price(0)
        return self.op.price(self.out, self.inputs, self.settings)

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else 'leaf'} {self.dtype} {self.shape}>"


def history(
    roots: Iterable[Ordered],
    follow: Callable[[Ordered], Iterable[Ordered | None]] = lambda record: record.parents,
) -> list[Ordered]:
    """The roots and all records behind them, once each, in the order they were made."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        for parent in follow(stack.pop()):
            if parent is not None and parent not in seen:
                seen.add(parent)
                stack.append(parent)
    return sorted(seen, key=lambda record: record.order)
