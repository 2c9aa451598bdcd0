"""Call: one op call on a batch, as a batching rule sees it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from minigrad.autograd.context import context
from minigrad.autograd.op import AnyOp
from minigrad.autograd.signature import Settings
from minigrad.autograd.spec import Shape, Size, Spec, broadcast, is_open, same_shape
from minigrad.autograd.tensor import Tensor, array_of, as_tensor, record_of, wrap
from minigrad.frontend.tree import map_leaves
from minigrad.frontend.user_ops import UserOp
from minigrad.ops.assemble import stack
from minigrad.ops.index import gather
from minigrad.ops.shape import _broadcast_to, _reshape


class Saved:
    """What a user's op saved, which may be any object: for each example, or once for the batch."""

    owner: object = None  # the interpreter whose examples they are

    def __init__(self, *each: Any) -> None:
        self.each = each


@dataclass
class Call:
    """The inputs that are `mapped` have the `size` examples on axis 0; the others are shared."""

    op: AnyOp
    inputs: list[Any]
    mapped: list[bool]
    settings: Settings
    size: Size

    def run(self, *inputs: Any, **changes: Any) -> Any:
        """The op on other inputs, with some settings changed. If it saves: (out, saved)."""
        out = context.interpreter.apply(self.op, inputs, self.settings | changes)
        if not self.op.saves:
            return out
        record = record_of(self.op.each(out)[0])
        saved = context.interpreter.recall(record)[2] if record and record.needs else None
        return out, Saved(saved) if isinstance(self.op, UserOp) else map_leaves(_constant, saved)

    def shape(self, index: int) -> Shape:
        """That of one example of an input."""
        return tuple(getattr(self.inputs[index], "shape", ()))[self.mapped[index] :]

    def specs(self) -> list[Any]:
        """The inputs of one example, as a shape rule takes them."""
        pairs = enumerate(self.inputs)
        return [Spec(self.shape(i), x.dtype) if isinstance(x, Tensor) else x for i, x in pairs]

    def whole(self, index: int) -> Any:
        """An input with the batch axis, even if it is shared. None stays None."""
        x = self.inputs[index]
        if x is None or self.mapped[index]:
            return x
        return _broadcast_to(x, shape=(self.size, *self.shape(index)))

    def wholes(self) -> list[Any]:
        return [self.whole(index) for index in range(len(self.inputs))]

    def aligned(self, index: int, ndim: int) -> Any:
        """An input, ready to broadcast against a batch of examples with `ndim` axes."""
        x, shape = self.inputs[index], self.shape(index)
        if not self.mapped[index] or len(shape) == ndim:
            return x
        return reshaped(x, self.size, *(1,) * (ndim - len(shape)), *shape)

    def broadcast(self) -> list[Any]:
        """All the inputs in one shape, with the batch axis. Numbers stay as they are."""
        shape = self.size, *broadcast(*map(self.shape, range(len(self.inputs))))

        def stretched(index: int, x: Any) -> Any:
            if _is_only_shape(x):
                return wrap(Spec(shape, x.dtype))
            if not isinstance(x, Tensor) or (self.mapped[index] and x.shape == shape):
                return x
            return _broadcast_to(self.aligned(index, len(shape) - 1), shape=shape)

        return [stretched(index, x) for index, x in enumerate(self.inputs)]

    def examples(self) -> Iterator[list[Any]]:
        """The inputs of each example in turn."""
        if is_open(self.size) or self.size == 0:
            raise ValueError(
                f"vmap: {self.op.name} runs in a loop over the examples, so their number must be "
                f"known and at least 1, got {self.size}."
            )
        for i in range(self.size):
            yield [gather(x, i) if mapped else x for x, mapped in zip(self.inputs, self.mapped)]


def _constant(array: Any) -> Tensor:
    return array if isinstance(array, Tensor) else wrap(array)


def _is_only_shape(x: object) -> bool:
    """Whether it stands for an array that a backward rule does not read, and was not kept."""
    return isinstance(x, Tensor) and type(array_of(x)) is Spec


def reshaped(x: Tensor, *shape: Size) -> Tensor:
    return x if x.shape == shape else _reshape(x, shape=shape)


def stacked(op: AnyOp, examples: Sequence[Any]) -> Any:
    """The results of a loop as one batch."""
    if isinstance(examples[0], Saved):
        return Saved(*(saved.each[0] for saved in examples))
    tensors = [as_tensor(y) for y in examples]
    for y in tensors:
        if not same_shape(y.shape, tensors[0].shape):
            raise ValueError(
                f"vmap: the shape of this {op.name} differs from example to example: "
                f"{tensors[0].shape} and {y.shape}. Keep the shape, and mask with mg.where."
            )
    return stack(tensors)
