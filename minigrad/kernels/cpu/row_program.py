"""RowProgram: a Schedule for one block of rows, run over arrays with any number of rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from minigrad.compiler.expr import Unsupported
from minigrad.compiler.loops import Call
from minigrad.compiler.memory import CACHE_LINE
from minigrad.compiler.schedule import Schedule
from minigrad.kernels.cpu import memory, table
from minigrad.kernels.cpu.codegen.routines import Routine, Word, native
from minigrad.kernels.cpu.launches import CYCLES_PER_TASK, Launches, Table
from minigrad.kernels.cpu.thread_pool import share, with_workers

# A plan: these words, then for each slot its bytes in one block, and how far it moves to the next.
TABLE, BLOCK_ROWS, SCRATCH_BYTES, SLOT_COUNT, SLOT_SIZES = range(5)
ADDRESS, LENGTH, BUFFER_WORDS = 0, 2, 10  # in Python's Py_buffer


def _run_blocks(f: Routine, job: Word, task: Word) -> int:
    """One task's blocks, with slots and scratch of its own. Gives 1 if there is no memory."""
    plan, addresses, rows, tasks = (job[k] for k in range(4))
    height, count = plan[BLOCK_ROWS], plan[SLOT_COUNT]
    slots = f.call("PyMem_RawMalloc", 8 * (1 + count) + CACHE_LINE + plan[SCRATCH_BYTES])
    f.return_if(slots.equals(0), 1)
    slots[0] = (slots + 8 * (1 + count) + CACHE_LINE) & -CACHE_LINE
    status = f.array(0, 0, 0, 1, 1 << 62, 0)  # one thread, which never stops for signals
    start, stop = (rows // height * k // tasks * height for k in (task, task + 1))
    with f.range(start, tasks.equals(task + 1).select(rows, stop), height) as row:
        first = row.at_most(rows - height)  # A last, short block overlaps the one before.
        with f.range(0, count) as k:
            slots[1 + k] = addresses[k] + first * plan[SLOT_SIZES + 2 * k + 1] // height
        f.call(table.run_rows, status, slots, plan[TABLE])
    f.call("PyMem_RawFree", slots)
    return 0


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
    job = f.array(plan, addresses, rows, tasks)
    failed = f.call(share, pool, f.address(_run_blocks), job, 0, tasks)
    f.call("PyEval_RestoreThread", python)
    return failed


class RowProgram:
    """See `Target.row_program`. A call changes nothing in it, so threads may share one."""

    def __init__(self, schedule: Schedule, shared: int) -> None:
        has_calls = any(isinstance(step, Call) for step in schedule.steps)
        if has_calls or schedule.has_checks or schedule.uncopied or not schedule.steps:
            raise Unsupported
        self.launches, self.native = Launches(schedule.steps), native(_run)
        (stage,) = self.launches.stages
        assert isinstance(stage, Table)
        self.inputs, self.height = len(schedule.inputs), schedule.inputs[0].shape[0]
        self.outputs = [(y.shape[0], y.shape[1:], y.dtype) for y in schedule.outputs]
        self.constants = [np.zeros(1, bool), *(buffer.array for buffer in schedule.outside)]
        self.tasks_per_block = min(1.0, sum(self.launches.cycles.values()) / CYCLES_PER_TASK)
        words = []
        for k, x in enumerate([*schedule.inputs, *schedule.outputs, *self.constants]):
            moves = k < self.inputs - shared or 0 <= k - self.inputs < len(self.outputs)
            words += [x.size * x.dtype.itemsize, x.size * x.dtype.itemsize * moves]
        header = stage.address, self.height, schedule.block_size, len(words) // 2
        self.plan = np.array([*header, *words], np.int64)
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
