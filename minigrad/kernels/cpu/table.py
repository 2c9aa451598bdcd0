"""Running a table of launches in one native call.

A row launches a function `entry(job, task)`, and has a slot and an offset in bytes for each of its
operands. A slot holds an array's address, so a table never changes, and threads can share it.

A row without an entry is a repeat: it runs the rows inside it so many times. Before each turn it
sets its cursors, which are slots, each to another slot's address plus an offset and so many steps.

A wave is one launch of `run_wave`. In place of operands it has the rows of independent loops.

A launch of `run_blocks` is a repeat whose turns are independent, and so are shared among threads.
"""

from collections.abc import Callable

from minigrad.compiler.memory import CACHE_LINE
from minigrad.kernels.cpu.codegen.routines import Routine, Word
from minigrad.kernels.cpu.thread_pool import share

LENGTH, ENTRY, MOST_TASKS, CYCLES, OPERANDS = range(5)  # a launch. Its length is in bytes.
TURNS, SCRATCH_BYTES, INNER_ROWS, CURSORS = MOST_TASKS, *range(OPERANDS, OPERANDS + 3)  # a repeat
ROW, SLOTS, TASKS, BATCH, BLOCK = range(5)  # a job. The last two are lengths, for `run_blocks`.
# The status of a run. A loop may set the first word, which ends the run.
FAILED, FINISHED, POOL, THREADS, UNTIL_SIGNALS, PYTHON = STATUS = range(6)
NO_MEMORY = 1 << 8  # in the first word

TASKS_PER_THREAD = 4  # so that a thread that is held up does not hold up the rest
CYCLES_BETWEEN_SIGNALS = 100_000_000  # for each thread. Taking the GIL can cost milliseconds.


def run(f: Routine, pool: Word, threads: Word, status: Word, slots: Word, rows: Word) -> int:
    """Run the rows up to one of length 0, without the GIL."""
    status[POOL], status[THREADS] = pool, threads
    status[UNTIL_SIGNALS] = CYCLES_BETWEEN_SIGNALS * threads
    status[PYTHON] = f.call("PyEval_SaveThread")
    f.call(run_rows, status, slots, rows)
    status[FINISHED] = status[FAILED].select(0, rows)
    f.call("PyEval_RestoreThread", status[PYTHON])
    return 0


def run_rows(f: Routine, status: Word, slots: Word, rows: Word) -> int:
    row = f.variable(rows)
    with f.loop(lambda: status[FAILED].select(0, row[LENGTH])):
        f.call(row[ENTRY].select(f.address(_launch), f.address(_repeat)), status, slots, row)
        row.set(row + row[LENGTH])
    return 0


def _repeat(f: Routine, status: Word, slots: Word, row: Word) -> int:
    with f.range(0, row[TURNS]) as turn:
        f.return_if(status[FAILED], 0)
        _take_turn(f, status, row, slots, slots, lambda step: turn * step)
    return 0


def _take_turn(
    f: Routine, status: Word, row: Word, sources: Word, slots: Word, way: Callable[[Word], Word]
) -> None:
    with f.range(row + 8 * CURSORS, row + row[INNER_ROWS], 8 * 4) as cursor:
        slot, source, offset, step = (cursor[k] for k in range(4))
        slots[slot] = sources[source] + offset + way(step)
    f.call(run_rows, status, slots, row + row[INNER_ROWS])


def run_blocks(f: Routine, job: Word, task: Word) -> Word:
    """One task's blocks, with slots and scratch of its own. It fails if there is no memory."""
    row, sources, tasks, batch, block = (job[k] for k in range(5))
    slots = f.call("PyMem_RawMalloc", row[INNER_ROWS] + CACHE_LINE + row[SCRATCH_BYTES])
    f.return_if(slots.equals(0), 1)
    slots[0] = (slots + row[INNER_ROWS] + CACHE_LINE) & -CACHE_LINE
    status = f.array(0, 0, 0, 1, 1 << 62, 0)  # one thread, which never stops for signals
    start, stop = (batch // block * k // tasks * block for k in (task, task + 1))
    with f.range(start, tasks.equals(task + 1).select(batch, stop), block) as place:
        first = place.at_most(batch - block)  # A last, short block overlaps the one before.
        _take_turn(f, status, row, sources, slots, lambda step: first * step // block)
    f.call("PyMem_RawFree", slots)
    return status[FAILED]


def run_wave(f: Routine, job: Word, task: Word) -> int:
    """A task's share of each launch. Those that are a single task go to the tasks in turn."""
    row, tasks, turn = f.variable(job[ROW] + 8 * OPERANDS), job[TASKS], f.variable(task)
    with f.loop(lambda: row[LENGTH]):
        own = row[MOST_TASKS].at_most(tasks)
        turn.set((turn + own.equals(1)) % tasks)
        place = own.equals(1).select(turn, task)
        with f.range(place * own // tasks, (place + 1) * own // tasks) as k:
            f.call(row[ENTRY], f.array(row, job[SLOTS], own), k)
        row.set(row + row[LENGTH])
    return 0


def count_tasks(most: Word, threads: Word, rounds: Word | int = 1) -> Word:
    """Into how many tasks to cut some work: where it allows, the same few for each thread."""
    tasks = most.at_most((threads > 1).select(TASKS_PER_THREAD * threads, 1) * rounds)
    return (tasks > threads).select(tasks // threads * threads, tasks)


def _launch(f: Routine, status: Word, slots: Word, row: Word) -> int:
    """A long loop is run in rounds, between which Python gets to handle Ctrl-C."""
    threads, cycles = status[THREADS], row[CYCLES]
    allowance = CYCLES_BETWEEN_SIGNALS * threads
    is_short = row[MOST_TASKS].equals(1) & (cycles < status[UNTIL_SIGNALS])
    with f.when(is_short):  # The divisions below could take as long as it does.
        status[UNTIL_SIGNALS] -= cycles
        f.leave(f.call(row[ENTRY], f.array(row, slots, 1), 0))
    tasks = count_tasks(row[MOST_TASKS], threads, cycles // allowance + 1)
    job, per_round = f.array(row, slots, tasks, row[TURNS], 1), count_tasks(tasks, threads)
    with f.range(0, tasks, per_round) as start:
        status[UNTIL_SIGNALS] -= cycles // tasks * per_round
        with f.when(status[UNTIL_SIGNALS] < 0):
            f.call("PyEval_RestoreThread", status[PYTHON])
            has_raised = f.call("PyErr_CheckSignals") & 1
            status[PYTHON], status[UNTIL_SIGNALS] = f.call("PyEval_SaveThread"), allowance
            status[FAILED] |= has_raised
            f.return_if(has_raised, 0)
        stop = tasks.at_most(start + per_round)
        with f.when(f.call(share, status[POOL], row[ENTRY], job, start, stop)):
            status[FAILED] = NO_MEMORY
    return 0
