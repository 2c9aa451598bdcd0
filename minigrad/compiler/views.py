"""Views, which are only an offset and strides, and the arrays that are put together from pieces."""

import math
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from minigrad.compiler import expr
from minigrad.compiler.expr import ELEMENTWISE, DType, Expr, Ints, Operand

Region = tuple[int, Ints, Ints]  # an offset, a shape and strides
MOST_REDONE = 16  # elementwise steps
LEAST_REDONE, LEAST_IMAGE = 1 << 16, 1 << 14  # cells


def view(x: Expr, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> Expr:
    """The memory of `x`, from `shift` elements on, walked with these strides."""
    shape, strides = tuple(shape), tuple(s if n > 1 else 0 for n, s in zip(shape, strides))
    if x.op == "constant":
        return expr.node("constant", (), shape, x.dtype, (0,) * len(shape), x.detail)
    base, offset = (x.args[0], x.detail + shift) if x.op == "view" else (x, shift)
    if (shape, strides, offset) == (base.shape, base.strides, 0):
        return base
    return expr.node("view", (base,), shape, x.dtype, strides, offset)


def base_of(x: Expr) -> Expr:
    return x.args[0] if x.op == "view" else x


def rearranged(function: Callable[..., Any], x: Expr, *args: Any, **kwargs: Any) -> Expr:
    """For a function of NumPy's that gives a view from the same start, or else a copy in C's order.

    NumPy works out the strides, on an array whose cells take no memory.
    """
    model = as_strided(np.empty(0, []), x.shape, x.strides)
    y = function(model, *args, **kwargs)
    if y is model or y.base is model:
        return view(x, y.shape, y.strides)
    return view(laid_out(x), y.shape, expr.dense_strides(y.shape))


def transpose(x: Expr, *axes: Any) -> Expr:
    return rearranged(np.ndarray.transpose, x, *axes)


def reshape(x: Expr, *shape: Any) -> Expr:
    return rearranged(np.ndarray.reshape, x, *shape)


def channels_last(x: Any) -> Ints | None:
    """The order in memory of the axes of a large Expr or array, if its axis 1 lies last."""
    if x.ndim < 3 or x.size < LEAST_IMAGE or not expr.is_native(x.dtype):
        return None
    order, unit = (0, *range(2, x.ndim), 1), 1 if isinstance(x, Expr) else x.itemsize
    strides = tuple(stride // unit if n > 1 else 0 for n, stride in zip(x.shape, x.strides))
    is_so = strides == expr.dense_strides(x.shape, order) != expr.dense_strides(x.shape)
    return order if is_so else None


def broadcast(x: Expr, shape: Ints) -> Expr:
    return view(x, shape, (0,) * (len(shape) - x.ndim) + x.strides)


def spelt_out(index: tuple[Any, ...], ndim: int) -> tuple[Any, ...]:
    """With a slice for each axis that the index leaves to `...`, or leaves out."""
    rest = (slice(None),) * (ndim - sum(i is not None and i is not ... for i in index))
    at = next((k for k, entry in enumerate(index) if entry is ...), len(index))
    return (*index[:at], *rest, *index[at + 1 :])


def region(shape: Ints, strides: Ints, index: tuple[Any, ...]) -> Region:
    """What an index of ints, slices, None and ... selects."""
    offset, kept, axes = 0, [], zip(shape, strides)
    for entry in spelt_out(index, len(shape)):
        n, stride = (1, 0) if entry is None else next(axes)
        cells = range(n)[slice(None) if entry is None else entry]
        if isinstance(cells, range):
            kept.append((len(cells), stride * cells.step if len(cells) > 1 else 0))
        offset += stride * (cells.start if isinstance(cells, range) else cells)
    return offset, tuple(n for n, _ in kept), tuple(stride for _, stride in kept)


def laid_out(x: Expr, order: Sequence[int] | None = None) -> Expr:
    """`x` in memory of its own with the axes in this order, by default C's."""
    strides = expr.dense_strides(x.shape, order)
    if x.strides == strides and x.op != "constant":
        return x
    expr.require_native(x.dtype)
    return expr.node("copy", (x,), x.shape, x.dtype, strides)


def split(x: Expr, axis: int, parts: int) -> Expr:
    """With a new first axis, which counts equal parts of `axis`."""
    shape = [*x.shape]
    shape[axis] //= parts
    return view(x, (parts, *shape), (shape[axis] * x.strides[axis], *x.strides))


def packed(x: Expr, order: Sequence[int]) -> Expr:
    """`laid_out`, but what a broadcast repeats is stored once."""
    return broadcast(laid_out(distinct(x), order), x.shape)


def distinct(x: Expr) -> Expr:
    """Without what a broadcast repeats."""
    return x[tuple(slice(None if stride else 1) for stride in x.strides)]


def assemble(
    base: Operand,
    pieces: Sequence[tuple[Any, Expr]],
    shape: Ints,
    dtype: DType,
    order: Sequence[int] | None = None,
    adds: bool = False,
) -> Expr:
    """An array of `base`, with each (index, piece) written to it in turn, or added if `adds`."""
    strides = expr.dense_strides(shape, order)
    placed = [(region(shape, strides, index), index, x) for index, x in pieces]
    placed = [each for each in placed if 0 not in each[0][1]]
    expr.require_native(dtype)
    is_disjoint = _are_disjoint(shape, [index for _, index, _ in placed])
    adds = adds and not (is_disjoint and isinstance(base, int) and base == 0)
    parts = [(where, broadcast(expr.cast(x, dtype), where[1]), adds) for where, _, x in placed]
    if adds or not is_disjoint or sum(math.prod(w[1]) for w, _, _ in placed) < math.prod(shape):
        parts.insert(0, ((0, shape, strides), broadcast(expr.cast(base, dtype), shape), False))
        is_disjoint = False
    detail = tuple((where, added) for where, _, added in parts), is_disjoint
    return expr.node("assemble", [x for _, x, _ in parts], shape, dtype, strides, detail)


def _are_disjoint(shape: Ints, indices: Sequence[Any]) -> bool:
    taken = np.zeros(shape, bool)  # its untouched pages cost nothing
    for index in indices:
        if taken[index].any():
            return False
        taken[index] = True
    return True


def pad(x: Expr, widths: Sequence[Sequence[int]], fill: Any, order: Any = None) -> Expr:
    """Each border is written as a piece of its own, so that no cell is written twice."""
    if not any(map(any, widths)):
        return x
    shape = tuple(n + before + after for n, (before, after) in zip(x.shape, widths))
    inside = tuple(slice(before, before + n) for n, (before, _) in zip(x.shape, widths))
    pieces = [(inside, x)]
    for axis, part in enumerate(inside):
        for border in (slice(part.start), slice(part.stop, None)):
            pieces.append(((*inside[:axis], border), expr.constant(fill, x.dtype)))
    return assemble(0, pieces, shape, x.dtype, order)


def recomputed(x: Expr) -> Expr:
    """`x` anew, if a few cheap steps give it from arrays that are kept anyway. It can then go."""
    if x.size < LEAST_REDONE:
        return x
    steps, pending = set[Expr](), [base_of(x)]
    while pending:
        step = pending.pop()
        if step in steps or step.is_kept or 8 * base_of(step).size <= x.size:
            continue
        if len(steps) == MOST_REDONE or not (step.op == "view" or ELEMENTWISE.get(step.op) == 1):
            return x
        steps.add(step)
        pending += step.args
    new: dict[Expr, Expr] = {}
    for y in sorted({*steps, x} if x.op == "view" else steps, key=lambda y: y.order):
        args, mark = [new.get(arg, arg) for arg in y.args], y.detail if y.op == "view" else "again"
        new[y] = expr.node(y.op, args, y.shape, y.dtype, y.strides, mark, y.weak)
    return new.get(x, x)


def gather(x: Expr, offsets: Expr) -> Expr:
    """For each cell of `x`, the value that lies so many elements further on in its memory."""
    if x.op == "constant":
        return x
    expr.require_native(x.dtype)
    return expr.node("gather", (x, broadcast(offsets, x.shape)), x.shape, x.dtype)


def scatter(x: Expr, offsets: Expr, strides: Ints, shape: Ints, how: str = "scatter") -> Expr:
    """Zeros of `shape`, plus each cell of `x` at the place that `strides` and `offsets` give.

    With "scatter_max", which only a card has, a place keeps its largest value instead.
    """
    expr.require_native(x.dtype)
    args = x, broadcast(offsets, x.shape)
    return expr.node("scatter", args, shape, x.dtype, None, (strides, how))


def own_memory(y: Expr, taken: Container[Expr]) -> Expr:
    """An Expr whose buffer, taken as C-contiguous, holds `y`, and that may be handed out."""
    base = y.args[0] if y.op == "view" and y.detail == 0 else y
    is_free = base not in taken and base.op not in ("view", "constant", "array", "result")
    if is_free and base.size == y.size and y.strides == expr.dense_strides(y.shape):
        return base
    return Expr("copy", (y,), y.shape, y.dtype)
