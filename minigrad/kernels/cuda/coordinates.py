"""One-argument `where`: count the true cells of each block, wait, and then fill the blocks."""

import functools
import threading
from importlib.resources import files
from typing import Any

import numpy as np

from minigrad.autograd.device import cupy
from minigrad.kernels.cuda import driver

BLOCK = 16 * driver.THREADS  # cells


@functools.cache
def _kernels(rank: int) -> tuple[Any, Any, Any]:
    names = [f"n{axis}" for axis in range(rank)]
    source = (files(__package__) / "coordinates.cuh").read_text()
    source = source.replace("AXES", ", ".join(f"Word {name}" for name in names))
    module = driver.load(source.replace("SIZES", ", ".join(names)).replace("RANK", str(rank)))
    return module, module.get_function("count"), module.get_function("fill")


@functools.lru_cache(64)
def _counters(blocks: int, thread: int) -> tuple[Any, Any, int, int]:
    """On the card and for the host, with their addresses. Making them takes as long as a launch."""
    counts, seen = cupy().empty(blocks, np.uint32), driver.pinned((blocks,), np.int64)
    return counts, seen, counts.data.ptr, seen.ctypes.data


def argwhere(mask: Any) -> Any:
    """Of bools, with at least one axis and one cell. A new shape compiles nothing."""
    driver.check_size(mask.size)
    (_, count, fill), mask = _kernels(mask.ndim), driver.contiguous(mask)
    grid, block = (-(-mask.size // BLOCK),), (driver.THREADS,)
    _counts, seen, counts_at, seen_at = _counters(*grid, threading.get_ident())
    given = mask.data.ptr, mask.size, counts_at
    count(grid, block, (*given, seen_at))
    driver.wait()
    out = cupy().empty((int(seen.sum()), mask.ndim), np.int64)
    if out.size:
        fill(grid, block, (*given, out.data.ptr, *mask.shape))
    return out
