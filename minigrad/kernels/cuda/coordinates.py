"""One-argument `where`: count the true cells of each block, wait, and then fill the blocks."""

import functools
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


def argwhere(mask: Any) -> Any:
    """Of bools, with at least one axis and one cell. A new shape compiles nothing."""
    driver.check_size(mask.size)
    (_, count, fill), mask = _kernels(mask.ndim), driver.contiguous(mask)
    grid, block = (-(-mask.size // BLOCK),), (driver.THREADS,)
    counts, seen = cupy().empty(grid, np.uint32), driver.pinned(grid, np.uint32)
    given = mask.data.ptr, mask.size, counts.data.ptr
    count(grid, block, (*given, seen.ctypes.data))
    driver.wait()
    out = cupy().empty((int(seen.sum()), mask.ndim), np.int64)
    if out.size:
        fill(grid, block, (*given, out.data.ptr, *mask.shape))
    return out
