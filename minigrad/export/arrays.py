"""ONNX for the ops that make, reduce and rearrange arrays."""

from typing import Any

import numpy as np

from minigrad.engine import Rule, Shape, Size, Spec, is_open
from minigrad.export.writer import Wire, Writer, widened
from minigrad.kernels import Pairs
from minigrad.ops.shape import Axes


def count_to(writer: Writer, n: Size) -> Wire:
    """0, 1, ..., n - 1"""
    return writer.constant(0, np.int64).Range(n, 1)


def arange(writer: Writer, out: Spec, *, ends: Shape, shape: Shape, dtype: Any) -> Wire:
    start, _, step = ends
    if dtype.kind != "f" and not any(map(is_open, (start, step))):  # NumPy cuts the first two
        start, step = int(start), int(start + step) - int(start)
    is_whole = dtype.kind != "f" or (start, step) == (0, 1)
    counts = count_to(writer, shape[0]).cast(np.int64 if is_whole else np.float64)
    return counts if (start, step) == (0, 1) else counts * step + start


def linspace(writer: Writer, out: Spec, *ends: Any, endpoint: bool, **_: Any) -> Wire:
    start, stop = (writer.wire(end, np.float64) for end in ends)
    n = out.shape[0]
    counts = count_to(writer, n).cast(np.float64).reshape((n,) + (1,) * (out.ndim - 1))
    gaps = writer.wire(n - int(endpoint), np.float64).Max(1)
    values = counts.Equal(gaps).Where(stop, counts * ((stop - start) / gaps) + start)
    return values if out.dtype.kind == "f" else values.Floor()


def diagonals(kind: str) -> Rule:
    """Compares the number of each cell's diagonal with `k`."""

    def rule(writer: Writer, out: Spec, *, k: Size, shape: Shape, dtype: Any) -> Wire:
        rows, columns = (count_to(writer, n) for n in shape)
        return writer.node(kind, columns - rows.Unsqueeze([1]), k)

    return rule


def reduction(kind: str) -> Rule:
    def rule(writer: Writer, out: Spec, x: Wire, *, axes: Axes, keepdims: bool, **_: Any) -> Wire:
        x = x.cast(widened(out.dtype)).numeric()
        return writer.node(kind, x, list(axes), keepdims=int(keepdims)) if axes else _alone(kind, x)

    return rule


def _alone(kind: str, x: Wire) -> Wire:
    """A reduction over no axes. ONNX would take that for all of them."""
    return x.Abs() if kind == "ReduceL2" else x


def position(kind: str) -> Rule:
    def rule(writer: Writer, out: Spec, x: Wire, *, axes: Axes, keepdims: bool) -> Wire:
        if len(axes) == 1:
            return writer.node(kind, x.numeric(), axis=axes[0], keepdims=int(keepdims))
        return writer.node(kind, x.numeric().Reshape([-1]), axis=0).reshape(out.shape)

    return rule


def argsort(writer: Writer, out: Spec, x: Wire, *, axis: int) -> Wire:
    """TopK is stable: among equal values, the lower index comes first."""
    inputs = [x.numeric().name, writer.sizes([x.shape[axis]]).name]
    _, indices = writer.emit("TopK", inputs, {"axis": axis, "largest": 0}, outputs=2)
    return Wire(writer, indices, np.dtype(np.int64))


def roll(writer: Writer, out: Spec, x: Wire, *, shifts: Shape, axes: Axes | None) -> Wire:
    shape = out.shape if axes is not None else (out.size,)
    x = x if axes is not None else x.reshape(shape)
    for shift, axis in np.broadcast(np.array(shifts, object), (0,) if axes is None else axes):
        if (n := shape[axis]) != 0:
            x = x.Gather((count_to(writer, n) - shift).Mod(n), axis=int(axis))
    return x if axes is not None else x.reshape(out.shape)


def pad(x: Wire, widths: Pairs, value: float) -> Wire:
    if all(pair == (0, 0) for pair in widths):
        return x
    return x.Pad([pair[side] for side in (0, 1) for pair in widths], value)


def pad_positions(writer: Writer, out: Spec, *, widths: Shape, mode: str, **_: Any) -> Wire:
    cells: Wire = count_to(writer, out.shape[0]) - widths[0]
    n = out.shape[0] - sum(widths)
    if mode == "edge":
        return cells.Clip(0, n - 1)
    if mode == "wrap":
        return cells.Mod(n)
    repeats_edge = int(mode == "symmetric")
    period = writer.wire(2 * (n - 1 + repeats_edge), np.int64).Max(1)
    cells = cells.Mod(period)
    return cells.Min(period - repeats_edge - cells)
