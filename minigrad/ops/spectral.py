"""Eigenvalues of symmetric matrices, singular values, and their vectors.

A vector turns towards each other one at a rate of 1 / (the gap between their values). Where values
repeat, any rotation of their vectors would do as well, so those vectors have no derivative. The ops
report which these are, and `undetermined` makes a gradient through them NaN.
"""

from typing import Any, NamedTuple

import numpy as np

from minigrad.engine import Array, ArrayLike, Size, Spec, Tensor, as_tensor
from minigrad.ops.bases import leading_columns, outside_span, undetermined, unless_arbitrary
from minigrad.ops.matrices import floating, identity_mask, matrices, side, sides
from minigrad.ops.registry import implements, op, renamed

__all__ = ["eigh", "eigvalsh", "svd", "svdvals"]


def _repeated(values: Array) -> Array:
    """Which of these sorted values equal a neighbour, up to rounding. Shape (..., 1, n)."""
    rounding = 8 * np.finfo(values.dtype).eps + 4 * values.shape[-1] * np.finfo(np.float64).eps
    close = abs(np.diff(values)) <= rounding * abs(values).max(-1, keepdims=True, initial=0)
    repeated = np.zeros(values.shape, bool)
    repeated[..., 1:] |= close
    repeated[..., :-1] |= close
    return repeated[..., None, :]


def _over_gaps(x: Array, values: Array, repeated: Array) -> Array:
    """`x[i, j] / (values[j] - values[i])`, and 0 on the diagonal.

    Between repeated values it is 0 too, unless `x` is NaN there because their vectors were used.
    """
    no_gap = identity_mask(x.shape[-1]) | (repeated & repeated.mT)
    return x * ~no_gap / np.where(no_gap, 1, values[..., None, :] - values[..., None])


def _to_triangle(grad: Array, uplo: str) -> Array:
    """Only one triangle was read, so it gets the gradient of both."""
    lower = np.tril(grad) + np.tril(grad.mT, -1)
    return lower if uplo == "L" else lower.mT


def _read_uplo(name: str, uplo: str) -> Any:
    if uplo not in ("L", "U", "l", "u"):
        raise ValueError(f"{name}: UPLO must be 'L' or 'U', got {uplo!r}.")
    return uplo.upper()


@op(along=(-2, -1), outputs=3, keeps=("out",))
def eigh_op(a: Array, *, uplo: Any) -> Array:
    values, vectors = np.linalg.eigh(a, uplo)
    return values, vectors, _repeated(values)


@eigh_op.backward("a")
def eigh_backward(grad: Array, out: Array, a: Array, *, uplo: str) -> Array:
    values, vectors, repeated = out
    v = undetermined(vectors, repeated)  # for the next derivative
    turned = v @ _over_gaps(v.mT @ unless_arbitrary(grad[1], repeated), values, repeated)
    return _to_triangle((v * grad[0][..., None, :] + turned) @ v.mT, uplo)


@eigh_op.shape
def eigh_shape(a: Spec, *, uplo: str) -> tuple[Spec, ...]:
    repeated = Spec((*a.shape[:-2], 1, side(a)), bool)
    return floating(a.shape[:-1], a), floating(a.shape, a), repeated


eigh_op.cost(lambda out, a, *, uplo: matrices(a) * 9 * a.shape[-1] ** 3)


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


@implements(np.linalg.eigh)
def eigh(a: ArrayLike, UPLO: str = "L") -> EighResult:
    """A symmetric matrix's eigenvalues, in rising order, and its eigenvectors, as columns.

    Only the triangle `UPLO` is read. A gradient through the vector of a repeated value is NaN.

    >>> mg.linalg.eigh([[2.0, 1.0], [1.0, 2.0]]).eigenvalues
    Tensor([1., 3.])
    """
    values, vectors, repeated = eigh_op(a, uplo=_read_uplo("eigh", UPLO))
    return EighResult(values, undetermined(vectors, repeated))


_eigvalsh = renamed(eigh_op, "eigvalsh")  # the gradient of the values needs the vectors


