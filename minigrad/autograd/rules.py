"""What backward rules are given, and what is asked of their results.

A rule usually gets arrays. With `create_graph` it gets Tensors in their old places on the tape, so
that its own work is recorded. While staging it gets stand-ins.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autograd.call import wrap_outputs
from minigrad.autograd.context import override
from minigrad.autograd.device import CARD_ARRAYS, device_of, is_array, on_card
from minigrad.autograd.op import AnyOp, Array
from minigrad.autograd.record import Record
from minigrad.autograd.spec import Shape, Shaped, describe, map_outputs, same_shape
from minigrad.autograd.summation import accurate_sum
from minigrad.autograd.tensor import as_tensor, wrap

Kept = tuple[Any, Sequence[Any], Any]  # (out, inputs, saved)


class SparseGradient(Shaped):
    """A gradient that is kept in parts, so that `+` and `astype` are cheap. `dense` ends that."""

    __array_ufunc__ = None  # so that `array + self` goes to its `__radd__`
    module: str  # whose rule made it, and which the work of `dense` is counted to

    def dense(self) -> Array:
        """The whole gradient, zeros and all."""


def kept_arrays(record: Record) -> Kept:
    """What the rules of `record` read. What was not kept comes as something with its shape."""
    if record.kept is None:
        raise RuntimeError(
            f"backward: an earlier sweep freed the saved arrays of {record}. Run the forward pass "
            "again, or pass retain_graph=True to the earlier call."
        )
    out, inputs, saved = record.kept
    return record if out is None else out, inputs, saved


def as_tensors(record: Record, kept: Kept) -> Kept:
    """The same as Tensors, each in the place on the tape that it had in the forward pass."""
    out, inputs, saved, needs = kept[0], [*kept[1]], kept[2], set(record.needs)
    for index, (x, source) in enumerate(zip(inputs, record.sources)):
        if (is_shape := isinstance(x, Shaped)) or is_array(x):
            x = describe(x) if is_shape else x
            inputs[index] = wrap(x, source if type(source) is Record else None, index in needs)
    out = wrap_outputs(record, describe(out) if out is record else out)
    return out, inputs, map_outputs(_lift_saved, saved)


def _lift_saved(saved: Any) -> Any:
    """Saved stand-ins and the card's arrays become Tensors. NumPy's stay as they are: constants."""
    saved = describe(saved) if isinstance(saved, Shaped) else saved
    return wrap(saved) if isinstance(saved, Shaped) or on_card(saved) else saved


def with_zeros(record: Record, grads: dict[int, Array]) -> tuple[Array, ...]:
    """The gradients of all the outputs of a call, with zeros for those that were not used."""
    for k, y in enumerate(record.outputs):
        if grads.get(k) is None and not (record.op and record.op.takes_none):
            like = next(grad for grad in grads.values() if grad is not None)  # an array or a Tensor
            grads[k] = np.zeros_like(like, y.dtype, shape=y.shape)
    return tuple(map(grads.get, range(len(record.outputs))))


def dense(grad: Array) -> Array:
    """An array or a Tensor, in place of a sparse gradient or of a NumPy scalar."""
    if isinstance(grad, SparseGradient):
        with override(module=grad.module):
            return grad.dense()
    return np.asarray(grad) if isinstance(grad, np.generic) else grad


def read_only(array: Array) -> Array:
    view = array.view()
    view.setflags(write=False)
    return view


def match_input(op: AnyOp, record: Record, index: int, grad: Array) -> Array:
    """Give a rule's result the shape, dtype and device of its input."""
    parent = record.sources[index]
    if grad.shape != parent.shape:
        if op.elementwise and same_shape(grad.shape, record.shape):
            grad = sum_to(grad, parent.shape)
        elif not same_shape(grad.shape, parent.shape):
            raise ValueError(
                f"{rule_name(op, index)} returned shape {grad.shape}, "
                f"but that input has shape {parent.shape}."
            )
    if CARD_ARRAYS and not isinstance(grad, SparseGradient) and device_of(grad) != parent.device:
        grad = as_tensor(grad).to(parent.device)
    return grad if grad.dtype == parent.dtype else grad.astype(parent.dtype)


def sum_to(grad: Array, shape: Shape) -> Array:
    """Undo broadcasting: a value that was used many times gets the sum of their gradients."""
    extra = grad.ndim - len(shape)
    stretched = (axis for axis, n in enumerate(shape, extra) if n == 1 and grad.shape[axis] != 1)
    axes = (*range(extra), *stretched)
    return accurate_sum(grad, axes, keepdims=True).reshape(shape) if axes else grad


def rule_name(op: AnyOp, index: int) -> str:
    return f"{op.name}: the backward rule for {op.signature.input_name(index)!r}"
