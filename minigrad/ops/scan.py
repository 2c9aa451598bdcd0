"""Ops that run along one axis and keep its length: running sums and sorting."""

import numpy as np

from minigrad.autograd.spec import DType
from minigrad.engine import RUN, Array, ArrayLike, Size, Spec, Tensor, as_tensor, at_least, is_open
from minigrad.ops.arguments import check_choice, read_int, require
from minigrad.ops.arithmetic import subtract
from minigrad.ops.assemble import flip, on_axis
from minigrad.ops.index import take_along_axis
from minigrad.ops.reduce import narrow_result
from minigrad.ops.registry import implements, op, positions_of
from minigrad.ops.shape import along_axis, ravel

__all__ = ["argsort", "cumsum", "sort", "top_k"]


_SORTS = (None, "quicksort", "mergesort", "heapsort", "stable")


@op(along="axis", flops=1, keeps=())
def cumsum_op(x: Array, *, axis: int, dtype: DType) -> Array:
    narrow = narrow_result(x, dtype)
    if narrow is None or (narrow == np.float32 and x.shape[axis] <= RUN):
        return x.cumsum(axis, dtype)
    if type(x) is not np.ndarray or (count := min(x.size >> 15, 64)) < 2:
        return x.cumsum(axis, np.float64).astype(narrow)
    # In blocks, so that the float64 copy stays small. Adding -0.0 changes nothing, not even a sign.
    out, longest, total = np.empty_like(x, narrow), np.argmax(x.shape), -0.0
    for block, result in zip(*(np.array_split(y, count, longest) for y in (x, out))):
        wide = block.astype(np.float64).swapaxes(0, axis)
        wide[:1] += total
        result[...] = wide.cumsum(0, out=wide).swapaxes(0, axis)
        total = wide[-1:] if axis % x.ndim == longest else total
    return out


cumsum_op.override("cuda")(lambda x, axis, dtype: x.cumsum(axis, dtype))  # its sums do not drift


@cumsum_op.backward("x")
def cumsum_backward(grad: Array, out: Array, x: Array, *, axis: int, **settings: object) -> Array:
    from_the_end: Array = cumsum_op(np.flip(grad, axis), axis=axis, dtype=None)
    return np.flip(from_the_end, axis)


cumsum_op.mask_rule = cumsum_backward


@cumsum_op.shape
def cumsum_shape(x: Spec, *, axis: int, dtype: DType) -> Spec:
    return Spec(x.shape, np.zeros(0, x.dtype).cumsum(0, dtype).dtype)


@implements(np.cumsum)
def cumsum(a: ArrayLike, axis: int | None = None, dtype: DType = None) -> Tensor:
    """The running sum along an axis, or of the flattened array."""
    a, axis = along_axis("cumsum", a if (a := as_tensor(a)).ndim else ravel(a), axis)
    return cumsum_op(a, axis=axis, dtype=dtype)


@op(along="axis")
def argsort_op(x: Array, *, axis: int) -> Array:
    return x.argsort(axis, kind="stable")


argsort_op.shape(positions_of)


@argsort_op.cost
def argsort_cost(out: Spec, x: Spec, *, axis: int) -> Size:
    """A merge sort's ceil(log2(n)) comparisons per element."""
    n = x.shape[axis]
    if not is_open(n):
        return x.size * (n - 1).bit_length()
    import sympy

    return x.size * sympy.ceiling(sympy.log(sympy.Max(n, 1), 2))


def _check_kind(name: str, kind: object, stable: object) -> None:
    check_choice(name, "kind", kind.lower() if isinstance(kind, str) else kind, _SORTS)
    check_choice(name, "stable", stable, (None, False, True))


@implements(np.argsort)
def argsort(
    a: ArrayLike, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Tensor:
    """The positions that would sort `a`. The sort is always stable, which suits every `kind`."""
    _check_kind("argsort", kind, stable)
    a, axis = along_axis("argsort", a, axis)
    return argsort_op(a, axis=axis)


@implements(np.sort)
def sort(
    a: ArrayLike, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Tensor:
    """The values in rising order, NaN last. Equal values keep their order."""
    _check_kind("sort", kind, stable)
    a, axis = along_axis("sort", a, axis)
    return take_along_axis(a, argsort_op(a, axis=axis), axis)


def top_k(x: ArrayLike, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The `k` largest values along an axis, largest first, and their indices.

    NaN counts as largest. Equal values keep their order.

    >>> mg.top_k([1, 5, 3, 5], 3)
    (Tensor([5, 5, 3]), Tensor([1, 3, 2]))
    """
    x, axis = along_axis("top_k", x, axis)
    n, k = x.shape[axis], read_int("top_k", "k", k, least=0)
    require("top_k", at_least(n, k), "k", f"from 0 to {n}, the length of axis {axis}", k)
    # Sorting the reverse and reversing that keeps ties in order; negating would wrap unsigned ints.
    from_end = flip(argsort_op(flip(x, axis), axis=axis), axis)
    indices = subtract(n - 1, from_end[on_axis(axis, slice(k))])
    return take_along_axis(x, indices, axis), indices
