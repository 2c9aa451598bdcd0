"""Images that a program takes and gives as convolutions leave them: with their channels last."""

from collections.abc import Mapping, Sequence
from typing import Any

from minigrad.compiler.expr import Expr, Ints, dense_strides, is_native

Orders = Mapping[int, Ints]  # the axes in the order of memory, by the number of an array
LEAST_KEPT = 1 << 14  # cells. Fewer are copied at no cost.


def channels_last(x: Any) -> Ints | None:
    """The order in memory of the axes of a large Expr or array, if its axis 1 lies last."""
    if x.ndim < 3 or x.size < LEAST_KEPT or not is_native(x.dtype):
        return None
    order, unit = (0, *range(2, x.ndim), 1), 1 if isinstance(x, Expr) else x.itemsize
    strides = tuple(stride // unit if n > 1 else 0 for n, stride in zip(x.shape, x.strides))
    return order if strides == dense_strides(x.shape, order) != dense_strides(x.shape) else None


def transposed(arrays: Sequence[Expr], orders: Orders) -> list[Expr]:
    return [x.transpose(orders[k]) if k in orders else x for k, x in enumerate(arrays)]
