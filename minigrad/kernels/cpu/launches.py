"""Turning the steps of a program into a table of launches, with Python's calls in between."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minigrad.compiler.kernel import Kernel, without_addresses
from minigrad.compiler.loops import Buffer, Call, Loop, collapse
from minigrad.kernels.cpu.codegen.machine import compile_all
from minigrad.kernels.cpu.numba.runtime import table

CYCLES_PER_TASK = 15_000  # with fewer, handing a task over takes longer than doing it
CYCLES_TO_STAY_SPREAD = 4000


class Rows(NamedTuple):
    """A stretch of the table that runs in one native call."""

    start: int
    stop: int
    most_tasks: int


class Launches:
    """`slots` is the address of the array that will hold each slot's address."""

    def __init__(self, steps: Sequence[Loop | Call], slots: int) -> None:
        loops = {x: without_addresses(collapse(x)) for x in steps if isinstance(x, Loop)}
        self.kernels = Counter(kernel for kernel, _ in loops.values())
        self.code = compile_all(self.kernels)
        self.stages: list[Rows | Call] = []
        words, spread = list[int](), set[Buffer]()
        for step in steps:
            if isinstance(step, Call):
                self.stages.append(step)
                continue
            kernel, operands = loops[step]
            code, start = self.code[kernel], len(words)
            tasks = min(code.units, _tasks(step, kernel, spread))
            spread.update(view.buffer for view in step.writes() if tasks > 1)
            words += [table.OPERANDS + 2 * len(operands), code.address, tasks, 1]
            for buffer, offset, _ in operands:
                words += [slots + 8 * buffer.slot, buffer.offset + offset * buffer.dtype.itemsize]
            if self.stages and isinstance(last := self.stages[-1], Rows):
                self.stages[-1] = Rows(last.start, len(words), max(tasks, last.most_tasks))
            else:
                self.stages.append(Rows(start, len(words), tasks))
        self.table = np.array(words, np.int64)


def _tasks(loop: Loop, kernel: Kernel, spread: set[Buffer]) -> int:
    """Even a short loop is shared if several threads wrote what it reads, and still cache it."""
    sizes = (view.buffer.size for view in loop.reads() if view.buffer in spread)
    is_spread = 4 * max(sizes, default=0) >= math.prod(kernel.shape)
    least = 2 if is_spread and kernel.cycles > CYCLES_TO_STAY_SPREAD else 1
    return max(least, int(kernel.cycles / CYCLES_PER_TASK))
