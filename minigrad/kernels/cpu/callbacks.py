"""The steps of a program that run in Python, on arrays over its memory."""

from typing import Any

import numpy as np

from minigrad.compiler.expr import Expr, Ints, is_native, memory_order, value_of
from minigrad.compiler.loops import Call, View
from minigrad.kernels.types import Array


def call(step: Call, held: list[Any]) -> dict[int, Array]:
    """Its results by slot: in memory of their own, laid out as the loops expect.

    `held` has the array in each slot.
    """
    given = [_array(x, held) for x in step.inputs]
    returned, by_slot = step.function.run(given), {}
    for index, (view, _) in step.results.items():
        array = np.asarray(returned[index])
        if is_native(array.dtype):  # else no loop reads it, and it has to keep its shape
            array = array.transpose(memory_order(view.strides))
        is_shared = any(np.may_share_memory(array, x) for x in given)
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
