"""Batching: how an op runs on many examples at once, for `mg.vmap`.

A batching rule gets a Call, and gives the op's results with the examples on axis 0, or None to ask
for a loop. It is made of other ops, so it can be differentiated, staged and batched again; and it
costs what the examples would. Most ops need none: theirs follows from `elementwise` or `along`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigrad.autograd.spec import Shape, Size, Spec, broadcast, is_open, map_outputs, same_shape
from minigrad.engine import AnyOp, Settings, Tensor, array_of, as_tensor, context, record_of, wrap
from minigrad.ops.formula_op import FormulaOp
from minigrad.ops.shape import broadcast_to_op, moveaxis, reshape_op


class Saved:
    """What a user's op saved, which may be any object: for each example, or once for the batch."""

    owner: object = None  # the interpreter whose examples they are

    def __init__(self, *each: Any) -> None:
        self.each = each


@dataclass
class Call:
    """The inputs that are `mapped` have the `size` examples on axis 0; the others are shared."""

    op: FormulaOp[..., Any]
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
        return out, map_outputs(_constant, saved) if self.op.is_builtin else Saved(saved)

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
        return broadcast_to_op(x, shape=(self.size, *self.shape(index)))

    def wholes(self) -> list[Any]:
        return [self.whole(index) for index in range(len(self.inputs))]

    def aligned(self, index: int, ndim: int) -> Any:
        """An input, ready to broadcast against a batch of examples with `ndim` axes."""
        if not self.mapped[index] or len(shape := self.shape(index)) == ndim:
            return self.inputs[index]
        return reshaped(self.inputs[index], self.size, *(1,) * (ndim - len(shape)), *shape)

    def broadcast(self) -> list[Any]:
        """All the inputs in one shape, with the batch axis. Numbers stay as they are."""
        shape = self.size, *broadcast(*map(self.shape, range(len(self.inputs))))

        def stretched(index: int, x: Any) -> Any:
            if isinstance(x, Tensor) and type(array_of(x)) is Spec:  # only its shape was kept
                return wrap(Spec(shape, x.dtype))
            if not isinstance(x, Tensor) or (self.mapped[index] and x.shape == shape):
                return x
            return broadcast_to_op(self.aligned(index, len(shape) - 1), shape=shape)

        return [stretched(index, x) for index, x in enumerate(self.inputs)]

    def examples(self) -> Iterator[list[Any]]:
        """The inputs of each example in turn."""
        if is_open(self.size) or self.size == 0:
            raise ValueError(
                f"vmap: {self.op.name} runs in a loop over the examples, so their number must be "
                f"known and at least 1, got {self.size}."
            )
        for i in range(self.size):
            yield [x[i] if mapped else x for x, mapped in zip(self.inputs, self.mapped)]


def batch(call: Call) -> Any:
    """The results of `call`, by its op's rule."""
    try:
        result = rule_of(call.op)(call)
        return batch_by_loop(call) if result is None else result
    except (ValueError, IndexError):
        if call.op.is_builtin:
            call.op.infer(call.specs(), call.settings)  # an error in one example's shapes, if any
        raise


def rule_of(op: FormulaOp[..., Any]) -> Callable[[Call], Any]:
    if op.original.batch_rule is not None:
        return op.original.batch_rule
    if op.elementwise:
        return batch_elementwise
    return batch_by_loop if op.along is None else batch_along


def batch_by_loop(call: Call) -> Any:
    return stacked(call.op, [call.run(*inputs) for inputs in call.examples()])


def batch_elementwise(call: Call) -> Any:
    if call.op.saves:  # what it saves must have the batch axis too
        return call.run(*call.broadcast())
    ranks = [len(call.shape(i)) for i in range(len(call.inputs))]
    ndim = max(ranks)
    xs = [call.inputs[i] if n == ndim else call.aligned(i, ndim) for i, n in enumerate(ranks)]
    return call.run(*xs)


def batch_along(call: Call) -> Any:
    """The batch is one more of the axes that the op leaves alone. Smaller inputs broadcast."""
    op, ranks = call.op, [len(call.shape(i)) for i in range(len(call.inputs))]
    given: Any = call.settings[op.along] if isinstance(op.along, str) else op.along
    axes, ndim = given if isinstance(given, (tuple, list)) else [given], max(ranks, default=0)
    if not all(isinstance(axis, (int, np.integer)) and -ndim <= axis < ndim for axis in axes):
        return None
    xs = [call.whole(i) if 0 < n == ndim else call.aligned(i, ndim) for i, n in enumerate(ranks)]
    if not isinstance(op.along, str):
        return call.run(*xs)
    moved = [axis if axis < 0 else axis + 1 for axis in axes]
    return call.run(*xs, **{op.along: tuple(moved) if axes is given else moved[0]})


def batch_matrices(call: Call) -> Any:
    """For an op on stacks of matrices, which broadcast against each other."""
    call.op.infer(call.specs(), call.settings)  # a batch of vectors must not pass for a matrix
    return batch_elementwise(call)


def _constant(array: Any) -> Tensor:
    return array if isinstance(array, Tensor) else wrap(array)


def reshaped(x: Tensor, *shape: Size) -> Tensor:
    return x if x.shape == shape else reshape_op(x, shape=shape)


def merge_batch(x: Tensor | None, axis: int = 0) -> Any:
    """Join the batch to one axis of the examples: (B, ..., n, ...) -> (..., B * n, ...).

    A layer has a batch axis and a channel axis already. The examples join the first if they share
    the weights, and otherwise the second, as groups of channels that do not mix.
    """
    if x is None:
        return None
    if axis == 1 and x.ndim > 3:  # the copy is made channels-last, which is how kernels read it
        return moveaxis(merge_batch(moveaxis(x, 2, -1), x.ndim - 2), -1, 1)
    size, *sizes = x.shape
    sizes[axis] *= size
    return reshaped(moveaxis(x, 0, axis) if axis else x, *sizes)


def split_batch(x: Tensor, size: Size, n: Size, axis: int = 0) -> Tensor:
    """Undo `merge_batch`."""
    x = reshaped(x, *x.shape[:axis], size, n, *x.shape[axis + 1 :])
    return moveaxis(x, axis, 0) if axis else x


def stacked(op: AnyOp, examples: Sequence[Any]) -> Any:
    """The results of a loop as one batch."""
    if type(examples[0]) is tuple:
        return tuple(stacked(op, column) for column in zip(*examples))
    if examples[0] is None:
        return None
    if isinstance(examples[0], Saved):
        return Saved(*(saved.each[0] for saved in examples))
    tensors = [as_tensor(y) for y in examples]
    for y in tensors:
        if not same_shape(y.shape, tensors[0].shape):
            raise ValueError(
                f"vmap: the shape of this {op.name} differs from example to example: "
                f"{tensors[0].shape} and {y.shape}. Keep the shape, and mask with mg.where."
            )
    return np.stack(tensors)
