"""Program: a Graph after all the passes, as a table of launches over one block of memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from minigrad.autograd.spec import spec_of
from minigrad.compiler import memory
from minigrad.compiler.codegen.kernel import without_addresses
from minigrad.compiler.codegen.machine import compile_all
from minigrad.compiler.expr import Expr, Ints, dense_strides, is_native, memory_order, value_of
from minigrad.compiler.fusion import fuse
from minigrad.compiler.loops import Buffer, Call, Loop, View, collapse
from minigrad.compiler.lowering import lower
from minigrad.compiler.memory import Spans
from minigrad.frontend.tree import leaves
from minigrad.frontend.user_ops import UserOp
from minigrad.kernels import memory as allocator
from minigrad.kernels.numba.runtime import table
from minigrad.transforms.graph import Graph, Value, values_in

Array = NDArray[Any]
CYCLES_PER_TASK = 15_000  # with fewer, handing a task over takes longer than doing it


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


class Rows(NamedTuple):
    """A stretch of the table that runs in one native call."""

    start: int
    stop: int
    most_tasks: int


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
        self.ins = table.Binder([(x.shape, x.dtype) for x in inputs], self.slots[1:])
        self.outs = table.Binder(
            [(y.shape, y.dtype) for y in results], self.slots[1 + len(inputs) :]
        )
        spans = memory.lifetimes(steps)
        self.size = memory.plan(spans)
        alike = {k: x for k, x in replaces.items() if spec_of(x) == spec_of(outputs[k])}
        self.reuses = {} if late else self._reusable(alike, steps, spans, flag)
        self.makers = [
            (self.reuses.get(k, -1), _allocator(y), y.shape, y.dtype) for k, y in enumerate(results)
        ]
        self._tabulate(steps, spans)

    def _reusable(
        self, replaces: Mapping[int, Value], steps: list[Loop | Call], spans: Spans, flag: Buffer
    ) -> dict[int, int]:
        """The outputs that may be written over their inputs, once nothing can fail any more."""
        calls = (k for k, step in enumerate(steps) if isinstance(step, Call))
        last_risk = max(spans.get(flag, (-1, -1))[1], *calls, -1)
        in_slot, found = {buffer.slot: buffer for buffer in spans}, {}
        place = {value: j for j, value in enumerate(self.inputs)}
        for k, value in replaces.items():
            new, old = in_slot.get(1 + len(place) + k), in_slot.get(1 + place[value])
            if (
                new
                and old
                and spans[new][0] > last_risk
                and memory.may_overwrite(new, old, steps, spans)
            ):
                found[k] = place[value]
        return found

    def _tabulate(self, steps: list[Loop | Call], spans: Spans) -> None:
        loops = {
            step: without_addresses(collapse(step)) for step in steps if isinstance(step, Loop)
        }
        self.kernels = Counter(kernel for kernel, _ in loops.values())
        self.code = compile_all(self.kernels)
        self.stages: list[Rows | Call] = []
        words, slots = list[int](), self.slots.ctypes.data
        kept = {source for _, source in self.late}
        results = [b for b in spans if b.slot > 1 + len(self.inputs) + len(self.makers)]
        for index, step in enumerate(steps):
            if isinstance(step, Call):
                done = [
                    b for b in results if b.array is None and b not in kept and spans[b][1] < index
                ]
                step.frees = [buffer.slot for buffer in done]
                kept.update(done)
                self.stages.append(step)
                continue
            kernel, operands = loops[step]
            code, start = self.code[kernel], len(words)
            tasks = max(1, min(code.units, int(kernel.cycles / CYCLES_PER_TASK)))
            words += [table.OPERANDS + 2 * len(operands), code.address, tasks, 1]
            for buffer, offset, _ in operands:
                words += [slots + 8 * buffer.slot, buffer.offset + offset * buffer.dtype.itemsize]
            if self.stages and isinstance(last := self.stages[-1], Rows):
                start, tasks = last.start, max(tasks, self.stages.pop().most_tasks)  # type: ignore[union-attr]
            self.stages.append(Rows(start, len(words), tasks))
        self.table = np.array(words, np.int64)
        self.block.reserve(self.size)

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
        for stage in self.stages:
            if isinstance(stage, Rows):
                table.run(self.table, self.status, *stage)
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
        return bool(self.reuses) and self.status[table.REACHED] == len(self.table)

    def _everything(self, inputs: list[Array], outputs: list[Array]) -> list[Any]:
        return [self.block.array, *inputs, *outputs, *self.held[1 + len(inputs) + len(outputs) :]]

    def _call(self, call: Call, held: list[Any]) -> None:
        for slot in call.frees:
            held[slot] = None
        node, is_users = call.node, isinstance(call.node.op, UserOp)
        arrays = (_array(x, held) for x in call.inputs)
        arrays = (x.copy() for x in arrays) if is_users else arrays  # it may keep them
        given = [next(arrays) if isinstance(x, Value) else x for x in node.inputs]
        try:
            with np.errstate(all="ignore"):
                results = leaves(node.op.run(given, node.settings))
        except Exception as error:  # an earlier op's bad value may be the cause
            if self.checks:
                raise BadValue from error
            raise
        expected = values_in((node.out, node.saved))
        found = [(np.shape(y), np.result_type(y)) for y in results]
        if found != [(y.shape, y.dtype) for y in expected]:
            raise TypeError(
                f"{node.op.name}: its shape rule says {expected}, but forward gave {found}. "
                "To give a dtype, have the rule return an mg.Spec."
            )
        for index, (view, _) in call.results.items():
            array = np.asarray(results[index])
            if is_native(array.dtype):  # else no loop reads it, and it has to keep its shape
                array = array.transpose(memory_order(view.strides))
            is_ready = array.flags.c_contiguous and array.flags.aligned and not is_users
            if not is_ready or np.may_share_memory(array, held[0]):
                array = array.copy()
            held[view.buffer.slot], self.slots[view.buffer.slot] = array, array.ctypes.data


def _allocator(y: Expr) -> Any:
    if y.size < table.LARGE:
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
    if array.shape != value.shape or array.dtype != value.dtype:
        raise Mismatch
    return np.require(array, requirements=["C", "A"]) if array.ndim else np.array(array)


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
