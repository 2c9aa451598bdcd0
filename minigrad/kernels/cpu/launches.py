"""Turning the steps of a program into tables of launches, with Python's calls in between."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from minigrad.compiler.kernel import Kernel, cycles, without_addresses
from minigrad.compiler.loops import Blocks, Call, Loop, Repeat, Step, View, collapse, unnested
from minigrad.compiler.waves import Wave
from minigrad.kernels.cpu import table
from minigrad.kernels.cpu.codegen import machine
from minigrad.kernels.cpu.codegen.gated import GatedTiles, ListedTiles
from minigrad.kernels.cpu.codegen.nests import Nest
from minigrad.kernels.cpu.codegen.routines import compiled
from minigrad.kernels.cpu.codegen.tiles import Tiles

CYCLES_PER_TASK = 15_000  # with fewer, handing a task over takes longer than doing it
CYCLES_PER_LAUNCH = 100


class Table(NamedTuple):
    """The rows that run in one native call."""

    words: NDArray[np.int64]
    address: int
    most_tasks: int  # of any one row


class Launches:
    """`stages` are run in turn. Ctrl-C is held back during the steps that are `uninterrupted`."""

    def __init__(self, waves: Sequence[Wave], uninterrupted: Iterable[object] = ()) -> None:
        loops = (step for wave in waves for step in unnested(wave) if isinstance(step, Loop))
        self.loops: dict[Step, tuple[Kernel, list[View]]]
        self.loops = {loop: without_addresses(collapse(loop)) for loop in loops}
        self.code = machine.load({kernel for kernel, _ in self.loops.values()}, _write)
        self.uninterrupted = set(uninterrupted)
        self.stages: list[Table | Call] = []
        for is_call, group in itertools.groupby(waves, lambda wave: isinstance(wave[0], Call)):
            if is_call:
                self.stages += [step for step, *_ in group if isinstance(step, Call)]
                continue
            self.most_tasks = 1
            words = np.array(self._rows(group), np.int64)
            self.stages.append(Table(words, words.ctypes.data, self.most_tasks))

    def _rows(self, waves: Iterable[Wave]) -> list[int]:
        return [*_joined([row for wave in waves for row in self._wave(wave)]), 0]

    def _wave(self, wave: Wave) -> list[list[int]]:
        """The launches of independent loops as one, if threads can share them."""
        if isinstance(wave[0], Repeat):
            return [self._repeat(wave[0])]
        rows, work = [*map(self._launch, wave)], sum(map(cycles, wave))
        _, tasks, costs, *_ = zip(*rows)
        # A thread that takes whole loops must first fetch their data, so it needs twice the work.
        most = min(sum(tasks), max(*tasks, int(work / (2 * CYCLES_PER_TASK))))
        self.most_tasks = max(self.most_tasks, most)
        if most == 1 or len(rows) == 1:
            return rows
        return [[compiled(table.run_wave).address, most, sum(costs), *_joined(rows), 0]]

    def _launch(self, loop: Step) -> list[int]:
        kernel, operands = self.loops[loop]
        tasks = min(self.code[kernel].units, max(1, int(kernel.cycles / CYCLES_PER_TASK)))
        places = (word for view in operands for word in _place(view))
        return [self.code[kernel].address, tasks, self._cost(loop), *places]

    def _cost(self, step: Step) -> int:
        return 0 if step in self.uninterrupted else int(cycles(step)) + CYCLES_PER_LAUNCH

    def _repeat(self, repeat: Repeat) -> list[int]:
        cursors: list[int] = []
        for buffer, start, step in repeat.cursors:
            cursors += [buffer.slot, *_place(start), step * start.buffer.dtype.itemsize]
        head, rows = (0, repeat.turns, 0, 0), self._rows([step] for step in repeat.steps)
        if isinstance(repeat, Blocks):
            self.most_tasks = max(self.most_tasks, repeat.turns)
            entry = compiled(table.run_blocks).address
            head = entry, repeat.turns, self._cost(repeat), repeat.scratch
        return [*head, 8 * (table.CURSORS + len(cursors)), *cursors, *rows]


def _joined(rows: list[list[int]]) -> list[int]:
    return [word for row in rows for word in (8 * (1 + len(row)), *row)]


def _write(kernel: Kernel, name: str) -> tuple[str, int]:
    function = {0: Nest, 2: Tiles, 3: GatedTiles, 4: ListedTiles}[kernel.factors](kernel)
    return function.text(name), function.units


def _place(view: View) -> tuple[int, int]:
    """Where it starts: a slot, and so many bytes further on."""
    return view.buffer.slot, view.buffer.offset + view.offset * view.buffer.dtype.itemsize
