"""The few calls of CuPy that compile code, wait for the card, and share memory with it."""

import hashlib
import math
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from minigrad.autograd.device import cupy
from minigrad.kernels.cpu import compiling, disk_cache

THREADS = 256  # in every block
MOST_CELLS = 2**31 - 2**16  # Counters have 32 bits, and a block may run past the last cell.
# With fused multiply-adds, a value that two loops compute might not equal itself.
OPTIONS = "-std=c++17", "--fmad=false"


def load(source: str) -> Any:
    """A module with the kernels in `source`. CuPy's RawModule would take denormals for zero."""
    cuda, source = cupy().cuda, (files(__package__) / "blocks.cuh").read_text() + source
    options = [f"-arch=sm_{cuda.Device().compute_capability}", *OPTIONS]
    key = hashlib.sha256(repr((source, options, cuda.nvrtc.getVersion())).encode()).hexdigest()
    if (code := disk_cache.read(key)) is None:
        with compiling():
            disk_cache.write(key, code := _compile(cuda.nvrtc, source, options))
    module = cuda.Module()
    module.load(code)
    return module


def _compile(nvrtc: Any, source: str, options: list[str]) -> bytes:
    program = nvrtc.createProgram(source, "minigrad.cu", [], [])
    try:
        nvrtc.compileProgram(program, options)
        return bytes(nvrtc.getCUBIN(program))
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"NVRTC failed: {nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)


def wait() -> None:
    """Until the card has done all that it was given."""
    cupy().cuda.Stream.null.synchronize()


def pinned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An array on the host that kernels can read and write."""
    size = math.prod(shape)
    memory = cupy().cuda.alloc_pinned_memory(max(size, 1) * np.dtype(dtype).itemsize)
    return np.frombuffer(memory, dtype, size).reshape(shape)


def check_size(cells: int) -> None:
    if cells > MOST_CELLS:
        limit = f"On the card an array has at most {MOST_CELLS:,} elements"
        raise MemoryError(f"{limit}, but this work needs {cells:,}. Use a smaller batch.")


def contiguous(array: Any) -> Any:
    """In C's order, and starting on 16 bytes."""
    return array if array.flags.c_contiguous and not array.data.ptr % 16 else array.copy()
