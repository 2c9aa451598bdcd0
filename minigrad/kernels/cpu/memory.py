"""Memory for large arrays, without a page fault for every 4 kB of it."""

import ctypes
import math
import os
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from minigrad.compiler.memory import CACHE_LINE

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
GLIBC_SETTINGS = ("TRIM_THRESHOLD", "MMAP_THRESHOLD", "MMAP_MAX", "TOP_PAD")


@cache
def keep_freed_memory() -> None:
    """Ask glibc to keep freed blocks for reuse, rather than hand them back to the system.

    A training step frees the very arrays that the next one allocates, and the first touch of a
    fresh page can cost many times the arithmetic that fills it. This holds for the whole process,
    so it is left undone if the user says so, or has tuned `malloc` already.
    """
    is_tuned = "glibc.malloc." in os.environ.get("GLIBC_TUNABLES", "") or any(
        f"MALLOC_{name}_" in os.environ for name in GLIBC_SETTINGS
    )
    if is_tuned or os.environ.get("MINIGRAD_KEEP_MEMORY") == "0":
        return
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "gnu_get_libc_version"):
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)  # Larger blocks still go back at once.
        libc.mallopt(M_TRIM_THRESHOLD, 512 << 20)


def empty(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """`np.empty`, starting on a cache line so that no vector straddles two."""
    block = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(block.data))
    return np.ndarray(shape, dtype, block, offset=-address % CACHE_LINE)
