"""Diagonals and triangles of matrices, made of indexing and `where`."""

import numpy as np

from minigrad.engine import ArrayLike, Size, Tensor, as_constant, as_tensor
from minigrad.kernels import smaller
from minigrad.ops.arguments import require
from minigrad.ops.creation import arange, tri, zeros
from minigrad.ops.index import write
from minigrad.ops.registry import implements
from minigrad.ops.shape import moveaxis, read_axes
from minigrad.ops.where import where

__all__ = ["diag", "diagonal", "trace", "tril", "triu"]


def _on_or_below(name: str, m: Tensor, k: int) -> Tensor:
    require(name, m.ndim > 0, "the shape", "that of a matrix", m.shape)
    shape = (m.shape * 2)[-2:]  # a vector stands for a square of copies
    return tri(k=k, shape=shape, dtype=np.dtype(bool))


@implements(np.tril)
def tril(m: ArrayLike, k: int = 0) -> Tensor:
    """Zero what lies above diagonal `k`."""
    m = as_tensor(m)
    return where(_on_or_below("tril", m, k), m, np.zeros((), m.dtype))


@implements(np.triu)
def triu(m: ArrayLike, k: int = 0) -> Tensor:
    """Zero what lies below diagonal `k`."""
    m = as_tensor(m)
    return where(_on_or_below("triu", m, k - 1), np.zeros((), m.dtype), m)


def _diagonal_cells(rows: Size, columns: Size, k: int) -> tuple[Tensor, Tensor]:
    row, column = max(-k, 0), max(k, 0)
    length = smaller(rows - row, columns - column)  # below 0, the ranges are empty
    return as_constant(arange(row, row + length)), as_constant(arange(column, column + length))


@implements(np.diagonal)
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal of two axes, as a new last axis."""
    a = as_tensor(a)
    x = moveaxis(a, read_axes("diagonal", (axis1, axis2), a.ndim), (-2, -1))
    return x[(..., *_diagonal_cells(x.shape[-2], x.shape[-1], offset))]


@implements(np.diag)
def diag(v: ArrayLike, k: int = 0) -> Tensor:
    """Diagonal `k` of a matrix, or the matrix that has the vector `v` there.

    >>> mg.diag([1, 2])
    Tensor([[1, 0],
            [0, 2]])
    """
    v = as_tensor(v)
    if v.ndim == 2:
        return diagonal(v, k)
    require("diag", v.ndim == 1, "the shape", "that of a vector or a matrix", v.shape)
    n = v.shape[0] + abs(k)
    return write(zeros((n, n), v.dtype, device=v.device), _diagonal_cells(n, n, k), v)


@implements(np.trace)
def trace(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum along a diagonal."""
    return diagonal(a, offset, axis1, axis2).sum(-1)
