"""ONNX for the ops that make, reduce and rearrange arrays."""

from typing import Any

import numpy as np

from minigrad.engine import Shape, Size, is_open
from minigrad.export.writer import Wire, Writer, widened
from minigrad.kernels import Pairs
from minigrad.ops.reduce import count
from minigrad.ops.shape import Axes

EXACT = 2.0**53 - 1  # a runtime takes sums, products and powers of ints in float64


def count_to(writer: Writer, n: Size) -> Wire:
    """0, 1, ..., n - 1"""
    return writer.constant(0, np.int64).Range(n, 1)


def full(out: Wire, value: Any, **_: Any) -> Wire:
    return out.writer.wire(value, widened(out.dtype)).Expand(list(out.shape))


def arange(out: Wire, *, ends: Shape, shape: Shape, dtype: Any) -> Wire:
    start, _, step = ends
    if dtype.kind != "f" and not any(map(is_open, (start, step))):  # NumPy cuts the first two
        start, step = int(start), int(start + step) - int(start)
    is_whole = dtype.kind != "f" or (start, step) == (0, 1)
    counts = count_to(out.writer, shape[0]).cast(np.int64 if is_whole else np.float64)
    return counts if (start, step) == (0, 1) else counts * step + start


def diagonals(kind: str, out: Wire, *, k: Size, shape: Shape, dtype: Any) -> Wire:
    """Compares the number of each cell's diagonal with `k`."""
    rows, columns = (count_to(out.writer, n) for n in shape)
    return out.writer.node(kind, columns - rows.Unsqueeze([1]), k)


def reduced(kind: str, out: Wire, x: Wire, *, axes: Axes, **how: Any) -> Wire:
    x = x.cast(widened(out.dtype)).numeric()
    # In float32 a long sum would drift, and squares would overflow.
    if x.dtype.kind == "f" and (is_open(n := count(x, axes)) or n > 4096 or kind == "ReduceL2"):
        x = x.cast(np.float64)
    if not axes:  # ONNX would take that for all of them
        return x.Abs() if kind == "ReduceL2" else x
    if out.dtype.kind in "iu":
        size = x.writer.node(kind, x.cast(np.float64).Abs(), list(axes))
        x.writer.refuse(size > EXACT, "a sum or product of ints needs to stay below 2**53")
    return x.writer.node(kind, x, list(axes), keepdims=int(how["keepdims"]))


def _ordered(x: Wire) -> Wire:
    """Runtimes cannot order uint64. As int64 with the top bit flipped, it has the same order."""
    return x.cast(np.int64).BitwiseXor(-(2**63)) if x.dtype == np.uint64 else x.numeric()


def _position(kind: str, x: Wire, axis: int) -> Wire:
    """Of the first NaN, which a runtime may skip, or else of the first extreme value."""
    found, nans = x.writer.node(kind, _ordered(x), axis=axis), x.cast("f4").IsNaN().cast("f4")
    return (nans.ReduceSum([axis]) > 0).Where(nans.ArgMax(axis=axis), found)


def position(kind: str, out: Wire, x: Wire, *, axes: Axes, keepdims: bool) -> Wire:
    x, axis = (x, axes[0]) if len(axes) == 1 else (x.Reshape([-1]), 0)
    return _position(kind, x, axis).reshape(out.shape)


def extreme(kind: str, out: Wire, x: Wire, *, axes: Axes, keepdims: bool) -> Wire:
    """ReduceMax would skip NaN, answer for no values, and in old runtimes misorder large ints."""
    for axis in axes:
        x = x.GatherElements(_position(kind, x, axis), axis=axis)
    return x.reshape(out.shape)


def argsort(out: Wire, x: Wire, *, axis: int) -> Wire:
    """TopK is stable: among equal values, the lower index comes first. NaN goes last."""
    if 0 in out.shape:
        return full(out, 0)
    if x.dtype.kind == "f":
        x = x.IsNaN().Where(np.inf, x.cast("f8").Min(np.finfo("f8").max))
    # With no rows, TopK crashes an old runtime. So an axis that may be empty gets a spare one.
    spare = [int(k != axis and is_open(n)) for k, n in enumerate(out.shape)]
    inputs = [pad(_ordered(x), tuple((0, n) for n in spare), 0), x.writer.sizes([out.shape[axis]])]
    order = x.writer.several("TopK", inputs, [out, out], axis=axis, largest=0)[1]
    return order.Slice([0] * out.ndim, list(out.shape)) if any(spare) else order


def pad(x: Wire, widths: Pairs, value: float) -> Wire:
    if all(pair == (0, 0) for pair in widths):
        return x
    return x.Pad([pair[side] for side in (0, 1) for pair in widths], value)