@implements(np.linalg.eigvalsh)
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> Tensor:
    """A symmetric matrix's eigenvalues, in rising order. Only the triangle `UPLO` is read."""
    return _eigvalsh(a, uplo=_read_uplo("eigvalsh", UPLO))[0]


@op(along=(-2, -1), outputs=5, keeps=("out",))
def svd_op(a: Array, *, full: bool) -> Array:
    u, s, vh = np.linalg.svd(a, full)

    def repeated(length: int, columns: int) -> Array:  # the rest of the space has the value 0
        zeros = np.zeros((*s.shape[:-1], length - s.shape[-1]), s.dtype)[..., : columns + 1]
        return _repeated(np.concatenate([s, zeros], -1))[..., :columns]

    return u, s, vh, repeated(*u.shape[-2:]), repeated(*vh.mT.shape[-2:])


def _through_vectors(grad: Array, basis: Array, s: Array, repeated: Array) -> tuple[Array, Array]:
    """One side's singular vectors, and the gradient that they give to `a @ (the other side's)`."""
    k, row = s.shape[-1], s[..., None, :]
    grad, u = leading_columns(unless_arbitrary(grad, repeated), undetermined(basis, repeated), k)
    inside, sums = u.mT @ grad, row + row.mT
    turns = _over_gaps(inside - inside.mT, s, repeated[..., :k])
    within = u @ (turns * (row / np.where(sums == 0, 1, sums)))
    return u, within + outside_span(grad, u, inside) / np.where(row == 0, 1, row)


@svd_op.backward("a")
def svd_backward(grad: Array, out: Array, a: Array, *, full: bool) -> Array:
    u, s, vh, repeated_u, repeated_v = out
    u, from_u = _through_vectors(grad[0], u, s, repeated_u)
    v, from_v = _through_vectors(grad[2].mT, vh.mT, s, repeated_v)
    return (u * grad[1][..., None, :] + from_u) @ v.mT + u @ from_v.mT


@svd_op.shape
def svd_shape(a: Spec, *, full: bool) -> tuple[Spec, ...]:
    (k, _), (*stack, m, n) = sides(a), a.shape
    left, right = (m, n) if full else (k, k)
    factors = [floating((*stack, *shape), a) for shape in ((m, left), (k,), (right, n))]
    return *factors, Spec((*stack, 1, left), bool), Spec((*stack, 1, right), bool)


@svd_op.cost
def svd_cost(out: Any, a: Spec, *, full: bool) -> Size:
    short, long = sides(a)
    completion = 4 * long * short * (long - short) if full else 0
    return matrices(a) * (14 * long * short**2 + 8 * short**3 + completion)


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


@implements(np.linalg.svd)
def svd(
    a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """The singular value decomposition: `a == (U * S) @ Vh` with `full_matrices=False`.

    A gradient through the vectors of a repeated value is NaN.

    >>> mg.linalg.svd([[3.0, 0.0], [0.0, -4.0]]).S
    Tensor([4., 3.])
    """
    if hermitian:
        result = _symmetric_svd(a)
        return result if compute_uv else result.S
    if not compute_uv:
        return svdvals(a)
    u, s, vh, repeated_u, repeated_v = svd_op(a, full=bool(full_matrices))
    return SVDResult(undetermined(u, repeated_u), s, undetermined(vh, repeated_v.mT))


def _symmetric_svd(a: ArrayLike) -> SVDResult:
    values, vectors = eigh(a)
    order: Array = abs(values).argsort(-1)[..., ::-1]
    w: Array = np.take_along_axis(values, order, -1)
    u: Array = np.take_along_axis(vectors, order[..., None, :], -1)
    return SVDResult(u, abs(w), as_tensor(np.where(w[..., None] < 0, -u.mT, u.mT)))


_svdvals = renamed(svd_op, "svdvals")


@implements(np.linalg.svdvals)
def svdvals(x: ArrayLike) -> Tensor:
    """The singular values, largest first."""
    return _svdvals(x, full=False)[1]
