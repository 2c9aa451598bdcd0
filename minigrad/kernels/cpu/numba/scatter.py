"""Adding rows to those of a matrix. It is one task, so that the order of each sum is fixed."""

from minigrad.kernels.cpu.numba.layout import contiguous
from minigrad.kernels.cpu.numba.runtime.jit import Input, Output, kernel
from minigrad.kernels.types import Array


def add_rows(out: Array, rows: Array, x: Array) -> None:
    _add_rows(1, out, contiguous(rows), contiguous(x))


@kernel
def _add_rows(task: int, out: Output, rows: Input, x: Input) -> None:
    for i in range(len(x)):
        total, row = out[rows[i]], x[i]
        for j in range(len(row)):
            total[j] += row[j]
