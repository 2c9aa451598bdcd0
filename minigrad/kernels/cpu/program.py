"""Program: a Schedule as a table of launches over one block of memory."""

from functools import partial
from typing import Any

import numpy as np

from minigrad.compiler.expr import Expr, value_of
from minigrad.compiler.loops import Call
from minigrad.compiler.schedule import Schedule
from minigrad.compiler.target import BadValue, Mismatch
from minigrad.kernels.cpu import callbacks, table
from minigrad.kernels.cpu import memory as allocator
from minigrad.kernels.cpu.binding import LARGE, Binder
from minigrad.kernels.cpu.codegen.routines import native
from minigrad.kernels.cpu.launches import Launches, Table
from minigrad.kernels.cpu.thread_pool import with_workers
from minigrad.kernels.types import Array


class Block:
    """The working memory of programs that never run at the same time."""

    array: Array = np.empty(0, np.uint8)
    address = 0

    def reserve(self, size: int) -> None:
        if size > self.array.size:
            array = allocator.aligned((size,), np.uint8)
            self.array, self.address = array, array.ctypes.data


class Program:
    def __init__(self, schedule: Schedule, block: Block) -> None:
        self.schedule, self.block = schedule, block
        self.status = np.zeros(len(table.STATUS), np.int64)
        self.flags = self.status.data  # quicker to read and write than the array
        self.held = [self.status, *(buffer.array for buffer in schedule.outside)]  # the last slots
        addresses = (0 if x is None else x.ctypes.data for x in self.held)
        self.slots = np.array([*[0] * schedule.flag.slot, *addresses], np.int64)
        makers = [
            (_allocator(y, k in schedule.reuses), schedule.reuses.get(k, len(schedule.inputs)))
            for k, y in enumerate(schedule.outputs)
        ]
        self.binder = Binder(schedule.inputs, makers, self.slots[1:])
        self.block.reserve(schedule.block_size)
        self.launches = Launches(schedule.waves, schedule.overwriting)
        self.native = native(table.run)
        self.addresses = self.status.ctypes.data, self.slots.ctypes.data

    def run(self, inputs: list[Array], outputs: list[Array]) -> None:
        """Fill `outputs`. Each is new, or is an input that it replaces and nobody else holds."""
        status, mended = self.flags, -1
        status[table.FAILED] = status[table.FINISHED] = 0
        for k, order in self.schedule.image_inputs.items():
            inputs[k] = inputs[k].transpose(order if inputs[k].ndim == len(order) else None)
        while mended < (k := self.binder.bind(inputs)):
            mended, inputs[k] = k, _as_expected(inputs[k], self.schedule.inputs[k])
        if k >= 0:  # a rare dtype or Python, which a Binder cannot read
            inputs[:] = map(_as_expected, inputs, self.schedule.inputs)
            self.binder.bind_slowly(inputs)
        self.binder.provide(inputs, outputs)
        for k in self.schedule.image_outputs:
            outputs[k] = np.moveaxis(outputs[k], -1, 1)
        self.slots[0], held = self.block.address, None
        for stage in self.launches.stages:
            if isinstance(stage, Table):
                with_workers(stage.most_tasks, self.native, *self.addresses, stage.address)
            else:
                held = held or self._everything(inputs, outputs)
                self._call(stage, held)
            if status[table.FAILED]:
                raise MemoryError if status[table.FAILED] == table.NO_MEMORY else BadValue
        for index, source in self.schedule.uncopied.items():
            held = held or self._everything(inputs, outputs)
            values = value_of(source) if isinstance(source, Expr) else held[source.slot]
            outputs[index][...] = values

    @property
    def has_overwritten(self) -> bool:
        """Whether the latest call got as far as to replace inputs, even if Ctrl-C ended it."""
        last = self.launches.stages[-1] if self.schedule.reuses else None
        return isinstance(last, Table) and self.flags[table.FINISHED] == last.address

    def _everything(self, inputs: list[Array], outputs: list[Array]) -> list[Any]:
        return [self.block.array, *inputs, *outputs, *self.held]

    def _call(self, call: Call, held: list[Any]) -> None:
        for slot in call.frees:
            held[slot] = None
        for slot, array in callbacks.call(call, held).items():
            held[slot], self.slots[slot] = array, array.ctypes.data


def _allocator(y: Expr, is_updated: bool) -> Any:
    """What the next call is to update in place must own its memory."""
    large = allocator.aligned if is_updated else allocator.empty
    return partial(np.empty if y.size < LARGE else large, y.shape, y.dtype)


def _as_expected(array: Array, value: Expr) -> Array:
    is_array = isinstance(array, (np.ndarray, np.generic))  # an optimiser's state may be anything
    if not is_array or array.shape != value.shape or array.dtype != value.dtype:
        raise Mismatch
    return np.require(array, requirements=["C", "A"]) if array.ndim else np.array(array)
