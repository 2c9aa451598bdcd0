"""Making an array C-contiguous, which is all that the other kernels read."""

import math

from minigrad.kernels import memory
from minigrad.kernels.compiled import simd
from minigrad.kernels.compiled.jit import Input, Output, ceil_divide, kernel
from minigrad.kernels.patches import Array

SMALL = 1 << 15  # cells: below this, NumPy's copy is not worth replacing
TASK = 1 << 14  # cells
SIDE = 8  # of the square blocks in which a matrix is transposed


def contiguous(array: Array) -> Array:
    """`np.ascontiguousarray`, but several times faster on transposed and broadcast floats."""
    if array.flags.c_contiguous and array.flags.aligned:
        return array
    out = memory.empty(array.shape, array.dtype)
    suits_kernel = array.size >= SMALL and array.flags.aligned and array.dtype.char in "fd"
    if not (suits_kernel and (_copy_broadcast(array, out) or _copy_transposed(array, out))):
        out[...] = array
    return out


def _copy_broadcast(array: Array, out: Array) -> bool:
    """Fill `out`, if each example repeats one row, as the gradient of a sum or a mean does."""
    if array.ndim < 3 or any(array.strides[1:-1]):
        return False
    rows = array.reshape(len(array), -1, array.shape[-1])[:, 0].copy()
    _repeat(len(rows), rows, out.reshape(len(rows), -1))
    return True


@kernel
def _repeat(example: int, rows: Input, out: Output) -> None:
    channels, cells, width = rows.shape[1], out.shape[1], simd.lanes(rows, 2)
    for at in range(example * cells, (example + 1) * cells, channels):
        for c in range(0, channels, width):
            values = simd.load(rows, example * channels + c, width, channels - c)
            simd.store(out, at + c, values, channels - c)


def _copy_transposed(array: Array, out: Array) -> bool:
    """Fill `out`, if `array` is a stack of transposed matrices, as channels-first images are."""
    for split in range(array.ndim - 1, 0, -1):
        rest = range(split, array.ndim)
        for stack in range(split):
            source = array.transpose(*range(stack), *rest, *range(stack, split))
            if source.flags.c_contiguous:
                rows, columns = math.prod(array.shape[stack:split]), math.prod(array.shape[split:])
                band = 2 * SIDE * ceil_divide(TASK, 2 * SIDE * columns)
                source = source.reshape(-1, columns, rows)
                _transpose(len(source) * ceil_divide(rows, band), source, out.ravel(), band)
                return True
    return False


@kernel
def _transpose(task: int, source: Input, out: Output, band: int) -> None:
    """Write `band` rows of the transpose of one matrix of the stack `source`."""
    _, columns, rows = source.shape
    matrix, first = divmod(task * band, (rows + band - 1) // band * band)
    last, base = min(first + band, rows), matrix * rows * columns
    if min(rows, columns) < SIDE:
        for column in range(columns):
            for row in range(first, last):
                out[base + row * columns + column] = source[matrix, column, row]
        return
    for column in range(0, columns, SIDE):
        left = min(column, columns - SIDE)  # A last block that would stick out is moved back.
        for row in range(first, last, SIDE):
            top = min(row, rows - SIDE)
            block = simd.load_transposed(source, base + left * rows + top, rows, SIDE)
            for i, line in enumerate(block):
                if top + i >= row:
                    simd.store(out, base + (top + i) * columns + left, line, SIDE)
