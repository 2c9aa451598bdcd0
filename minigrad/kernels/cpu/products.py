"""How the CPU lays out a sum of products.

Its loop keeps a tile of sums in registers: a few rows of one operand times a vector's worth of the
other. This picks the axis that goes into the vector, and lays that operand out to suit.
"""

import math
from typing import Any

import numpy as np

from minigrad.compiler.arrays import INDEX
from minigrad.compiler.blocks import COUNTS
from minigrad.compiler.expr import Expr, dense_strides, node, positions, where
from minigrad.compiler.views import base_of, distinct, packed, scatter, split, view
from minigrad.kernels.cpu import processor

DEPTH = 256  # the products in one sum, at which a strip of an operand fills half the nearest cache


def product(a: Expr, b: Expr, summed: list[int], gate: Expr | None) -> Any:
    """See `Target.product`."""
    gates = [] if gate is None else [gate]
    if gate is not None and [i for i, stride in enumerate(gate.strides) if stride] != summed:
        return _gated(a, b, summed, gate)
    for x in (a, b):
        base_of(x).products += 1
    pairs = [(k, x, y) for k, (x, y) in enumerate([(a, b), (b, a)]) if _own_axes(x, y, summed)]
    plans = [(_cycles(y, i, summed), k, i) for k, x, y in pairs for i in _vector_axes(x, y, summed)]
    if not summed or not plans or min(plans)[0] > _cycles_as_dots(a, b, summed):
        return None
    _, swapped, axis = min(plans)
    return _in_stretches([b, a, *gates] if swapped else [a, b, *gates], summed, axis)


def _gated(a: Expr, b: Expr, summed: list[int], gate: Expr) -> Expr | None:
    b = packed(b, [*range(b.ndim)])
    axes = _vector_axes(a, b, summed)
    if distinct(b).size <= 32 or not (summed and axes) or "constant" in (a.op, gate.op):
        return None  # With so few weights, looking at the gate takes as long as a row.
    return _tiled([a, b, gate], summed, axes[-1])


def _vector_axes(a: Expr, b: Expr, summed: list[int]) -> list[int]:
    """Those of `b` alone; or else one along which both lie, as in a depthwise convolution."""
    shared = (i for i in range(a.ndim) if a.strides[i] == b.strides[i] == 1 and i not in summed)
    return _own_axes(b, a, summed) or [i for i in shared if a.shape[i] >= 8]


def _own_axes(x: Expr, other: Expr, summed: list[int]) -> list[int]:
    """The axes of the result along which `x` varies and the other operand does not."""
    return [i for i in range(x.ndim) if x.strides[i] and not other.strides[i] and i not in summed]


def _results(x: Expr, summed: list[int]) -> int:
    return x.size // math.prod(x.shape[i] for i in summed)


def _cycles(b: Expr, axis: int, summed: list[int]) -> float:
    """With `axis` in the vector: the arithmetic, and transposing `b` and the result if need be."""
    n, lanes = b.shape[axis], processor.REGISTER_BYTES // b.dtype.itemsize
    arithmetic = b.size / n * math.ceil(n / lanes) / (2 if n > lanes else 1.5)
    uses = base_of(b).products  # a weight that a loop uses again and again is transposed once
    transposing = (b.strides[axis] != 1) * distinct(b).size / (uses if uses > 2 else 1)
    return arithmetic + transposing + (axis != b.ndim - 1) * _results(b, summed)


def _cycles_as_dots(a: Expr, b: Expr, summed: list[int]) -> float:
    """With no tiles: each result as a dot product of two runs of memory."""
    if not any(a.strides[i] == b.strides[i] == 1 and a.shape[i] >= 16 for i in summed):
        return math.inf
    return a.size * a.dtype.itemsize / processor.REGISTER_BYTES * 1.25 + 10 * _results(a, summed)


