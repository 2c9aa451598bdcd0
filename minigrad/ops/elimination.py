"""Gaussian elimination on Exprs, which takes the place of LAPACK for small matrices under `jit`.

As in `np.linalg`, the work is done in float64. Each step is written over the whole matrix, with a
mask, so all steps share their machine code. A matrix that is not finite, or that rounding may have
kept from being singular, is refused: LAPACK then gives the result or the error.
"""

import numpy as np

from minigrad.compiler import views
from minigrad.compiler.expr import fall_back_unless, positions
from minigrad.compiler.formula import refuse
from minigrad.engine import Array
from minigrad.ops.matrices import floating, solution_shape

MOST_ROWS = 8
ROUNDING = 1e-12  # a pivot that is this share of the terms that it came from may be noise


def _depths(a: Array) -> Array:
    """(n, n): how far each cell lies below the diagonal."""
    fall_back_unless(a.shape[-1] <= MOST_ROWS, f"a matrix of more than {MOST_ROWS} rows")
    return positions(a.shape[-2:], (1, -1), np.dtype(np.int64))


def _diagonal(a: Array) -> Array:
    return views.view(a, a.shape[:-1], (*a.strides[:-2], sum(a.strides[-2:])))


def _step(a: Array, x: Array, k: int) -> list[Array]:
    """For each cell of `x`: its depth below row `k`, column `k` of `a`, the pivot, and row `k`."""
    parts = _depths(a)[:, k, None], a[..., k, None], a[..., k, k, None, None], x[..., k, None, :]
    return [np.broadcast_to(part, x.shape) for part in parts]  # so that one loop reads them all


def _eliminate(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """With partial pivoting. Gives U, `b` after the same row operations, and the sign of the swaps.

    Below the diagonal of U lie the entries that were eliminated.
    """
    a, b, sign = a.astype(np.float64), b.astype(np.float64), np.ones((1, 1))
    for k in range(a.shape[-1] - 1):
        depth, column, _, _ = _step(a, a[..., :1], k)
        size = np.where(depth < 0, -1, abs(column))
        is_passed = (depth < 0) | (size < size.max(-2, keepdims=True))
        jump = np.where(is_passed, a.shape[-1], depth).min(-2, keepdims=True)  # to the pivot's row
        a, b = (_swap(x, _step(a, x, k)[0], jump) for x in (a, b))
        sign = np.where(jump > 0, -sign, sign)
        is_right = np.broadcast_to(_depths(a)[:, k], a.shape) > 0
        a, b = np.where(is_right, _subtract_row(a, a, k), a), _subtract_row(a, b, k)
    return a, b, sign


def _swap(x: Array, depth: Array, jump: Array) -> Array:
    moves = np.where(depth == 0, jump, np.where(depth == jump, -depth, 0))
    return views.gather(x, moves * x.strides[-2])


def _subtract_row(a: Array, x: Array, k: int) -> Array:
    depth, column, pivot, row = _step(a, x, k)
    return np.where(depth > 0, x - column / np.where(pivot == 0, 1, pivot) * row, x)


def _is_doubtful(u: Array) -> Array:
    """For each pivot: whether it is zero, not finite, or may be all rounding error."""
    terms = abs(u / _diagonal(u)[..., None, :] * u.transpose(*range(u.ndim - 2), -1, -2))
    return ~(abs(_diagonal(u)) > ROUNDING * np.where(_depths(u) >= 0, terms, 0).sum(-1))


def solve(a: Array, b: Array) -> Array:
    u, x, _ = _eliminate(a, np.broadcast_to(b, solution_shape(a, b).shape))
    refuse(_is_doubtful(u), np.linalg.LinAlgError)
    for k in range(a.shape[-1] - 1, 0, -1):  # back substitution
        depth, column, pivot, row = _step(u, x, k)
        x = np.where(depth < 0, x - column * (row / pivot), x)
    return (x / _diagonal(u)[..., None]).astype(floating((), a, b).dtype)


def inv(a: Array) -> Array:
    return solve(a, (_depths(a) == 0).astype(a.dtype))


def slogdet(a: Array) -> Array:
    u, _, sign = _eliminate(a, a)
    # With a pivot of exactly 0 the determinant is 0, whatever the other pivots are.
    is_singular = (_diagonal(u) == 0).any(-1) & np.isfinite(u).all((-2, -1))
    refuse(_is_doubtful(u) & ~is_singular[..., None], np.linalg.LinAlgError)
    sign = sign[..., 0] * np.sign(_diagonal(u)).cumprod(-1)[..., -1:] + 0  # never -0.0
    log = np.log(abs(_diagonal(u))).sum(-1, keepdims=True)
    return np.concatenate([sign, log], -1).astype(floating((), a).dtype)


def cholesky(a: Array) -> Array:
    x = wide = a.astype(np.float64)
    for k in range(a.shape[-1] - 1):  # the lower triangle stands in for the upper
        _, column, pivot, _ = _step(x, x, k)
        is_right = np.broadcast_to(_depths(x)[:, k], x.shape) > 0
        x = np.where(is_right, x - column / pivot * x[..., None, :, k], x)
    refuse(~(_diagonal(x) > ROUNDING * _diagonal(wide)), np.linalg.LinAlgError)
    factor = np.where(_depths(x) >= 0, x / np.sqrt(_diagonal(x))[..., None, :], 0)
    return factor.astype(floating((), a).dtype)
