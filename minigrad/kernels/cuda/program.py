"""Program: a Schedule as CUDA graphs, which are captured once.

A graph holds addresses, while inputs and outputs are other arrays at each call. So kernels find
those through a table. The host writes it, and the inputs that are its own, to a mailbox, which is
copied to the card before the first graph.

The host waits only for the kernels that share memory with it, as a check of labels does. The
rest, which is most of a training step, is a graph of its own that runs while Python goes on.
"""

import functools
import itertools
import struct
import sys
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from minigrad.autograd.device import CPU, CUDA, cupy, on_card, to_card, to_device, to_host
from minigrad.compiler.expr import Expr, value_of
from minigrad.compiler.loops import Buffer, Call
from minigrad.compiler.schedule import Schedule
from minigrad.compiler.target import BadValue, Mismatch
from minigrad.kernels.cpu import callbacks
from minigrad.kernels.cuda import driver
from minigrad.kernels.cuda.launches import Launch, Source

IN_TABLE = 1 << 62  # see `locate` in blocks.cuh
UNHELD = max(map(sys.getrefcount, [object()]))  # the references to what only a list holds
MOST_CYCLES = 2e10  # in one graph. Ctrl-C is seen between graphs.
CYCLES_PER_LAUNCH = 2e5

Entry = tuple[Hashable, int, object]  # an array's layout, its address, and what must stay alive
_entries: dict[int, Entry] = {}  # of the arrays on the card, by id: asking CuPy again is slow
_layout = functools.lru_cache(4096)(lambda *parts: parts)  # The same object compares at once.