def _in_stretches(factors: list[Expr], summed: list[int], axis: int) -> Any:
    """Cut a long sum into stretches, whose results are then added in float64.

    That keeps the operands in the cache, gives threads a share each, and stops float32 drifting.
    """
    (a, b, *gate), depth = factors, math.prod(factors[0].shape[i] for i in summed)
    room = max(1, (_span(a) + _span(b)) // _results(a, summed), depth // 8192)
    wanted = min(max(depth // DEPTH, COUNTS.start), room)
    if depth < 4 * DEPTH or wanted < 2:
        return _tiled(factors, summed, axis, bool(gate))
    outer = []  # the summed axes that count the stretches
    for cut in summed:
        if a.shape[cut] > wanted:
            break
        outer.append(cut)
        wanted //= a.shape[cut]
    n = a.shape[cut]
    parts = next((k for k in range(wanted, wanted // 2, -1) if n % k == 0), 1 if outer else wanted)
    if n % parts:
        ends = slice(n - n % parts), slice(-(n % parts), None)
        most, rest = ([x[(slice(None),) * cut + (end,)] for x in factors] for end in ends)
        return _in_stretches(most, summed, axis) + _tiled(rest, summed, axis, bool(gate))
    inner = [i + 1 for i in summed if i not in outer]
    partial = _tiled([split(x, cut, parts) for x in factors], inner, axis + 1, bool(gate))
    total = partial.sum((0, *(i + 1 for i in outer)), np.float64, keepdims=True).astype(a.dtype)
    return total[0]


def _span(x: Expr) -> int:
    return 1 + sum((n - 1) * abs(stride) for n, stride in zip(x.shape, x.strides))


def _tiled(factors: list[Expr], summed: list[int], axis: int, listed: bool = False) -> Expr:
    """The product with `axis` of the second factor in the vector. Summed axes stay, with size 1."""
    a, b, *gate = factors
    kept = tuple(1 if i in summed else n for i, n in enumerate(a.shape))
    order = [*(i for i in range(a.ndim) if i != axis), axis]
    strip, n = 2 * processor.REGISTER_BYTES // b.dtype.itemsize, b.shape[axis]
    step = min((abs(b.strides[i]) for i in summed if b.strides[i]), default=0) * b.dtype.itemsize
    is_wide = step >= 512 or (step >= 256 and math.prod(b.shape[i] for i in summed) >= 128)
    crowds_cache = is_wide and a.size >= 24 * distinct(b).size  # its rows fall into few cache sets
    shape, strides = kept, dense_strides(kept, order)
    if b.strides[axis] != 1 or (crowds_cache and n % strip == 0 and not listed):
        strips = n // strip if n % strip == 0 else 1  # each is copied into one run of memory
        a, b, *gate = (split(x, axis, strips) for x in factors)
        summed, axis = [i + 1 for i in summed], axis + 1
        stack = [i for i in range(1, b.ndim) if i not in summed and i != axis]
        b = packed(b, [*stack, 0, *summed, axis])
        shape = tuple(1 if i in summed else n for i, n in enumerate(a.shape))
        strides = dense_strides(shape, [*(i + 1 for i in order[:-1]), 0, axis])
    gate = [_list(x, gate[0], summed) for x in (a, b)] if listed else gate
    result = node("product", (a, b, *gate), shape, a.dtype, strides, (tuple(summed), axis))
    return view(result, kept, dense_strides(kept, order))


def _list(x: Expr, gate: Expr, summed: list[int]) -> Expr:
    """For each sum: how many products the gate leaves out, and then where in `x` the others lie."""
    cells, depth = distinct(gate), math.prod(x.shape[i] for i in summed)
    steps = tuple(stride * (i in summed) for i, stride in enumerate(x.strides))
    is_open: Any = cells.reshape(-1, depth)
    entries = where(is_open, positions(cells.shape, steps, INDEX).reshape(-1, depth), 1)
    shape = len(is_open), depth + 1
    lists = scatter(entries, is_open * is_open.cumsum(1), (depth + 1, 0), shape)
    sums = tuple(1 if i in summed else n for i, n in enumerate(cells.shape))
    return view(lists, x.shape, [(depth + 1) * stride for stride in dense_strides(sums)])
