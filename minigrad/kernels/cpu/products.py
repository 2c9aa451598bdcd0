"""How the CPU lays out a sum of products.

Its loop keeps a tile of sums in registers: a few rows of one operand times a vector's worth of the
other. This picks the axis that goes into the vector, and lays that operand out to suit.
"""

import math

import numpy as np

from minigrad.compiler.expr import Expr, Unsupported, dense_strides, elementwise, node
from minigrad.compiler.views import base_of, broadcast, laid_out, view
from minigrad.kernels.cpu import processor

DEPTH = 256  # the products in one sum, at which a strip of an operand fills half the nearest cache


def product(a: Expr, b: Expr, summed: list[int], gate: Expr | None) -> Expr | None:
    """See `Target.product`."""
    if gate is not None and _cells(b) > 32:  # or else looking at the gate takes as long as the row
        return _gated(a, b, summed, gate)
    for x in (a, b):
        base_of(x).products += 1
    plans = [
        (_cycles(y, axis, summed), k, axis)
        for k, (x, y) in enumerate([(a, b), (b, a)])
        for axis in _own_axes(y, x, summed)
        if _own_axes(x, y, summed)
    ]
    if not summed or not plans or min(plans)[0] > _cycles_as_dots(a, b, summed):
        return None
    _, swapped, axis = min(plans)
    return _in_stretches(*((b, a) if swapped else (a, b)), summed, axis)


def _gated(a: Expr, b: Expr, summed: list[int], gate: Expr) -> Expr:
    if a.shape[-1] == 1 or not summed:
        raise Unsupported
    if a.op == "constant":  # a factor has to lie in memory
        a = _packed(a, [*range(a.ndim)])
    b, gate = (_packed(x, [*range(x.ndim)]) for x in (b, gate))
    return _tiled(a, b, summed, a.ndim - 1, gate)


def _own_axes(x: Expr, other: Expr, summed: list[int]) -> list[int]:
    """The axes of the result along which `x` varies and the other operand does not."""
    return [i for i in range(x.ndim) if x.strides[i] and not other.strides[i] and i not in summed]


def _cells(x: Expr) -> int:
    return math.prod(n for n, stride in zip(x.shape, x.strides) if stride)


def _results(x: Expr, summed: list[int]) -> int:
    return x.size // math.prod(x.shape[i] for i in summed)


def _cycles(b: Expr, axis: int, summed: list[int]) -> float:
    """With `axis` in the vector: the arithmetic, and transposing `b` and the result if need be."""
    n, lanes = b.shape[axis], processor.REGISTER_BYTES // b.dtype.itemsize
    arithmetic = b.size / n * math.ceil(n / lanes) / (2 if n > lanes else 1.5)
    uses = base_of(b).products  # a weight that a loop uses again and again is transposed once
    transposing = (b.strides[axis] != 1) * _cells(b) / (uses if uses > 2 else 1)
    return arithmetic + transposing + (axis != b.ndim - 1) * _results(b, summed)


def _cycles_as_dots(a: Expr, b: Expr, summed: list[int]) -> float:
    """With no tiles: each result as a dot product of two runs of memory."""
    if not any(a.strides[i] == b.strides[i] == 1 and a.shape[i] >= 16 for i in summed):
        return math.inf
    return a.size * a.dtype.itemsize / processor.REGISTER_BYTES * 1.25 + 10 * _results(a, summed)


def _in_stretches(a: Expr, b: Expr, summed: list[int], axis: int) -> Expr:
    """Cut a long sum into stretches, whose results are then added in float64.

    That keeps the operands in the cache, gives threads a share each, and stops float32 drifting.
    """
    depth = math.prod(a.shape[i] for i in summed)
    room = max(1, (_span(a) + _span(b)) // _results(a, summed), depth // 8192)
    wanted = min(depth // DEPTH, room)
    if depth < 4 * DEPTH or wanted < 2:
        return _tiled(a, b, summed, axis)
    outer = []  # the summed axes that count the stretches
    for cut in summed:
        if a.shape[cut] > wanted:
            break
        outer.append(cut)
        wanted //= a.shape[cut]
    n = a.shape[cut]
    parts = next((k for k in range(wanted, wanted // 2, -1) if n % k == 0), 1 if outer else wanted)
    if n % parts:
        ends = [
            (slice(None),) * cut + (s,) for s in (slice(n - n % parts), slice(-(n % parts), None))
        ]
        most = _in_stretches(a[ends[0]], b[ends[0]], summed, axis)
        return elementwise("add", most, _tiled(a[ends[1]], b[ends[1]], summed, axis))
    inner = [i + 1 for i in summed if i not in outer]
    partial = _tiled(_split(a, cut, parts), _split(b, cut, parts), inner, axis + 1)
    total = partial.sum((0, *(i + 1 for i in outer)), np.float64, keepdims=True).astype(a.dtype)
    return total[0]


def _span(x: Expr) -> int:
    return 1 + sum((n - 1) * abs(stride) for n, stride in zip(x.shape, x.strides))


def _split(x: Expr, axis: int, parts: int) -> Expr:
    """With a new first axis, which counts equal parts of `axis`."""
    shape = [*x.shape]
    shape[axis] //= parts
    return view(x, (parts, *shape), (shape[axis] * x.strides[axis], *x.strides))


def _tiled(a: Expr, b: Expr, summed: list[int], axis: int, *gate: Expr) -> Expr:
    """The product with `axis` of `b` in the vector. The summed axes stay, with size 1."""
    kept = tuple(1 if i in summed else n for i, n in enumerate(a.shape))
    order = [*(i for i in range(a.ndim) if i != axis), axis]
    strip, n = 2 * processor.REGISTER_BYTES // b.dtype.itemsize, b.shape[axis]
    step = min((abs(b.strides[i]) for i in summed if b.strides[i]), default=0) * b.dtype.itemsize
    is_wide = step >= 512 or (step >= 256 and math.prod(b.shape[i] for i in summed) >= 128)
    crowds_cache = is_wide and a.size >= 24 * _cells(b)  # its rows fall into few cache sets
    if b.strides[axis] == 1 and not (crowds_cache and n % strip == 0):
        return node(
            "product",
            (a, b, *gate),
            kept,
            a.dtype,
            dense_strides(kept, order),
            (tuple(summed), axis),
        )
    strips = n // strip if n % strip == 0 else 1  # each is copied into one run of memory
    a, b, summed = _split(a, axis, strips), _split(b, axis, strips), [i + 1 for i in summed]
    gate = tuple(_split(x, axis, strips) for x in gate)
    stack = [i for i in range(1, b.ndim) if i not in summed and i != axis + 1]
    b = _packed(b, [*stack, 0, *summed, axis + 1])
    shape = tuple(1 if i in summed else n for i, n in enumerate(a.shape))
    strides = dense_strides(shape, [*(i + 1 for i in order[:-1]), 0, axis + 1])
    result = node("product", (a, b, *gate), shape, a.dtype, strides, (tuple(summed), axis + 1))
    return view(result, kept, dense_strides(kept, order))


def _packed(x: Expr, order: list[int]) -> Expr:
    distinct = x[tuple(slice(None if stride else 1) for stride in x.strides)]
    return broadcast(laid_out(distinct, order), x.shape)
