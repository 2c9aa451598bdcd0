"""Copies that make an array C-contiguous, which is all that the other kernels read, or pad it."""

import math
from typing import Any

import numpy as np

from minigrad.kernels.cpu import memory
from minigrad.kernels.cpu.numba.runtime import simd
from minigrad.kernels.cpu.numba.runtime.jit import Input, Output, ceil_divide, inline, kernel
from minigrad.kernels.numpy.patches import padded_layout
from minigrad.kernels.tables import cached
from minigrad.kernels.types import Array
from minigrad.kernels.window import Window

SMALL = 1 << 15  # cells: below this, NumPy's copy is not worth replacing
TASK = 1 << 14  # cells
SIDE = 8  # of the square blocks in which a matrix is transposed


def contiguous(array: Array) -> Array:
    """`np.ascontiguousarray`, but several times faster on transposed floats."""
    if array.flags.c_contiguous and array.flags.aligned:
        return array
    if array.size < SMALL or not array.flags.aligned or array.dtype.char not in "fd":
        return array.copy()
    out = memory.empty(array.shape, array.dtype)
    if not _copy_transposed(array, out):
        out[...] = array
    return out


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


def pad(images: Array, window: Window) -> Array:
    """`patches.pad` with zeros."""
    channels, layout = images.shape[-1], padded_layout(window)
    if layout.shape == window.in_shape:
        return contiguous(images)
    if images.size < SMALL // 2:  # NumPy is done before a kernel has started
        out = np.zeros((len(images), *layout.shape, channels), images.dtype)
        out[layout.inside] = images
        return out
    images = contiguous(images)
    out = memory.empty((len(images), *layout.shape, channels), images.dtype)
    lines = out.reshape(-1, layout.shape[-1] * channels)
    source = images.reshape(len(images), -1, window.in_shape[-1] * channels)
    step, lead = ceil_divide(TASK, lines.shape[1]), window.padding[-1][0] * channels
    _pad_lines(ceil_divide(len(lines), step), step, source, _line_numbers(window), lead, lines)
    return out


@cached
def _line_numbers(window: Window) -> Array:
    """For each line along the last axis of a padded image, the image's line in it, or -1."""
    layout, shape = padded_layout(window), window.in_shape[:-1]
    numbers = np.full(layout.shape[:-1], -1)
    numbers[layout.inside[1:-1]] = np.arange(math.prod(shape)).reshape(shape)
    return numbers.ravel()


@kernel
def _pad_lines(task: int, step: int, source: Input, numbers: Input, lead: int, out: Output) -> None:
    _, height, length = source.shape
    width = simd.lanes(source, 2)
    for line in range(task * step, min(task * step + step, len(out))):
        example, place = divmod(line, len(numbers))
        start, stop = line * out.shape[1], (line + 1) * out.shape[1]
        if numbers[place] >= 0:
            clear(out, start, start + lead)
            first = (example * height + numbers[place]) * length
            for c in range(0, length, width):
                values = simd.load(source, first + c, width, length - c)
                simd.store(out, start + lead + c, values, length - c)
            start += lead + length
        clear(out, start, stop)


def zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """`np.zeros`, on all threads."""
    out = memory.empty(shape, dtype)
    _zero(ceil_divide(out.size, TASK), out.ravel())
    return out


@kernel
def _zero(task: int, out: Output) -> None:
    clear(out, task * TASK, min(task * TASK + TASK, len(out)))


@inline
def clear(out: Output, start: int, stop: int) -> None:
    width = simd.lanes(out, 2)
    for at in range(start, stop, width):
        simd.store(out, at, simd.full(out, 0, width), stop - at)
