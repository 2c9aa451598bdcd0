"""Products of matrices or stacks of them, without BLAS, whose idle threads slow ours down.

The tables of `gemm` follow the strides, so a transposed weight or one head of many is not copied.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from minigrad.kernels.cpu import memory
from minigrad.kernels.cpu.numba.gemm import Product, Tables, add_up, multiply, split, split_depth
from minigrad.kernels.cpu.numba.layout import contiguous
from minigrad.kernels.numpy.products import LONG
from minigrad.kernels.tables import cached
from minigrad.kernels.types import Array
from minigrad.kernels.window import Ints


def matmul(a: Array, b: Array, bias: Array | None = None) -> Array:
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    if a.strides[-1] != a.itemsize and rows * depth > 1 << 16 and columns > 64:
        a = contiguous(a)  # Read across its rows, it would fall out of the cache before each use.
    (a_cells, a_strides), (b_cells, b_strides) = _cells(a), _cells(b)
    product = _product(a.shape, a_strides, b.shape, b_strides, a.itemsize)
    if depth > LONG:
        out = add_up(a_cells, b_cells, (*a.shape[:-1], columns), product)
        return out if bias is None else out + bias
    out = memory.empty((*a.shape[:-1], columns), a.dtype)
    multiply(a_cells, b_cells, out, product, bias)
    return out


def _cells(x: Array) -> tuple[Array, Ints]:
    """The memory from the first cell of `x`, or of a copy, to the last; and its strides."""
    strides, flags = x.strides, x.flags
    if flags.aligned and x.itemsize in strides[-2:]:
        if flags.forc:
            return x.ravel("K"), strides
        if min(strides) >= 0:
            span = sum((n - 1) * stride for n, stride in zip(x.shape, strides)) // x.itemsize + 1
            return as_strided(x, (span,), (x.itemsize,), writeable=False), strides
    x = contiguous(x)
    return x.ravel(), x.strides


@cached
def _product(a_shape: Ints, a_strides: Ints, b_shape: Ints, b_strides: Ints, size: int) -> Product:
    (*stack, rows, depth), columns = a_shape, b_shape[-1]
    a_steps, b_steps = (np.array(strides) // size for strides in (a_strides, b_strides))
    matrices = np.indices(stack).reshape(len(stack), math.prod(stack)).T
    numbers = np.arange(len(matrices))
    starts = matrices @ a_steps[:-2], matrices @ b_steps[:-2], numbers * rows * columns, 0 * numbers
    a_rows, a_depth = np.arange(rows) * a_steps[-2], np.arange(depth) * a_steps[-1]
    b_depth, b_step = np.arange(depth) * b_steps[-2], int(b_steps[-1]) if columns > 1 else 1
    out_rows, groups = np.arange(rows) * columns, np.column_stack(starts)
    tables = Tables(a_rows, a_depth, b_depth, out_rows, groups, columns, b_step)
    return split_depth(tables) if depth > LONG else split(tables)
