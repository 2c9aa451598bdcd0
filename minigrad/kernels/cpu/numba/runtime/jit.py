"""The two decorators that compiled code is written with: `kernel` and `inline`.

A kernel is the body of a parallel loop. It does task number `task`, and the caller says how many
tasks there are:

    @kernel
    def double(task: int, x: Input, out: Output) -> None:
        for i in range(1000 * task, min(1000 * task + 1000, len(x))):
            out[i] = 2 * x[i]

    double(ceil_divide(len(x), 1000), x, out)

Tasks write to separate cells, and are cut by the data's shape alone. So it never matters to the
result which thread runs which, or how many threads there are.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Concatenate, cast

import numba
import numpy as np

from minigrad.engine import Arguments, F
from minigrad.kernels.cpu import thread_pool
from minigrad.kernels.cpu.numba.runtime.cache import OPTIONS, build
from minigrad.kernels.cpu.numba.runtime.launcher import Launcher
from minigrad.kernels.types import Array

# A kernel's annotations say which arrays it writes, so a read-only input does not compile anew.
Input = Annotated[Array, "C-contiguous, only read"]
Output = Annotated[Array, "C-contiguous, written"]

Tasks = Callable[Concatenate[int, Arguments], None]


def inline(function: F) -> F:
    """Make `function` callable from kernels, which inline its code."""
    compiled: F = numba.njit(forceinline=True, no_cpython_wrapper=True, **OPTIONS)(function)
    return compiled


@inline
def cut(task: int, n: int, size: int) -> tuple[int, range]:
    """What is left of a task's number, and its piece of an axis of length `n`."""
    rest, piece = divmod(task, (n + size - 1) // size)
    return rest, range(piece * size, min(piece * size + size, n))


def kernel(body: Tasks[Arguments]) -> Tasks[Arguments]:
    """Turn `body(task, ...)` into `run(tasks, ...)`, compiled at the first call with each dtype."""
    annotations = [p.annotation for p in inspect.signature(body).parameters.values()][1:]
    launchers: dict[tuple[Any, ...], Launcher] = {}

    def run(tasks: int, /, *arguments: Any) -> None:
        # Numba's own check of the types takes many microseconds, so it is made once for each key.
        key = [
            (x.dtype, x.ndim, x.flags.num) if isinstance(x, np.ndarray) else _type_key(x)
            for x in arguments
        ]
        if (launcher := launchers.get(tuple(key))) is None:
            types = tuple(map(_numba_type, arguments, annotations))
            launcher = launchers[tuple(key)] = _launcher(body, types)
        if thread_pool.with_workers(tasks, launcher.launch, launcher.address, tasks, arguments):
            raise IndexError(f"The kernel {body.__name__} went outside an array.")

    return cast(Tasks[Arguments], run)


@functools.cache
def _launcher(body: Callable[..., None], types: tuple[Any, ...]) -> Launcher:
    return Launcher(build(body, (numba.int64, *types), no_cpython_wrapper=True), types)


def _type_key(value: object) -> object:
    """Named tuples of one class may differ only in the lengths of the plain tuples in them."""
    if isinstance(value, tuple):
        return type(value), *[len(field) for field in value if type(field) is tuple]
    return type(value)


def _numba_type(value: object, annotation: object) -> Any:
    if not isinstance(value, np.ndarray):
        return numba.typeof(value)
    is_written, flags = annotation in (Output, Output | None), value.flags
    if not (flags.c_contiguous and flags.aligned) or (is_written and not flags.writeable):
        raise TypeError("A kernel takes aligned, C-contiguous arrays, and writable outputs.")
    return numba.types.Array(numba.from_dtype(value.dtype), value.ndim, "C", not is_written)
