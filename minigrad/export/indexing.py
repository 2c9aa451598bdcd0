"""ONNX for NumPy's indexing. A write reads the numbers of its cells, and scatters to those."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from minigrad.engine import Size
from minigrad.export.arrays import count_to, full
from minigrad.export.writer import CannotWrite, Wire, Writer
from minigrad.kernels import smaller
from minigrad.ops.index import Pattern, Slot, axes_used
from minigrad.ops.segment import ROWS, lowest

_END = 2**63 - 1


def read(x: Wire, arrays: Sequence[Wire], pattern: Pattern) -> Wire:
    """`x[index]`: first the slices and new axes, and then the ints and arrays."""
    sizes, remaining = list(x.shape), iter(arrays)
    cuts, new_axes, places, axis = [], [], [], 0  # `axis` counts the new axes too
    picks: dict[int, tuple[Wire, int]] = {}  # by axis: the positions, and how many axes they have
    for place, entry in enumerate(pattern):
        step = 1
        if entry is None:
            new_axes.append(axis)
            sizes.insert(axis, 1)
        elif entry is ...:
            step = len(x.shape) - axes_used(tuple(arrays), pattern)
        elif isinstance(entry, slice):
            cuts += [] if entry == slice(None) else [(*_bounds(entry, sizes[axis]), axis)]
        else:
            columns = _positions(x.writer, next(remaining) if type(entry) is Slot else entry)
            picks |= dict(enumerate(columns, axis))
            places.append(place)
            step = len(columns)
        axis += step
    x = x.Unsqueeze(new_axes) if new_axes else x
    if cuts:
        starts, stops, steps, axes = map(list, zip(*cuts))
        x = x.Slice(starts, stops, axes, steps)
    if not picks:
        return x
    # The picked axes stay in place if they stand side by side, and otherwise go first.
    start = min(picks) if places[-1] - places[0] == len(places) - 1 else 0
    return _pick(x, len(sizes), picks, start)


def _bounds(part: slice, n: Size) -> tuple[Size, Size, int]:
    step = 1 if part.step is None else part.step
    first, last = (0, _END) if step > 0 else (-1, -_END)
    start = first if part.start is None else part.start
    stop = last if part.stop is None else part.stop
    # Going back from before the first cell, Python gives nothing. ONNX does if the stop is 0.
    is_inside = 1 if step > 0 or part.start is None else smaller(-smaller(-start - n - 1, 0), 1)
    return start, stop * is_inside, step


def _positions(writer: Writer, index: Any) -> list[tuple[Wire, int]]:
    """For each axis that an int, an array or a mask covers: positions, and their rank."""
    if not isinstance(index, Wire):
        return [(writer.wire(index, np.int64), 0)]
    if index.dtype != bool:
        return [(index.cast(np.int64), len(index.shape))]
    if not index.shape:
        raise CannotWrite("a lone bool is an index that we cannot write. Use mg.where")
    return [(index.NonZero().Gather(axis), 1) for axis in range(len(index.shape))]


def _pick(x: Wire, ndim: int, picks: dict[int, tuple[Wire, int]], start: int) -> Wire:
    ranks = [rank for _, rank in picks.values()]
    if len(picks) == 1 or not any(ranks):
        for axis, (positions, _) in reversed(picks.items()):
            x = x.Gather(positions, axis=axis)
        return x
    columns = [positions for positions, _ in picks.values()]
    shape = functools.reduce(lambda a, b: a.Max(b), columns).Shape()  # that they broadcast to
    cells = x.writer.node("Concat", *(c.Expand(shape).Unsqueeze([-1]) for c in columns), axis=-1)
    rest = [axis for axis in range(ndim) if axis not in picks]
    picked = x.transpose([*picks, *rest]).GatherND(cells)  # (*shape, *rest)
    kept = range(max(ranks), max(ranks) + len(rest))
    return picked.transpose([*kept[:start], *range(max(ranks)), *kept[start:]])


def _scatter(
    x: Wire, out: Wire, value: Wire, arrays: Sequence[Wire], pattern: Pattern, **how: str
) -> Wire:
    numbers = replace(count_to(x.writer, out.size).reshape(out.shape), shape=out.shape)
    cells = read(numbers, arrays, pattern)
    values = value.Expand(cells.Shape()).Reshape([-1])
    return x.Reshape([-1]).ScatterElements(cells.Reshape([-1]), values, **how).reshape(out.shape)


def setitem(out: Wire, x: Wire, value: Any, *arrays: Wire, pattern: Pattern) -> Wire:
    return _scatter(x, out, x.writer.wire(value, x.dtype), arrays, pattern)


def scatter_add(out: Wire, x: Wire, *arrays: Wire, pattern: Pattern, **_: Any) -> Wire:
    return _scatter(full(out, 0), out, x, arrays, pattern, reduction="add")


def segment_max(out: Wire, x: Wire, ids: Wire, **_: Any) -> Wire:
    found = _scatter(full(out, lowest(out)), out, x, [ids], ROWS, reduction="max")
    nans = scatter_add(out, x.cast("f4").IsNaN().cast(x.dtype), ids, pattern=ROWS)
    return (nans > 0).Where(np.nan, found) if x.dtype.kind == "f" else found  # it would skip NaN


def argwhere(out: Wire, condition: Wire) -> Wire:
    if not condition.shape:
        raise CannotWrite("its condition has no axes")
    return condition.cast(bool).NonZero().transpose((1, 0))
