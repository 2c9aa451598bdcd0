"""RowProgram: a Schedule for one block of rows, run over arrays with any number of rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from minigrad.compiler.expr import Unsupported
from minigrad.compiler.kernel import cycles
from minigrad.compiler.loops import Blocks, Buffer, Call, Cursor, View
from minigrad.compiler.schedule import Schedule
from minigrad.kernels.cpu import memory, table
from minigrad.kernels.cpu.codegen.routines import Routine, Word, native
from minigrad.kernels.cpu.launches import CYCLES_PER_TASK, Launches, Table
from minigrad.kernels.cpu.thread_pool import share, with_workers

# A plan: these words, then for each slot its bytes in one block, and how far it moves to the next.
TABLE, BLOCK_ROWS, SLOT_COUNT, SLOT_SIZES = range(4)
ADDRESS, LENGTH, BUFFER_WORDS = 0, 2, 10  # in Python's Py_buffer


def _run(
    f: Routine, pool: Word, threads: Word, plan: Word, arrays: Word, rows: Word, most_tasks: Word
) -> Word:
    """Gives how many tasks found no memory, or -1 if an array has the wrong size."""
    height, buffer = plan[BLOCK_ROWS], f.array(*[0] * BUFFER_WORDS)
    addresses = f.stack(plan[SLOT_COUNT])
    with f.range(0, plan[SLOT_COUNT]) as k:
        array = f.call("PyList_GetItem", arrays, k)
        f.return_if(f.call("PyObject_GetBuffer", array, buffer, 0) & 1, -1)
        addresses[k], length = buffer[ADDRESS], buffer[LENGTH]
        f.call("PyBuffer_Release", buffer)
        size, step = plan[SLOT_SIZES + 2 * k], plan[SLOT_SIZES + 2 * k + 1]
        f.return_if((length * height).differs(size * height + (rows - height) * step), -1)
    tasks, python = table.count_tasks(most_tasks, threads), f.call("PyEval_SaveThread")
    job = f.array(plan[TABLE], addresses, tasks, rows, height)
    failed = f.call(share, pool, f.address(table.run_blocks), job, 0, tasks)
    f.call("PyEval_RestoreThread", python)
    return failed


class RowProgram:
    """A Schedule for one block of R rows, as `run(inputs, rows)` for any `rows >= R`.

    The last `shared` inputs are the same for every block; the others have R on their first axis.
    It takes C-contiguous, aligned arrays of the right dtypes, of any shape, and gives new ones. An
    output with R on its first axis gets `rows` rows. One with 1 there is a partial result, and gets
    a row for each block; then `rows` must be a multiple of R.

    A Schedule with calls or checks is Unsupported. A call changes nothing, so threads may share it.
    """

    def __init__(self, schedule: Schedule, shared: int) -> None:
        steps = [step for step in schedule.steps if not isinstance(step, Call)]
        if steps != schedule.steps or schedule.has_checks or schedule.uncopied or not steps:
            raise Unsupported
        self.inputs, self.height = len(schedule.inputs), schedule.inputs[0].shape[0]
        self.outputs = [(y.shape[0], y.shape[1:], y.dtype) for y in schedule.outputs]
        self.constants = [np.zeros(1, bool), *(buffer.array for buffer in schedule.outside)]
        self.tasks_per_block = min(1.0, sum(map(cycles, steps)) / CYCLES_PER_TASK)
        words, cursors = [], []
        for k, x in enumerate([*schedule.inputs, *schedule.outputs, *self.constants]):
            moves = k < self.inputs - shared or 0 <= k - self.inputs < len(self.outputs)
            words += [x.size * x.dtype.itemsize, x.size * x.dtype.itemsize * moves]
            own, given = (Buffer(x.size, x.dtype, slot) for slot in (1 + k, k))
            cursors.append(Cursor(own, View(given, 0, ()), x.size * moves))
        self.launches = Launches([[Blocks(1, cursors, steps, schedule.block_size)]])
        (stage,), self.native = self.launches.stages, native(_run)
        assert isinstance(stage, Table)
        self.plan = np.array([stage.address, self.height, len(cursors), *words], np.int64)
        self.address = self.plan.ctypes.data

    def __call__(self, inputs: list[NDArray[Any]], rows: int) -> list[NDArray[Any]]:
        if len(inputs) != self.inputs or rows < self.height:
            raise ValueError(f"expected {self.inputs} arrays of at least {self.height} rows.")
        height, empty = self.height, memory.empty
        outputs = [empty((rows * n // height, *rest), dtype) for n, rest, dtype in self.outputs]
        arrays = [*inputs, *outputs, *self.constants]
        tasks = int(rows // self.height * self.tasks_per_block) or 1
        if failed := with_workers(tasks, self.native, self.address, id(arrays), rows, tasks):
            if failed > 0:
                raise MemoryError("There is no room for the working memory of a block of rows.")
            raise ValueError(f"The arrays do not hold {rows} rows, in blocks of {self.height}.")
        return outputs