class Program:
    has_overwritten = False  # no input is ever written, so a failed call has changed nothing

    def __init__(self, schedule: Schedule, devices: Sequence[str]) -> None:
        self.schedule, self.event = schedule, cupy().cuda.Event(disable_timing=True)
        self.layouts = [_layout(at, x.shape, x.dtype) for at, x in zip(devices, schedule.inputs)]
        self.outputs = [*zip(devices[len(self.layouts) :], schedule.outputs)]
        pinned = [None if at == CUDA else driver.pinned(y.shape, y.dtype) for at, y in self.outputs]
        self.older = self.newer = pinned  # the outputs of the last two calls
        self.flag = driver.pinned((1,), bool)
        steps = (source := Source()).add(schedule.waves)
        self.start = source.load()

        # The array in each slot that keeps its own, and the address that kernels are given for it.
        block = cupy().empty(schedule.block_size + 1, np.uint8)
        outside = [None if y in source.cursors else _memory_for(y) for y in schedule.outside]
        self.held = [block, *[None] * len(self.layouts), *pinned, self.flag, *outside]
        self.addresses = [*map(_address, self.held, itertools.count(-1))]
        self._open_mailbox(devices)

        awaited = max((k for k, x in enumerate(steps, 1) if self._involves_host(x)), default=0)
        self.stages: list[Any] = []  # graphs, and calls
        for kind, (*group,) in itertools.groupby(steps[:awaited], type):
            self.stages += group if kind is Call else map(self._capture, _short_runs(group))
        self.stages += map(self._capture, _short_runs(steps[awaited:]) or [[]])  # even if empty

    def _open_mailbox(self, devices: Sequence[str]) -> None:
        """Lay out the table, and after it the inputs that are the host's."""
        own = {k: x for k, x in enumerate(self.schedule.inputs) if devices[k] != CUDA}
        sizes = [8 * len(devices), *(x.size * x.dtype.itemsize for x in own.values())]
        *starts, size = itertools.accumulate(n // 16 * 16 + 16 for n in sizes)
        self.mailbox, self.mail = np.zeros(size, np.uint8), {}
        self.copy = cupy().empty(size, np.uint8).data
        for (k, x), start in zip(own.items(), starts):
            self.mail[k] = np.ndarray(x.shape, x.dtype, self.mailbox, start)
            self.addresses[1 + k] = self.copy.ptr + start

    def _involves_host(self, step: Any) -> bool:
        """Whether it is a call, or a launch that uses pinned memory."""
        return type(step) is Call or np.ndarray in {type(self.held[x.slot]) for x, _ in step.places}

    def _capture(self, launches: list[Launch]) -> Any:
        (stream := cupy().cuda.Stream(non_blocking=True)).begin_capture()
        try:
            for launch in launches:
                self.start(launch, self.addresses, self.copy.ptr, stream)
        finally:
            graph = stream.end_capture()
        return graph

    def run(self, inputs: list[Any], outputs: list[Any]) -> None:
        cupy()  # It refuses a forked child.
        entries = [_entries.get(id(x)) or _entry(x) for x in inputs]
        if [entry[0] for entry in entries] != self.layouts:
            raise Mismatch
        new = self._new_outputs()
        entries += [_entries.get(id(y)) or _entry(y) for y in new]
        struct.pack_into(f"{len(entries)}q", self.mailbox.data, 0, *[x[1] for x in entries])
        for k, letter in self.mail.items():
            letter[...] = inputs[k]
        self.copy.copy_from_host_async(self.mailbox.ctypes.data, self.mailbox.size)
        arrays = [self.held[0], *inputs, *new, *self.held[self.schedule.flag.slot :]]  # by slot
        self.flag[0] = False
        for stage in self.stages:
            self._start(stage, arrays)
        outputs += [y if at == CUDA else y.copy() for (at, _), y in zip(self.outputs, new)]
        for k, source in self.schedule.uncopied.items():
            found = value_of(source) if isinstance(source, Expr) else to_host(arrays[source.slot])
            outputs[k] = to_device(np.resize(found, new[k].shape), self.outputs[k][0])

    def _start(self, stage: Any, arrays: list[Any]) -> None:
        """Wait for the stages before it, and check them. A graph is queued before the wait."""
        self.event.record()
        if not isinstance(stage, Call):
            stage.launch()
        self.event.synchronize()
        if self.flag[0]:
            raise BadValue
        if isinstance(stage, Call):
            self._call(stage, arrays)

    def _new_outputs(self) -> list[Any]:
        """Those of the last call but one serve again, if nobody has kept them."""
        counts = [*map(sys.getrefcount, self.older)]
        new = [
            old if count == UNHELD or at != CUDA else cupy().empty(y.shape, y.dtype)
            for old, count, (at, y) in zip(self.older, counts, self.outputs)
        ]
        self.older, self.newer = self.newer, new
        return new

    def _call(self, call: Call, arrays: list[Any]) -> None:
        """Run it on the host, on copies of what it reads."""
        block = np.empty(arrays[0].size, np.uint8)  # its untouched pages cost nothing
        copies: Any = {0: block}
        for x in {view.buffer for view in call.reads() if view.buffer.size}:
            if x.slot:
                copies[x.slot] = np.asarray(to_host(arrays[x.slot]), order="C")
            else:
                part = slice(x.offset, x.offset + x.size * x.dtype.itemsize)
                block[part] = to_host(arrays[0][part])
        for slot, result in callbacks.call(call, copies).items():
            if result.size:
                arrays[slot].set(result.reshape(-1))


def _short_runs(launches: list[Launch]) -> list[list[Launch]]:
    ends = itertools.accumulate(launch.cycles + CYCLES_PER_LAUNCH for launch in launches)
    runs = itertools.groupby(zip(ends, launches), lambda pair: pair[0] // MOST_CYCLES)
    return [[launch for _, launch in run] for _, run in runs]


def _address(array: Any, entry: int) -> Any:
    """Of an array that the program keeps; or if there is none, that entry of the table."""
    if array is None:
        return IN_TABLE | entry << 40
    return array.data.ptr if on_card(array) else array.ctypes.data


def _memory_for(y: Buffer) -> Any:
    """Of a constant, or of a call's result."""
    return cupy().empty(y.size, y.dtype) if y.array is None else to_card(y.array)


def _entry(x: Any) -> Entry:
    if not on_card(x):
        return isinstance(x, (np.ndarray, np.generic)) and (CPU, x.shape, x.dtype), 0, None
    layout, dense = _layout(CUDA, x.shape, x.dtype), driver.contiguous(x)
    if dense is x:  # The entry goes when the array does.
        _entries[id(x)] = layout, x.data.ptr, weakref.ref(x, functools.partial(_entries.pop, id(x)))
    return layout, dense.data.ptr, dense
