"""Turning the steps of a program into tables of launches, with Python's calls in between."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from minigrad.compiler.kernel import Kernel, without_addresses
from minigrad.compiler.loops import Buffer, Call, Loop, Repeat, Step, View, collapse, unnested
from minigrad.compiler.waves import Wave
from minigrad.kernels.cpu import table
from minigrad.kernels.cpu.codegen import machine
from minigrad.kernels.cpu.codegen.gated import GatedTiles, ListedTiles
from minigrad.kernels.cpu.codegen.nests import Nest
from minigrad.kernels.cpu.codegen.routines import compiled
from minigrad.kernels.cpu.codegen.tiles import Tiles

CYCLES_PER_TASK = 15_000  # with fewer, handing a task over takes longer than doing it
CYCLES_TO_STAY_SPREAD = 4000
CYCLES_PER_LAUNCH = 100


class Table(NamedTuple):
    """The rows that run in one native call."""

    words: NDArray[np.int64]
    address: int
    most_tasks: int  # of any one row


class Launches:
    """`stages` are run in turn. Ctrl-C is held back during the steps that are `uninterrupted`."""

    def __init__(self, waves: Sequence[Step | Wave], uninterrupted: Iterable[object] = ()) -> None:
        loops = (step for step in unnested(waves) if isinstance(step, Loop))
        self.loops = {loop: without_addresses(collapse(loop)) for loop in loops}
        self.cycles = {loop: kernel.cycles for loop, (kernel, _) in self.loops.items()}
        self.code = machine.load({kernel for kernel, _ in self.loops.values()}, _write)
        self.uninterrupted, self.spread = set(uninterrupted), set[Buffer]()
        self.stages: list[Table | Call] = []
        steps = [x[0] if isinstance(x, Sequence) and len(x) == 1 else x for x in waves]
        for is_call, group in itertools.groupby(steps, lambda step: isinstance(step, Call)):
            if is_call:
                self.stages += [step for step in group if isinstance(step, Call)]
                continue
            self.most_tasks = 1
            words = np.array(self._rows(group), np.int64)
            self.stages.append(Table(words, words.ctypes.data, self.most_tasks))

    def _rows(self, steps: Iterable[Step | Wave]) -> list[int]:
        words: list[int] = []
        for step in steps:
            assert not isinstance(step, Call)
            if isinstance(step, Repeat):
                words += _joined([self._repeat(step)])
            else:
                words += _joined(self._wave([x for x in unnested([step]) if isinstance(x, Loop)]))
        return [*words, 0]

    def _wave(self, loops: list[Loop]) -> list[list[int]]:
        """The launches of independent loops as one, if threads can share them."""
        rows, work = [*map(self._launch, loops)], sum(self.cycles[x] for x in loops)
        _, tasks, cycles, *_ = zip(*rows)
        most = min(sum(tasks), max(*tasks, int(work / CYCLES_PER_TASK)))
        self.most_tasks = max(self.most_tasks, most)
        if most == 1 or len(rows) == 1:
            return rows
        return [[compiled(table.run_wave).address, most, sum(cycles), *_joined(rows), 0]]

    def _launch(self, loop: Loop) -> list[int]:
        kernel, operands = self.loops[loop]
        tasks = min(self.code[kernel].units, _tasks(loop, self.cycles[loop], self.spread))
        self.spread.update(view.buffer for view in loop.writes() if tasks > 1)
        cycles = 0 if loop in self.uninterrupted else int(self.cycles[loop]) + CYCLES_PER_LAUNCH
        return [self.code[kernel].address, tasks, cycles, *(x for v in operands for x in _place(v))]

    def _repeat(self, repeat: Repeat) -> list[int]:
        cursors: list[int] = []
        for buffer, start, step in repeat.cursors:
            cursors += [buffer.slot, *_place(start), step * start.buffer.dtype.itemsize]
        inner_rows = 8 * (table.CURSORS + len(cursors))
        return [0, repeat.turns, inner_rows, *cursors, *self._rows(repeat.steps)]


def _joined(rows: list[list[int]]) -> list[int]:
    return [word for row in rows for word in (8 * (1 + len(row)), *row)]


def _write(kernel: Kernel, name: str) -> tuple[str, int]:
    function = {0: Nest, 2: Tiles, 3: GatedTiles, 4: ListedTiles}[kernel.factors](kernel)
    return function.text(name), function.units


def _place(view: View) -> tuple[int, int]:
    """Where it starts: a slot, and so many bytes further on."""
    return view.buffer.slot, view.buffer.offset + view.offset * view.buffer.dtype.itemsize


def _tasks(loop: Loop, cycles: float, spread: set[Buffer]) -> int:
    """Even a short loop is shared if several threads wrote what it reads, and still cache it."""
    sizes = (view.buffer.size for view in loop.reads() if view.buffer in spread)
    is_spread = 4 * max(sizes, default=0) >= math.prod(loop.shape)
    least = 2 if is_spread and cycles > CYCLES_TO_STAY_SPREAD else 1
    return max(least, int(cycles / CYCLES_PER_TASK))
