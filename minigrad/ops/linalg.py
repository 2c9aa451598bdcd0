"""Norms, linear systems and factorisations. Matrices may come in stacks."""

import math
from typing import Any, NamedTuple

import numpy as np

from minigrad.engine import Array, ArrayLike, Tensor, as_tensor, sum_to
from minigrad.ops import elimination
from minigrad.ops.arguments import expect, require
from minigrad.ops.batching import batch_matrices
from minigrad.ops.creation import eye
from minigrad.ops.determinant import whole_matrices
from minigrad.ops.deviation import length
from minigrad.ops.matrices import lu_flops, matrices, per_matrix, side, solution_shape, square_shape
from minigrad.ops.registry import implements, op
from minigrad.ops.shape import AxisArgument, broadcast_to, expand_dims, moveaxis, read_axes
from minigrad.ops.spectral import svdvals
from minigrad.ops.views import forget_bases
from minigrad.ops.where import where

__all__ = ["cholesky", "inv", "matrix_power", "norm", "slogdet", "solve"]


@op(keeps=("out", "a"))
def solve_op(a: Array, b: Array) -> Array:
    return np.linalg.solve(a, b)


@solve_op.backward("a")
def solve_backward_a(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return sum_to(-np.linalg.solve(a.mT, grad) @ out.mT, a.shape)


solve_op.backward("b")(lambda grad, out, a, b: sum_to(np.linalg.solve(a.mT, grad), b.shape))
solve_op.shape(solution_shape)
solve_op.cost(lambda out, a, b: lu_flops(a) + 2 * a.shape[-1] * out.size)
solve_op.batch(batch_matrices)
solve_op.override("compiler")(elimination.solve)


@implements(np.linalg.solve)
def solve(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The `x` for which `a @ x == b`.

    >>> mg.linalg.solve([[2.0, 0.0], [0.0, 4.0]], [2.0, 2.0])
    Tensor([1. , 0.5])
    """
    b = as_tensor(b)
    return solve_op(a, b[:, None])[..., 0] if b.ndim == 1 else solve_op(a, b)


@implements(np.linalg.inv)
@op(along=(-2, -1), keeps=("out",))
def inv(a: ArrayLike) -> Array:
    """The inverse of a matrix."""
    return np.linalg.inv(a)


inv.backward("a")(lambda grad, out, a: -out.mT @ grad @ out.mT)
inv.cost(lambda out, a: 2 * a.shape[-1] * a.size)


@implements(np.linalg.matrix_power)
def matrix_power(a: ArrayLike, n: int) -> Tensor:
    """`a @ a @ ...`, with `n` factors. A negative `n` takes powers of the inverse."""
    x: Array = as_tensor(a)
    side(x)
    expect("matrix_power", hasattr(n, "__index__"), "an int as the exponent", n)
    if n < 0:
        return matrix_power(inv(x), -n)
    if n <= 1:
        power = x if n else eye(x.shape[-1], dtype=x.dtype, device=x.device)
        return broadcast_to(power, x.shape).copy()
    half = matrix_power(x, n // 2)
    return half @ half @ x if n % 2 else half @ half


@op(along=(-2, -1), keeps=("out", "a"))
def slogdet_op(a: Array) -> Array:
    return np.stack(np.linalg.slogdet(a), -1)  # (..., 2): the sign, then the logarithm


@slogdet_op.backward("a")
def slogdet_backward(grad: Array, out: Array, a: Array) -> Array:
    # A singular matrix gets NaN, where an error would cost the rest of the stack its gradient.
    return grad[..., 1, None, None] * inv(np.where(out[..., :1, None] == 0, np.nan, a)).mT


slogdet_op.shape(lambda a: per_matrix(a, 2))
slogdet_op.cost(lambda out, a: lu_flops(a))


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@implements(np.linalg.slogdet)
def slogdet(a: ArrayLike) -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its size."""
    both = slogdet_op(a)
    return SlogdetResult(both[..., 0].detach(), both[..., 1])


@op(along=(-2, -1), keeps=("out",))
def cholesky_op(a: Array) -> Array:
    return np.linalg.cholesky(a)


@cholesky_op.backward("a")
def cholesky_backward(grad: Array, out: Array, a: Array) -> Array:
    def lower_half(m: Array) -> Array:
        return (np.tril(m) + np.tril(m, -1)) / 2

    inverse = inv(out)
    s = inverse.mT @ lower_half(out.mT @ np.tril(grad)) @ inverse
    return lower_half(s + s.mT)


inv.shape(square_shape)
cholesky_op.shape(square_shape)
inv.mask_rule = slogdet_op.mask_rule = cholesky_op.mask_rule = whole_matrices
inv.override("compiler")(elimination.inv)
slogdet_op.override("compiler")(elimination.slogdet)
cholesky_op.override("compiler")(elimination.cholesky)
cholesky_op.cost(lambda out, a: matrices(a) * (a.shape[-1] ** 3 // 3))


@implements(np.linalg.cholesky)
def cholesky(a: ArrayLike, *, upper: bool = False) -> Tensor:
    """The triangular `L` with `L @ L.T == a`. Only one triangle is read and gets a gradient."""
    if not upper:
        return cholesky_op(a)
    factor = cholesky_op(as_tensor(a).mT)
    return forget_bases(factor.mT)


@implements(np.linalg.norm)
def norm(
    x: ArrayLike, ord: float | str | None = None, axis: AxisArgument = None, keepdims: bool = False
) -> Tensor:
    """A vector or matrix norm, as in NumPy.

    >>> mg.linalg.norm([3.0, 4.0])
    Tensor(5.)
    """
    x = as_tensor(x)
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    axes = read_axes("norm", axis, x.ndim)
    require("norm", len(axes) in (1, 2) or (ord, axis) == (None, None), "axes", "one or two", axes)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        return length(x, axes, keepdims)
    if len(axes) == 2:
        return _matrix_norm(x, ord, axes, keepdims)
    require("norm", not isinstance(ord, str), "the order of a vector norm", "a number", ord)
    return _vector_norm(abs(x), float(ord), axes[0], keepdims)


def _vector_norm(sizes: Tensor, p: float, axis: int, keepdims: bool) -> Tensor:
    if p == 0:
        return (sizes != 0).sum(axis, sizes.dtype, keepdims=keepdims)  # type: ignore[no-any-return]
    if p == 1 or (sizes.shape[axis] == 0 and p != -np.inf):
        total = sizes.sum(axis, keepdims=keepdims)
        return total if p > 0 else 1 / total
    extreme = (sizes.max if p > 0 else sizes.min)(axis, keepdims=keepdims)
    if math.isinf(p):
        return extreme
    # A norm scales with its argument, so dividing by any constant first is exact, and keeps the
    # powers in range.
    scale = extreme.detach()
    scale = where((scale == 0) | np.isinf(scale), 1, scale)
    ratios = sizes / (scale if keepdims else np.expand_dims(scale, axis))
    total = (ratios**p).sum(axis, keepdims=keepdims)
    return scale * where(extreme == 0, 0, total ** (1 / p))


def _matrix_norm(x: Tensor, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    if ord in (2, -2, "nuc"):
        values = abs(svdvals(moveaxis(x, axes, (-2, -1))))  # `abs` gives a zero no gradient
        size = _vector_norm(values, 1 if ord == "nuc" else ord * np.inf, -1, keepdims=False)
        return expand_dims(size, axes) if keepdims else size
    orders = "'fro', 'nuc', ±1, ±2 or ±inf"
    require("norm", ord in (1, -1, np.inf, -np.inf), "the order of a matrix norm", orders, ord)
    sums = abs(x).sum(axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
    extreme = sums.min if ord < 0 else sums.max if sums.size != 0 else sums.sum
    return extreme(axes, keepdims=keepdims)
