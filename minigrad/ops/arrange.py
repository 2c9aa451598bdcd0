"""NumPy's shorthands for joining, cutting and flipping, composed of `assemble.py`'s functions."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.engine import ArrayLike, Tensor, as_tensor
from minigrad.ops.assemble import concatenate, cut_up, flip, tensors, with_rank
from minigrad.ops.registry import implemented, implements
from minigrad.ops.shape import broadcast_to, moveaxis, ravel, read_axis


def _at_least(ndim: int, arrays: Sequence[ArrayLike]) -> Any:
    results = tuple(with_rank(a, ndim) for a in arrays)
    return results[0] if len(results) == 1 else results


@implements(np.atleast_1d)
def atleast_1d(*arys: ArrayLike) -> Any:
    """The array, with a number made a vector. Several arrays give a tuple."""
    return _at_least(1, arys)


@implements(np.atleast_2d)
def atleast_2d(*arys: ArrayLike) -> Any:
    """The array, with a number or a vector made a row. Several arrays give a tuple."""
    return _at_least(2, arys)


@implements(np.vstack)
def vstack(tup: Iterable[ArrayLike]) -> Tensor:
    """Join arrays along their first axis. A vector is a row."""
    return concatenate([with_rank(a, 2) for a in tensors("vstack", tup)], 0)


@implements(np.hstack)
def hstack(tup: Iterable[ArrayLike]) -> Tensor:
    """Join vectors end to end, or arrays along their second axis."""
    xs = [with_rank(a, 1) for a in tensors("hstack", tup)]
    return concatenate(xs, min(1, xs[0].ndim - 1))


@implements(np.column_stack)
def column_stack(tup: Iterable[ArrayLike]) -> Tensor:
    """Join arrays along their second axis. A vector is a column."""
    xs = tensors("column_stack", tup)
    return concatenate([with_rank(x, 2).T if x.ndim < 2 else x for x in xs], 1)


@implements(np.append)
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Tensor:
    """`values` joined to the end of `arr` along an axis; with None, both flattened."""
    return concatenate([arr, values], axis)


@implements(np.array_split)
def array_split(
    ary: ArrayLike, indices_or_sections: int | Sequence[int], axis: int = 0
) -> list[Tensor]:
    """`split`, but the parts need not be equal: the first few are longer by one."""
    return cut_up("array_split", as_tensor(ary), indices_or_sections, axis, evenly=False)


@implements(*[np.unstack] if hasattr(np, "unstack") else [])  # it came with NumPy 2.1
def unstack(x: ArrayLike, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along an axis: the reverse of `stack`."""
    x = as_tensor(x)
    return tuple(moveaxis(x, read_axis("unstack", axis, x.ndim), 0))


@implements(np.meshgrid)
def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Tensor, ...]:
    """For each vector, its values across the grid that they all span.

    The first two axes are swapped, as in a plot, unless `indexing="ij"`.

    >>> mg.meshgrid([1, 2], [5, 6])[0]
    Tensor([[1, 2],
            [1, 2]])
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}.")
    vectors, axes = [ravel(x) for x in xi], list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = [x.reshape([x.size if i == k else 1 for i in axes]) for k, x in enumerate(vectors)]
    if not sparse:
        grids = [broadcast_to(x, [vectors[i].size for i in axes]) for x in grids]
    return tuple(x.copy() if copy else x for x in grids)


@implements(np.fliplr)
def fliplr(m: ArrayLike) -> Tensor:
    """Reverse the order of the columns."""
    return flip(m := as_tensor(m), read_axis("fliplr", 1, m.ndim))


@implements(np.flipud)
def flipud(m: ArrayLike) -> Tensor:
    """Reverse the order of the rows."""
    return flip(m := as_tensor(m), read_axis("flipud", 0, m.ndim))


if not TYPE_CHECKING:
    __all__ = sorted({*implemented(globals()), "unstack"})
