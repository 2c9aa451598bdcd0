"""Reductions over groups of rows. Each row has the id of its group, which is called a segment."""

import numpy as np

from minigrad.autograd.context import upkeep
from minigrad.autograd.tensor import as_constant
from minigrad.engine import Array, ArrayLike, Size, Spec, Tensor, array_of, as_tensor, same_shape
from minigrad.ops.batching import Call, reshaped
from minigrad.ops.creation import arange, ones_like, read_shape
from minigrad.ops.index import Slot, in_range, scatter_add
from minigrad.ops.registry import implements, op, per_input_cell, renamed

__all__ = ["bincount", "segment_max", "segment_sum"]

ROWS = (Slot(),)  # the pattern of the index `x[ids]`
checked_ids = renamed(in_range, "segment_ids")


def _read(name: str, data: ArrayLike, ids: ArrayLike, count: Size) -> tuple[Tensor, Tensor, Size]:
    data, ids = as_tensor(data), as_tensor(ids)
    if ids.dtype.kind not in "iu" and ids.size != 0:
        raise TypeError(f"{name}: expected integer ids, got {ids.dtype}. Use .astype(int).")
    if not same_shape(ids.shape, data.shape[: ids.ndim]):
        raise ValueError(f"{name}: expected an id for each row of {data.shape}, got {ids.shape}.")
    (count,) = read_shape(name, (count,), what="the number of segments")
    data = data.astype(np.int64) if data.dtype == bool else data
    with upkeep():
        return data, checked_ids(ids.astype(np.int64), count=count, error=IndexError), count


def segment_sum(data: ArrayLike, segment_ids: ArrayLike, num_segments: int) -> Tensor:
    """Row `k` is the sum of the rows of `data` whose id is `k`, or 0 if there are none.

    The ids may come in any order. One that is not from 0 to `num_segments - 1` is an error.

    >>> mg.segment_sum([1.0, 2.0, 4.0], [2, 0, 2], 3)
    Tensor([2., 0., 5.])
    """
    data, ids, count = _read("segment_sum", data, segment_ids, num_segments)
    return scatter_add(data, ids, pattern=ROWS, shape=(count, *data.shape[ids.ndim :]))


def lowest(x: Array) -> float:
    return -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min


@op(selects=True)
def segment_max_op(x: Array, ids: Array, *, count: Size) -> Array:
    out = np.full((count, *x.shape[ids.ndim :]), lowest(x), x.dtype)
    cells = np.arange(out.size).reshape(out.shape)[ids]
    with np.errstate(invalid="ignore"):  # as in `max`, a NaN wins without a warning
        np.maximum.at(out.reshape(-1), cells.reshape(-1), x.reshape(-1))  # quick only in one axis
    return out


def _winners(out: Array, x: Array, ids: Array) -> Array:
    return (x == out[ids]) | np.isnan(x)


@segment_max_op.backward("x")
def segment_max_backward(grad: Array, out: Array, x: Array, ids: Array, *, count: Size) -> Array:
    won, wide = _winners(out, x, ids), np.promote_types(grad.dtype, "f4")  # counts pass 65,504
    ties: Array = scatter_add(won.astype(wide), ids, pattern=ROWS, shape=out.shape)
    return np.where(won, (grad / np.maximum(ties, 1))[ids], 0)


segment_max_op.mask_rule = lambda selected, out, x, ids, **_: selected[ids] & _winners(out, x, ids)
segment_max_op.shape(lambda x, ids, count: Spec((count, *x.shape[ids.ndim :]), x.dtype))
segment_max_op.cost(per_input_cell(1))


@segment_max_op.batch
def segment_max_batch(call: Call) -> Tensor:
    """Each example has its own run of segments, in one long list."""
    (x, ids), count = call.wholes(), call.settings["count"]
    with upkeep():
        ids = ids + count * as_constant(arange(call.size))[(..., *[None] * (ids.ndim - 1))]
    out = call.run(x, ids, count=call.size * count)
    return reshaped(out, call.size, count, *out.shape[1:])


def segment_max(data: ArrayLike, segment_ids: ArrayLike, num_segments: int) -> Tensor:
    """Like `segment_sum`, for the largest value. Ties share the gradient.

    An empty segment gives `-inf`, or the lowest int of the dtype.

    >>> mg.segment_max([1.0, 2.0, 4.0], [2, 0, 2], 3)
    Tensor([  2., -inf,   4.])
    """
    data, ids, count = _read("segment_max", data, segment_ids, num_segments)
    return segment_max_op(data, ids, count=count)


@implements(np.bincount)
def bincount(x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in `x`, or the sum of its `weights`.

    Under `jit` and `vmap` a shape cannot depend on values, so `minlength` must exceed them all.

    >>> mg.bincount([2, 0, 2])
    Tensor([1, 0, 2])
    """
    ids = as_tensor(x)
    if not (minlength and isinstance(x, Tensor) and isinstance(array_of(x), Spec)):
        minlength = max(minlength, int(np.asarray(x).max(initial=0)) + 1 if ids.size else 0)
    data = ones_like(ids, np.int64) if weights is None else as_tensor(weights) * 1.0
    return segment_sum(data, ids if ids.dtype != bool else ids * 1, minlength)
