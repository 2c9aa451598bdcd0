"""The steps of a program that run an op's forward in Python, on arrays over its memory."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minigrad.compiler.expr import Expr, Ints, is_native, memory_order, value_of
from minigrad.compiler.loops import Buffer, Call, Loop, View
from minigrad.compiler.memory import Spans
from minigrad.frontend.tree import leaves
from minigrad.frontend.user_ops import UserOp
from minigrad.transforms.graph import Value, values_in

Array = NDArray[Any]


def note_frees(steps: Sequence[Loop | Call], spans: Spans, kept: Iterable[Buffer]) -> None:
    """Tell each call which results of earlier ones are done with. Those in `kept` never are."""
    alive: set[Buffer] = set()
    for index, step in enumerate(steps):
        if isinstance(step, Call):
            done = {buffer for buffer in alive if spans[buffer][1] < index}
            step.frees = [buffer.slot for buffer in done]
            alive = (alive - done) | {view.buffer for view in step.writes()}.difference(kept)


def operands(call: Call, held: list[Any]) -> list[Any]:
    """What forward is given. `held` has the array in each slot."""
    arrays = (_array(x, held) for x in call.inputs)
    if isinstance(call.node.op, UserOp):  # it may keep them
        arrays = (x.copy() for x in arrays)
    return [next(arrays) if isinstance(x, Value) else x for x in call.node.inputs]


def results(call: Call, given: list[Any], returned: Any) -> dict[int, Array]:
    """What forward has returned, by slot: in memory of its own, laid out as the loops expect."""
    node, arrays, by_slot = call.node, leaves(returned), {}
    expected = values_in((node.out, node.saved))
    found = [(np.shape(y), np.result_type(y)) for y in arrays]
    if found != [(y.shape, y.dtype) for y in expected]:
        raise TypeError(
            f"{node.op.name}: its shape rule says {expected}, but forward gave {found}. "
            "To give a dtype, have the rule return an mg.Spec."
        )
    for index, (view, _) in call.results.items():
        array = np.asarray(arrays[index])
        if is_native(array.dtype):  # else no loop reads it, and it has to keep its shape
            array = array.transpose(memory_order(view.strides))
        is_shared = isinstance(node.op, UserOp) or any(np.may_share_memory(array, x) for x in given)
        is_ready = array.flags.c_contiguous and array.flags.aligned and not is_shared
        by_slot[view.buffer.slot] = array if is_ready else array.copy()
    return by_slot


def _array(source: Expr | tuple[View, Ints], held: list[Any]) -> Array:
    if isinstance(source, Expr):
        return np.broadcast_to(value_of(source), source.shape)
    (buffer, offset, strides), shape = source
    size = buffer.dtype.itemsize
    if 0 in shape:
        return np.empty(shape, buffer.dtype)
    start = buffer.offset + offset * size
    array = np.ndarray(shape, buffer.dtype, held[buffer.slot], start, [s * size for s in strides])
    array.setflags(write=False)
    return array
