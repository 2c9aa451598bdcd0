"""Program: a Graph after all the passes, as a table of launches over one block of memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minigrad.autograd.spec import spec_of
from minigrad.compiler import callbacks, memory
from minigrad.compiler.expr import Expr, dense_strides, is_native, value_of
from minigrad.compiler.fusion import fuse
from minigrad.compiler.launches import Launches, Rows
from minigrad.compiler.loops import Buffer, Call
from minigrad.compiler.lowering import lower
from minigrad.kernels import memory as allocator
from minigrad.kernels.numba.runtime import table
from minigrad.kernels.numba.runtime.binding import LARGE, Binder
from minigrad.transforms.graph import Graph, Value

Array = NDArray[Any]


class Mismatch(Exception):
    """An input has another shape or dtype than the program was made for."""


class BadValue(Exception):
    """An op would have raised. Running the Graph op by op tells which, and why."""


class Block:
    """The working memory of programs that never run at the same time."""

    array: Array = np.empty(0, np.uint8)
    address = 0

    def reserve(self, size: int) -> None:
        if size > self.array.size:
            array = allocator.empty((size,), np.uint8)
            self.array, self.address = array, array.ctypes.data


class Program:
    """Slot 0 is the block. Then come the inputs, the outputs, and all else outside it.

    `replaces` gives, for some outputs, the input that the caller is going to drop in their favour.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        block: Block,
        replaces: Mapping[int, Value],
    ) -> None:
        self.inputs, self.block, self.status = inputs, block, np.zeros(2, np.int64)
        sources, results, calls, has_failed = lower(graph, inputs, outputs)
        buffers = {x: Buffer(x.size, x.dtype, slot) for slot, x in enumerate(sources, 1)}
        self.held: list[Any] = [None] * (1 + len(inputs) + len(results))  # the array in each slot
        late = [(k, y) for k, y in enumerate(results) if not (y.size and is_native(y.dtype))]
        for slot, y in enumerate(results, 1 + len(inputs)):
            if y.size and is_native(y.dtype):
                buffers[_own_memory(y, buffers)] = Buffer(y.size, y.dtype, slot)
        flag = Buffer(1, np.dtype(bool), len(self.held))
        self.held.append(self.status)
        self.flags = self.status.data  # quicker to read and write than the array
        self.checks = has_failed is not None
        if has_failed is not None:
            buffers[_own_memory(has_failed, buffers)] = flag
        roots = [*buffers, *calls, *(y for _, y in late)]
        steps = [step for step in fuse(roots, buffers) if isinstance(step, Call) or step.stores]
        # Loops cannot copy these outputs, as they are empty or of a dtype that loops lack.
        self.late = [(k, y if y.op == "constant" else buffers[y]) for k, y in late if y.size]

        for x, buffer in buffers.items():
            if x.op in ("array", "result"):
                buffer.slot = len(self.held)
                self.held.append(buffer.array)
        self.slots = np.array([0 if x is None else x.ctypes.data for x in self.held], np.int64)
        self.ins = Binder(sources, self.slots[1:])
        self.outs = Binder(results, self.slots[1 + len(inputs) :])

        spans = memory.lifetimes(steps)
        self.size = memory.plan(spans)
        self.block.reserve(self.size)
        callbacks.note_frees(steps, spans, [x for _, x in self.late if isinstance(x, Buffer)])
        self.launches = Launches(steps, self.slots.ctypes.data)

        place = {value: j for j, value in enumerate(inputs)}
        pairs = {k: place[x] for k, x in replaces.items() if spec_of(x) == spec_of(outputs[k])}
        in_place = memory.InPlace(steps, spans, flag)
        self.reuses = {
            k: j
            for k, j in pairs.items()
            if not late and in_place.allows(1 + len(inputs) + k, 1 + j)
        }
        self.makers = [
            (self.reuses.get(k, -1), _allocator(y), y.shape, y.dtype) for k, y in enumerate(results)
        ]

    def run(self, inputs: list[Array], outputs: list[Array]) -> None:
        """Fill `outputs`. Each is new, or is an input that it replaces and nobody else holds."""
        status, mended = self.flags, -1
        status[table.FAILED] = status[table.REACHED] = 0
        while mended < (k := self.ins.bind(inputs)):
            mended, inputs[k] = k, _as_expected(inputs[k], self.inputs[k])
        if k >= 0:  # a rare dtype, which a Binder cannot recognise
            inputs[:] = map(_as_expected, inputs, self.inputs)
            self.ins.bind_slowly(inputs)
        spare = self.ins.spare.tolist()
        outputs += [inputs[j] if spare[j] else make(n, kind) for j, make, n, kind in self.makers]
        if self.outs.bind(outputs) >= 0:
            self.outs.bind_slowly(outputs)
        self.slots[0], held = self.block.address, None
        for stage in self.launches.stages:
            if isinstance(stage, Rows):
                table.run(self.launches.table, self.status, *stage)
            else:
                held = held or self._everything(inputs, outputs)
                self._call(stage, held)
            if status[table.FAILED]:
                raise BadValue
        for index, source in self.late:
            held = held or self._everything(inputs, outputs)
            outputs[index][...] = (
                value_of(source) if isinstance(source, Expr) else held[source.slot]
            )

    @property
    def has_overwritten(self) -> bool:
        """Whether the latest call got as far as to replace inputs, even if Ctrl-C ended it."""
        return bool(self.reuses) and self.status[table.REACHED] == len(self.launches.table)

    def _everything(self, inputs: list[Array], outputs: list[Array]) -> list[Any]:
        return [self.block.array, *inputs, *outputs, *self.held[1 + len(inputs) + len(outputs) :]]

    def _call(self, call: Call, held: list[Any]) -> None:
        for slot in call.frees:
            held[slot] = None
        given = callbacks.operands(call, held)
        try:
            with np.errstate(all="ignore"):
                returned = call.node.op.run(given, call.node.settings)
        except Exception as error:  # an earlier op's bad value may be the cause
            if self.checks:
                raise BadValue from error
            raise
        for slot, array in callbacks.results(call, given, returned).items():
            held[slot], self.slots[slot] = array, array.ctypes.data


def _allocator(y: Expr) -> Any:
    if y.size < LARGE:
        return np.empty
    allocator.keep_freed_memory()
    return allocator.empty


def _own_memory(y: Expr, taken: dict[Expr, Buffer]) -> Expr:
    """An Expr whose buffer, taken as C-contiguous, holds `y`, and that may be handed out."""
    base = y.args[0] if y.op == "view" and y.detail == 0 else y
    is_free = base not in taken and base.op not in ("view", "constant", "array", "result")
    if is_free and base.size == y.size and y.strides == dense_strides(y.shape):
        return base
    return Expr("copy", (y,), y.shape, y.dtype)


def _as_expected(array: Array, value: Value) -> Array:
    is_array = isinstance(array, (np.ndarray, np.generic))  # an optimiser's state may be anything
    if not is_array or array.shape != value.shape or array.dtype != value.dtype:
        raise Mismatch
    return np.require(array, requirements=["C", "A"]) if array.ndim else np.array(array)
