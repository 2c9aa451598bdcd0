"""Memory for large arrays, without a page fault for every 4 kB of it.

A training step frees the very arrays that the next one allocates, and the first touch of a fresh
page can cost many times the arithmetic that fills it. So blocks are lent out, and used again.
"""

import _thread
import math
import os
import time
import weakref
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minigrad.compiler.memory import CACHE_LINE

SMALLEST, BUDGET = 1 << 16, 1 << 28  # bytes: of an array that is worth a block; of all blocks
IDLE_SECONDS = 1.0


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any] | type) -> NDArray[Any]:
    """`np.empty`, starting on a cache line so that no vector straddles two. It is never reused."""
    block = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % CACHE_LINE)


@lru_cache(maxsize=1024)
def _block_size(shape: tuple[int, ...], dtype: np.dtype[Any] | type) -> int:
    """In bytes, rounded up by at most an eighth, so that like sizes share their blocks."""
    size = int(math.prod(shape)) * np.dtype(dtype).itemsize
    return size + -size % (1 << max(size.bit_length() - 4, 0))


class _Block(np.ndarray[Any, Any]):
    """NumPy does not look through a base of another type, so views keep the lent array alive."""

    start: int  # of its first cache line


class Pool:
    """A lease is a weak reference to a lent array. Whoever pops it from `blocks` has the block."""

    def __init__(self) -> None:
        self.blocks: dict[int, tuple[object, _Block]] = {}  # with its lease, by the lease's id
        self.ended: defaultdict[int, list[object]] = defaultdict(list)  # leases, by size
        self.bytes = self.watched_by = 0

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any] | type) -> NDArray[Any]:
        """Like `aligned`. Its memory is used again once the array and all its views are gone."""
        if (size := _block_size(shape, dtype)) < SMALLEST:
            return np.empty(shape, dtype)
        try:
            _, block = self.blocks.pop(id(self.ended[size].pop()))
        except LookupError:
            if self.bytes + size > BUDGET:
                return aligned(shape, dtype)
            block = _Block(size + CACHE_LINE, np.uint8)
            block.start = -block.ctypes.data % CACHE_LINE
            self.bytes += size
        array = np.ndarray(shape, dtype, block, block.start)
        lease = weakref.ref(array, self.ended[size].append)  # Python code here could swallow Ctrl-C
        self.blocks[id(lease)] = lease, block
        if self.watched_by != (process := os.getpid()):
            with suppress(RuntimeError):  # Python is shutting down
                _thread.start_new_thread(self._give_back, ())
                self.watched_by = process
        return array

    def _give_back(self) -> None:
        """Forget each block that is not lent anew in time. It is then freed like any array."""
        while leases := [lease for lease, _ in self.blocks.copy().values()]:
            time.sleep(IDLE_SECONDS)
            for lease in leases:
                self.blocks.pop(id(lease), None)
            self.bytes = sum(block.size for _, block in self.blocks.copy().values())
        self.watched_by = 0


empty = Pool().empty
