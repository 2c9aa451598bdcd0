"""The determinant. Its gradient is the matrix of cofactors, which a singular matrix has too."""

import numpy as np

from minigrad.engine import Array, ArrayLike
from minigrad.ops.matrices import floating, identity_mask, lu_flops, per_matrix, square_shape
from minigrad.ops.reduce import product_of_others
from minigrad.ops.registry import implements, op

__all__ = ["det"]


@implements(np.linalg.det)
@op(along=(-2, -1), keeps=("a",))
def det(a: ArrayLike) -> Array:
    """The determinant. Its derivatives are right at singular matrices too.

    >>> mg.grad(mg.linalg.det)(np.array([[1.0, 2.0], [2.0, 4.0]]))
    Tensor([[ 4., -2.],
            [-2.,  1.]])
    """
    return np.linalg.det(a)


det.shape(per_matrix)
det.cost(lambda out, a: lu_flops(a))


@op(along=(-2, -1), keeps=("a",))
def cofactors(a: Array) -> Array:
    """`det(a) * inv(a).T` where that can be computed, and its limit elsewhere."""
    wide = a.astype(np.float64)
    out, determinant = np.full_like(wide, np.nan), np.asarray(np.linalg.det(wide))
    regular = abs(determinant) >= np.finfo(np.float64).tiny
    out[regular] = determinant[regular][:, None, None] * np.linalg.inv(wide[regular]).mT
    singular = np.isfinite(a).all((-2, -1)) & ~np.isfinite(out).all((-2, -1))
    if singular.any():
        out[singular] = _cofactors_by_svd(wide[singular])
    return out.astype(floating((), a).dtype)


def _cofactors_by_svd(a: Array) -> Array:
    sizes = abs(a).max(-1)  # rows of one size keep the small ones from being rounded away
    u, s, vh = np.linalg.svd(a / np.where(sizes == 0, 1, sizes)[..., None])
    rows = np.sign(np.linalg.det(u @ vh))[:, None] * product_of_others(sizes)
    return rows[..., None] * ((u * product_of_others(s)[:, None]) @ vh)


@cofactors.backward("a")
def cofactors_backward(grad: Array, out: Array, a: Array) -> Array:
    # A cofactor is linear in every row but its own. So replace each row in turn, and add up.
    replaced = identity_mask(a.shape[-1])[:, :, None]  # (which row, row, 1)
    each = cofactors(np.where(replaced, grad[..., None, :, :], a[..., None, :, :]))
    return np.where(replaced, 0, each).sum(-3)


def whole_matrices(selected: Array, out: Array, a: Array, *, index: int) -> Array:
    """The mask rule of an op in which each output reads the whole of one matrix in the stack."""
    is_used = selected.any(tuple(range(a.ndim - 2, selected.ndim)))
    return np.broadcast_to(is_used[..., None, None], a.shape)


det.backward("a")(lambda grad, out, a: grad[..., None, None] * cofactors(a))
det.mask_rule = cofactors.mask_rule = whole_matrices
cofactors.shape(square_shape)
cofactors.cost(lambda out, a: lu_flops(a) + (2 * a.shape[-1] + 1) * a.size)
