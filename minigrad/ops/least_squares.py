"""The pseudo-inverse, and least squares."""

import numpy as np

from minigrad.autograd.tensor import as_constant
from minigrad.engine import Array, ArrayLike, Size, Spec, Tensor, array_of, as_tensor, is_open, same
from minigrad.ops.creation import arange, eye
from minigrad.ops.matrices import floating, matrices, sides
from minigrad.ops.registry import implements, op
from minigrad.ops.spectral import svd, svd_cost, svdvals
from minigrad.ops.triangle import tril
from minigrad.ops.where import where

__all__ = ["lstsq", "pinv"]

_EPS = float(np.finfo(np.float64).eps)  # NumPy factorises in float64, whatever it is given


@op(along=(-2, -1), keeps=("out", "a"))
def pinv_op(a: Array, *, rcond: float | None) -> Array:
    return np.linalg.pinv(a, _cutoff(a, rcond)).astype(floating((), a).dtype, copy=False)


def _cutoff(a: Array, rcond: float | None) -> Array:
    """Singular values up to this fraction of the largest count as zero."""
    return sides(a)[1] * _EPS if rcond is None else rcond


@pinv_op.backward("a")
def pinv_backward(grad: Array, out: Array, a: Array, *, rcond: float | None) -> Array:
    # The rule of `inv`, and a term each for how the columns and the rows of `a` turn.
    columns, rows = grad.mT @ (out @ out.mT), out.mT @ (out @ grad.mT)
    return -out.mT @ (grad @ out.mT) + (columns - a @ (out @ columns)) + (rows - rows @ (out @ a))


@pinv_op.shape
def pinv_shape(a: Spec, *, rcond: float | None) -> Spec:
    sides(a)
    return floating((*a.shape[:-2], a.shape[-1], a.shape[-2]), a)


@pinv_op.cost
def pinv_cost(out: Spec, a: Spec, *, rcond: float | None) -> Size:
    short, long = sides(a)
    return svd_cost(None, a, full=False) + matrices(a) * 2 * long * short**2


def _pseudo_inverse(a: Tensor, rcond: float | None) -> Tensor:
    if rcond is None or rcond <= 1e-15:
        return pinv_op(a, rcond=rcond)
    # The rule of `pinv_op` holds if all that was cut off is rounding. Else the SVD's must be used.
    s = svdvals(a.detach())[..., None, :]
    rounding = sides(a)[1] * float(np.finfo(s.dtype).eps) * s[..., :1]
    kept = s > rcond * s[..., :1]
    is_cut = (~kept & (s > rounding)).any(-1, keepdims=True)
    # The route that is not taken gets a matrix that troubles neither.
    (m, n), dtype = a.shape[-2:], s.dtype
    harmless = as_constant(eye(m, n, dtype=dtype) * arange(n, 2 * n, dtype=dtype))
    u, values, vh = svd(where(is_cut, a, harmless), full_matrices=False)
    truncated = (vh.mT / where(is_cut & kept, values[..., None, :], np.inf)) @ u.mT
    return where(is_cut, truncated, pinv_op(where(is_cut, harmless, a), rcond=rcond))


@implements(np.linalg.pinv)
def pinv(
    a: ArrayLike, rcond: float | None = None, hermitian: bool = False, *, rtol: float | None = 1e-15
) -> Tensor:
    """The pseudo-inverse. Singular values up to `rcond`, or `rtol`, times the largest count as 0.

    The gradient is that for changes which keep the rank.

    >>> mg.linalg.pinv([[2.0, 0.0]])
    Tensor([[0.5],
            [0. ]])
    """
    a = as_tensor(a)
    if rcond is not None and rtol != 1e-15:
        raise ValueError("pinv: give rcond or rtol, not both.")
    if rcond is None:
        eps = float(np.finfo(floating((), a).dtype).eps)
        rcond = sides(a)[1] * eps if rtol is None else rtol
    if np.ndim(rcond):
        raise NotImplementedError("pinv: rcond must be one number for the whole stack.")
    return _pseudo_inverse(tril(a) + tril(a, -1).mT if hermitian else a, float(rcond))


@implements(np.linalg.lstsq)
def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The shortest `x` that minimises `norm(a @ x - b)`; its residuals, rank and singular values.

    >>> mg.linalg.lstsq([[1.0], [1.0]], [1.0, 3.0])[:2]
    (Tensor([2.]), Tensor([2.]))
    """
    a, b = as_tensor(a), as_tensor(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or not same(a.shape[0], b.shape[0]):
        raise np.linalg.LinAlgError(
            "lstsq: expected a matrix, and a vector or matrix with as many rows, "
            f"got shapes {a.shape} and {b.shape}."
        )
    (m, n), dtype = a.shape, floating((), a, b).dtype
    a, b = a.astype(np.float64), b.astype(np.float64)
    rcond = rcond if rcond is None else float(rcond) if 0 < rcond < 1 else _EPS / 2  # as LAPACK
    x, s = _pseudo_inverse(a, rcond) @ b, svdvals(a)
    rank = (s > _cutoff(a, rcond) * s[:1]).sum(dtype=np.int32)
    residuals = ((a @ x - b) ** 2).sum(0).reshape(-1)
    # NumPy gives none unless there is one best `x`. Without values, the rank is taken to be full.
    has_values = not isinstance(array_of(rank), Spec)
    if (not is_open(m - n) and m <= n) or (has_values and rank < n):
        residuals = residuals[:0]
    return x.astype(dtype), residuals.astype(dtype), rank, s.astype(dtype)
