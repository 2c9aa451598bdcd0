"""Triangular systems, and the QR factorisation, whose gradient solves one."""

from typing import Any, NamedTuple

import numpy as np

from minigrad.engine import Array, ArrayLike, Size, Spec, Tensor, as_tensor, sum_to
from minigrad.ops.arguments import check_choice
from minigrad.ops.bases import leading_columns, outside_span, undetermined, unless_arbitrary
from minigrad.ops.batching import batch_matrices
from minigrad.ops.creation import tri
from minigrad.ops.matrices import floating, identity_mask, matrices, side, sides, solution_shape
from minigrad.ops.registry import implements, op
from minigrad.ops.where import where

__all__ = ["qr", "solve_triangular"]

_BLOCK = 64  # rows that a general solver is given at once


@op(keeps=("out", "a"))
def solve_triangular_op(a: Array, b: Array, *, lower: bool) -> Array:
    dtype = solution_shape(a, b).dtype
    a, b = a.astype(dtype, copy=False), b.astype(dtype, copy=False)
    if lower:  # backwards, it is an upper triangle
        return _substitute(a[..., ::-1, ::-1].copy(), b[..., ::-1, :])[..., ::-1, :].copy()
    return _substitute(a, b)


def _substitute(upper: Array, b: Array) -> Array:
    """Back substitution, by halves. NumPy has no triangular solver of its own."""
    if upper.shape[-1] <= _BLOCK:
        return np.linalg.solve(np.triu(upper), b)
    half = upper.shape[-1] // 2
    last = _substitute(upper[..., half:, half:], b[..., half:, :])
    rest = b[..., :half, :] - upper[..., :half, half:] @ last
    return np.concatenate([_substitute(upper[..., :half, :half], rest), last], -2)


@solve_triangular_op.backward("a")
def triangular_backward_a(grad: Array, out: Array, a: Array, b: Array, *, lower: bool) -> Array:
    whole = sum_to(-solve_triangular_op(a.mT, grad, lower=not lower) @ out.mT, a.shape)
    return np.tril(whole) if lower else np.triu(whole)


@solve_triangular_op.backward("b")
def triangular_backward_b(grad: Array, out: Array, a: Array, b: Array, *, lower: bool) -> Array:
    return sum_to(solve_triangular_op(a.mT, grad, lower=not lower), b.shape)


solve_triangular_op.shape(solution_shape)
solve_triangular_op.cost(lambda out, a, b, *, lower: a.shape[-1] * out.size)
solve_triangular_op.batch(batch_matrices)


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
) -> Tensor:
    """The `x` for which `a @ x == b`, or `a.T @ x == b` with `trans="T"`, as in `scipy.linalg`.

    Only the upper triangle is read, or the lower; with `unit_diagonal`, not even its diagonal.

    >>> mg.linalg.solve_triangular([[2.0, 0.0], [1.0, 1.0]], [2.0, 3.0], lower=True)
    Tensor([1., 2.])
    """
    check_choice("solve_triangular", "trans", trans, (0, 1, 2, "N", "T", "C"))
    matrix: Array = as_tensor(a)
    if unit_diagonal:
        matrix = where(identity_mask(side(matrix)), 1, matrix)
    if trans not in (0, "N"):
        matrix, lower = matrix.mT, not lower
    b = as_tensor(b)
    x = solve_triangular_op(matrix, b[:, None] if b.ndim == 1 else b, lower=bool(lower))
    return x[..., 0] if b.ndim == 1 else x


@op(along=(-2, -1), outputs=2, keeps=("out",))
def qr_op(a: Array, *, full: bool) -> Array:
    return np.linalg.qr(a, "complete" if full else "reduced")


@qr_op.backward("a")
def qr_backward(grad: Array, out: Array, a: Array, *, full: bool) -> Array:
    k, _ = sides(a)
    arbitrary = _arbitrary_columns(out[0], k)
    grad_q, q = unless_arbitrary(grad[0], arbitrary), undetermined(out[0], arbitrary)
    grad_q, q = leading_columns(grad_q, q, k)
    grad_r, r = np.triu(grad[1][..., :k, :]), out[1][..., :k, :]
    # r = q.T @ a gives the last line's first term. The first k columns of `a` also turn q.
    inside = q.mT @ grad_q
    m = inside + r @ grad_r.mT
    turned = q @ np.tril(m - m.mT, -1) + outside_span(grad_q, q, inside)
    # A matrix of the stack that nothing uses may be singular.
    is_spare = (turned == 0).all((-2, -1), keepdims=True) & identity_mask(k) & (r[..., :k] == 0)
    first = solve_triangular_op(r[..., :k] + is_spare, turned.mT, lower=False).mT
    widths = [(0, 0)] * (a.ndim - 1) + [(0, a.shape[-1] - k)]
    return q @ grad_r + np.pad(first, widths)


def _arbitrary_columns(q: Array, k: Size) -> Array:
    """Two or more columns that only complete a basis could be any rotation of themselves."""
    fixed = k + 1 if q.shape[-1] == k + 1 else k
    return ~tri(k=fixed - 1, shape=(1, q.shape[-1]), dtype=np.dtype(bool))


@qr_op.shape
def qr_shape(a: Spec, *, full: bool) -> tuple[Spec, Spec]:
    (k, _), (*stack, m, n) = sides(a), a.shape
    inner = m if full else k
    return floating((*stack, m, inner), a), floating((*stack, inner, n), a)


@qr_op.cost
def qr_cost(out: Any, a: Spec, *, full: bool) -> Size:
    short, long = sides(a)
    completion = 4 * long * short * (out[0].shape[-1] - short)
    return matrices(a) * (4 * long * short**2 - 4 * short**3 // 3 + completion)


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


@implements(np.linalg.qr)
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """`Q` with orthonormal columns and upper triangular `R`, with `Q @ R == a`.

    `mode="complete"` makes `Q` square, and `"r"` gives `R` alone. For a gradient, the leading
    columns of `a` must be independent.

    >>> mg.linalg.qr([[3.0], [4.0]]).R
    Tensor([[-5.]])
    """
    if mode not in ("reduced", "complete", "r"):
        error = NotImplementedError if mode == "raw" else ValueError
        raise error(f"qr: mode must be 'reduced', 'complete' or 'r', got {mode!r}.")
    a = as_tensor(a)
    q, r = qr_op(a, full=mode == "complete")
    if mode == "complete":
        q = undetermined(q, _arbitrary_columns(q, sides(a)[0]))
    return r if mode == "r" else QRResult(q, r)
