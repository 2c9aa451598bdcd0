"""The threads that share a kernel's tasks.

The caller posts a job on a board and starts on it at once; workers claim tasks as they arrive. They
do so in compiled code, without the GIL, and watch the board for a moment before they go to sleep,
since waking a thread takes as long as a small kernel.
"""

import atexit
import os
import threading
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from minigrad.kernels.numba.runtime import atomics
from minigrad.kernels.numba.runtime.cache import OPTIONS, build
from minigrad.kernels.threads import get_num_threads

UNCLAIMED, UNFINISHED, FRONT, BACK, FAILED, ENTRY, JOB, THREADS = FIELDS = range(8)
Board = NDArray[np.int64]
BOARD_TYPE = numba.int64[::1]
PATIENCE = 2000  # Looks at an empty board before a worker sleeps: about a millisecond.
HASTE = 500_000  # Quick looks at the last tasks before the caller gives way: a fifth of that.


@numba.njit(no_cpython_wrapper=True, **OPTIONS)  # type: ignore[untyped-decorator]
def _work(board: Board, from_back: bool) -> bool:
    """Run tasks until all are claimed, and return whether there were any.

    Threads start from opposite ends, so each tends to meet the data that it wrote last time.
    """
    worked = False
    while True:
        unclaimed = atomics.read(board, UNCLAIMED)
        if unclaimed == 0:
            return worked
        if atomics.replace(board, UNCLAIMED, unclaimed, unclaimed - 1):
            task = atomics.add(board, BACK, -1) if from_back else atomics.add(board, FRONT, 1)
            atomics.add(board, FAILED, atomics.call(board[ENTRY], board[JOB], task))
            atomics.add(board, UNFINISHED, -1)
            worked = True


def _launch(board: Board, address: int, tasks: int, arguments: tuple[Any, ...]) -> int:
    board[ENTRY], board[JOB] = atomics.package(address, arguments)
    board[FRONT], board[BACK], board[UNFINISHED], board[FAILED] = 0, tasks - 1, tasks, 0
    atomics.add(board, UNCLAIMED, tasks)  # From here on the workers see the job.
    _work(board, False)
    looks = 0
    while atomics.read(board, UNFINISHED) > 0:
        looks += 1
        if looks > HASTE:  # A worker may be waiting for this very CPU.
            atomics.give_way()
    return int(board[FAILED])


def _watch(board: Board, thread: int) -> None:
    looks = 0
    while looks < PATIENCE and thread < atomics.read(board, THREADS):
        looks = 0 if _work(board, thread % 2 == 1) else looks + 1
        atomics.give_way()


class Launcher:
    """A compiled kernel, with the code that posts its arguments on a board."""

    def __init__(self, kernel: Any, types: tuple[Any, ...]) -> None:
        (self.code,) = kernel.overloads.values()
        self.address = self.code.library.get_pointer_to_function(self.code.fndesc.llvm_func_name)
        self.launch = build(
            _launch, (BOARD_TYPE, numba.int64, numba.int64, numba.types.Tuple(types))
        )

    def __call__(self, board: Board, tasks: int, arguments: tuple[Any, ...]) -> None:
        if self.launch(board, self.address, tasks, arguments):
            raise IndexError(f"The kernel {self.code.fndesc.qualname} went outside an array.")


class Team:
    """The workers, their board, and a lock that their one caller at a time holds."""

    def __init__(self) -> None:
        self.board = np.zeros(len(FIELDS), np.int64)
        self.in_use = threading.Lock()
        self.alarms: list[threading.Lock] = []

    def wake(self, count: int) -> None:
        """Have `count` workers watch the board, and send any others to sleep."""
        self.board[THREADS] = count + 1
        while len(self.alarms) < count:
            self._hire()
        for alarm in self.alarms[:count]:
            if alarm.locked():
                alarm.release()

    def _hire(self) -> None:
        watch = build(_watch, (BOARD_TYPE, numba.int64))
        alarm, thread = threading.Lock(), len(self.alarms) + 1

        def serve() -> None:
            while alarm.acquire():
                watch(self.board, thread)

        threading.Thread(target=serve, name="minigrad worker", daemon=True).start()
        self.alarms.append(alarm)


_team = Team()
atexit.register(_team.wake, 0)
if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=lambda: Team.__init__(_team))


def run(launcher: Launcher, tasks: int, arguments: tuple[Any, ...]) -> None:
    """Run all tasks: with the team, or alone if another Python thread has it."""
    helpers = min(tasks, get_num_threads()) - 1 if tasks > 1 else 0
    if helpers and not _team.in_use.locked():
        with _team.in_use:
            _team.wake(helpers)
            launcher(_team.board, tasks, arguments)
    else:
        launcher(np.zeros(len(FIELDS), np.int64), tasks, arguments)
