"""Copies that make an array C-contiguous, which is all that the other kernels read, or pad it."""

import math

import numpy as np

from minigrad.compiler.expr import DType
from minigrad.kernels.cpu import memory
from minigrad.kernels.cpu.numba.runtime import simd
from minigrad.kernels.cpu.numba.runtime.jit import Input, Output, cut, kernel
from minigrad.kernels.numpy import patches
from minigrad.kernels.types import Array
from minigrad.kernels.window import Ints, Window, ceil_divide

SMALL = 1 << 15  # cells: below this, NumPy's copy is not worth replacing
TASK = 1 << 14  # cells
SIDE = 8  # of the square blocks in which a matrix is transposed


def contiguous(array: Array) -> Array:
    """`np.ascontiguousarray`, but several times faster on transposed floats."""
    if array.flags.c_contiguous and array.flags.aligned:
        return array
    if array.size < SMALL or not array.flags.aligned or array.dtype.char not in "fd":
        return array.copy()
    return _copy(array, memory.empty(array.shape, array.dtype))


def _copy(array: Array, out: Array) -> Array:
    """By blocks, if `array` is a stack of transposed matrices, as channels-first images are."""
    for split in range(array.ndim - 1, 0, -1):
        rest = range(split, array.ndim)
        for stack in range(split):
            source = array.transpose(*range(stack), *rest, *range(stack, split))
            if source.flags.c_contiguous:
                rows, columns = math.prod(array.shape[stack:split]), math.prod(array.shape[split:])
                band = 2 * SIDE * ceil_divide(TASK, 2 * SIDE * columns)
                source = source.reshape(-1, columns, rows)
                _transpose(len(source) * ceil_divide(rows, band), source, out.ravel(), band)
                return out
    out[...] = array
    return out


@kernel
def _transpose(task: int, source: Input, out: Output, band: int) -> None:
    """Write `band` rows of the transpose of one matrix of the stack `source`."""
    _, columns, rows = source.shape
    matrix, own = cut(task, rows, band)
    base = matrix * rows * columns
    if min(rows, columns) < SIDE:
        for column in range(columns):
            for row in own:
                out[base + row * columns + column] = source[matrix, column, row]
        return
    for column in range(0, columns, SIDE):
        left = min(column, columns - SIDE)  # A last block that would stick out is moved back.
        for row in range(own.start, own.stop, SIDE):
            top = min(row, rows - SIDE)
            block = simd.load_transposed(source, base + left * rows + top, rows, SIDE)
            for i, line in enumerate(block):
                if top + i >= row:
                    simd.store(out, base + (top + i) * columns + left, line, SIDE)


def pad(images: Array, window: Window) -> Array:
    """`patches.pad` with zeros, on all threads."""
    layout, channels = patches.padded_layout(window), images.shape[-1]
    if images.size < SMALL or layout.shape == window.in_shape:
        return patches.pad(contiguous(images), window)
    cells = np.arange(math.prod(layout.shape)).reshape(layout.shape)[layout.inside[1:]]
    lines = contiguous(images).reshape(len(images), -1, window.in_shape[-1] * channels)
    return _among_zeros((*layout.shape, channels), lines, cells[..., 0].ravel() * channels)


def zeros(shape: Ints, dtype: DType) -> Array:
    """`np.zeros`, on all threads."""
    return _among_zeros(shape[1:], np.empty((shape[0], 0, 0), dtype), np.empty(0, np.int64))


def _among_zeros(shape: Ints, lines: Array, starts: Array) -> Array:
    """An image of `shape` for each stack of `lines`: zeros, but for those, each at its start."""
    out = memory.empty((len(lines), *shape), lines.dtype)
    _place_lines(len(out), lines, starts, out.reshape(len(out), -1))
    return out


@kernel
def _place_lines(image: int, lines: Input, starts: Input, out: Output) -> None:
    width, length = simd.lanes(out, 2), lines.shape[2]
    out[image].fill(0)
    for k in range(len(starts)):
        for j in range(0, length, width):
            values = simd.load(lines[image, k], j, width, length - j)
            simd.store(out[image], starts[k] + j, values, length - j)
