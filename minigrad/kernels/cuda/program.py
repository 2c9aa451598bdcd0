"""Program: a Schedule as a CUDA graph, which is captured once.

A graph holds addresses, while inputs and outputs are other arrays at each call. So kernels find
those through a table. The host writes it, and the inputs that are its own, to a mailbox of pinned
memory, which the graph's first kernel copies to the card.
"""

import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autograd.device import CUDA, cupy, on_card, to_device, to_host
from minigrad.compiler.expr import Expr, value_of
from minigrad.compiler.loops import Buffer, Call, Loop, View
from minigrad.compiler.schedule import Schedule
from minigrad.compiler.target import BadValue, Mismatch
from minigrad.kernels.cpu import callbacks
from minigrad.kernels.cuda import driver
from minigrad.kernels.cuda.launches import Launch, Source, offset_of

IN_TABLE = 1 << 62  # see `locate` in blocks.cuh
UNHELD = max(map(sys.getrefcount, [object()]))  # the references to what only a list holds
MOST_CYCLES = 2e10  # in one graph. Ctrl-C is seen between graphs.
CYCLES_PER_LAUNCH = 2e5


class Program:
    has_overwritten = False  # no input is ever written, so a failed call has changed nothing

    def __init__(self, schedule: Schedule, devices: Sequence[str]) -> None:
        self.schedule, count = schedule, len(schedule.inputs)
        self.layouts = [(at == CUDA, x.shape, x.dtype) for at, x in zip(devices, schedule.inputs)]
        self.card_inputs = [k for k, at in enumerate(devices[:count]) if at == CUDA]
        self.card_outputs = [k for k, at in enumerate(devices[count:]) if at == CUDA]
        self.older: list[Any] = [None] * len(self.card_outputs)  # of the last call but one
        self.newer = self.older

        # The array in each slot that keeps its own, and the address that kernels are given for it.
        self.block = cupy().empty(schedule.block_size + 1, np.uint8)
        self.held: dict[int, Any] = {schedule.flag.slot: driver.pinned((1,), bool)}
        for slot, (x, at) in enumerate(zip(schedule.outputs, devices[count:]), 1 + count):
            if at != CUDA:
                self.held[slot] = driver.pinned(x.shape, x.dtype)
        self.addresses = {slot: array.ctypes.data for slot, array in self.held.items()}
        self.addresses[0] = self.block.data.ptr
        steps = (source := Source()).add(schedule.waves)
        for y in (y for y in schedule.outside if y not in source.cursors):
            held = cupy().empty(y.size, y.dtype) if y.array is None else cupy().asarray(y.array)
            self.held[y.slot], self.addresses[y.slot] = held, held.data.ptr
        in_table = [slot for slot, at in enumerate(devices, 1) if at == CUDA]
        self.addresses |= {slot: IN_TABLE | k << 40 for k, slot in enumerate(in_table)}

        first = next((k for k, step in enumerate(steps) if isinstance(step, Launch)), 0)
        steps[first:first] = source.add([[self._open_mailbox(len(in_table))]])
        self.start = source.load()
        self.stages: list[Any] = []  # graphs, and calls
        for is_call, group in itertools.groupby(steps, lambda step: isinstance(step, Call)):
            self.stages += (list if is_call else self._capture)([*group])

    def _open_mailbox(self, entries: int) -> Loop:
        """Lay out the table and the host's inputs. Gives the loop that copies them to the card."""
        own = {k: x for k, x in enumerate(self.schedule.inputs) if k not in self.card_inputs}
        sizes = [8 * entries, *(x.size * x.dtype.itemsize for x in own.values())]
        *starts, size = itertools.accumulate(n // 16 * 16 + 16 for n in sizes)
        mailbox = driver.pinned((size // 8,), np.int64)
        self.copy = cupy().empty(size // 8, np.int64)
        self.table, self.mail = mailbox[:entries], {}
        for (k, x), start in zip(own.items(), starts):
            self.mail[k] = np.ndarray(x.shape, x.dtype, mailbox, start)
            self.addresses[1 + k] = self.copy.data.ptr + start
        self.addresses |= {-1: mailbox.ctypes.data, -2: self.copy.data.ptr}
        here, there = (View(Buffer(mailbox.size, mailbox.dtype, k), 0, (1,)) for k in (-1, -2))
        loop = Loop(mailbox.shape)
        loop.store(there, loop.load(here))
        return loop

    def _capture(self, launches: list[Launch]) -> list[Any]:
        graphs, stream = [], cupy().cuda.Stream(non_blocking=True)
        ends = itertools.accumulate(launch.cycles + CYCLES_PER_LAUNCH for launch in launches)
        for _, part in itertools.groupby(zip(ends, launches), lambda x: x[0] // MOST_CYCLES):
            stream.begin_capture()
            try:
                for _, launch in part:
                    places = (self.addresses[at[0].slot] + offset_of(at) for at in launch.places)
                    self.start(launch, [self.copy.data.ptr, *places], stream)
            finally:
                graphs.append(stream.end_capture())
        return graphs

    def run(self, inputs: list[Any], outputs: list[Any]) -> None:
        if [*map(_layout, inputs)] != self.layouts:
            raise Mismatch
        given, new = [driver.contiguous(inputs[k]) for k in self.card_inputs], self._new_outputs()
        driver.wait()  # After Ctrl-C, the card may still be reading the mailbox.
        self.table[:] = [array.data.ptr for array in given + new]
        for k, letter in self.mail.items():
            letter[...] = inputs[k]
        first, flag = self.schedule.first_output, self.held[self.schedule.flag.slot]
        arrays = dict(enumerate(inputs, 1)) | self.held  # by slot
        arrays |= zip([first + k for k in self.card_outputs], new)
        slots, flag[0] = range(first, self.schedule.flag.slot), False
        outputs += map(arrays.__getitem__, slots)  # A call may be shown some of them.
        for stage in self.stages:
            self._call(stage, arrays) if isinstance(stage, Call) else stage.launch()
            driver.wait()
            if flag[0]:
                raise BadValue
        for k, source in self.schedule.uncopied.items():
            found = value_of(source) if isinstance(source, Expr) else to_host(arrays[source.slot])
            found = np.resize(found, self.schedule.outputs[k].shape)
            arrays[first + k] = to_device(found, CUDA) if k in self.card_outputs else found
        outputs[:] = [y if on_card(y) else y.copy() for y in map(arrays.__getitem__, slots)]

    def _new_outputs(self) -> list[Any]:
        """Those of the last call but one serve again, if nobody has kept them."""
        counts, specs = [*map(sys.getrefcount, self.older)], self.schedule.outputs
        new = [
            old if count == UNHELD else cupy().empty(specs[k].shape, specs[k].dtype)
            for k, old, count in zip(self.card_outputs, self.older, counts)
        ]
        self.older, self.newer = self.newer, new
        return new

    def _call(self, call: Call, arrays: dict[int, Any]) -> None:
        """Run it on the host, on copies of what it reads."""
        block = np.empty(self.block.size, np.uint8)  # its untouched pages cost nothing
        copies: Any = {0: block}
        for x in {view.buffer for view in call.reads() if view.buffer.size}:
            if x.slot:
                copies[x.slot] = np.asarray(to_host(arrays[x.slot]), order="C")
            else:
                part = slice(x.offset, x.offset + x.size * x.dtype.itemsize)
                block[part] = to_host(self.block[part])
        for slot, result in callbacks.call(call, copies).items():
            if result.size:
                arrays[slot].set(result.reshape(-1))


def _layout(array: Any) -> tuple[bool, Any, Any]:
    is_array = on_card(array) or isinstance(array, (np.ndarray, np.generic))
    return (on_card(array), array.shape, array.dtype) if is_array else (False, None, None)
