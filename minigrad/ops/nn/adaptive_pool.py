"""Average pooling of one axis to a given length. The windows vary, and may overlap by a cell."""

import numpy as np

from minigrad.compiler.formula import floats
from minigrad.engine import Array, Size, Spec, accurate_sum
from minigrad.ops.registry import by_transpose, op


def _windows(cells: Size, count: int) -> list[slice]:
    """`count` equal shares of `cells`, each widened to whole cells."""
    return [slice(i * cells // count, ((i + 1) * cells + count - 1) // count) for i in range(count)]


def _resized(x: Spec, axis: int, size: Size) -> Spec:
    return Spec((*x.shape[:axis], size, *x.shape[axis + 1 :]), np.result_type(x.dtype, 0.0))


@op(along="axis", keeps=())
def adaptive_avg_pool(x: Array, *, axis: int, cells: Size, count: int) -> Array:
    lines = np.moveaxis(floats(x), axis, 0)
    means = [accurate_sum(lines[w], (0,)) / (w.stop - w.start) for w in _windows(cells, count)]
    return np.stack(means, axis, dtype=lines.dtype)


@op(along="axis", keeps=())
def adaptive_avg_spread(x: Array, *, axis: int, cells: Size, count: int) -> Array:
    """Share each value out over its window: the transpose of `adaptive_avg_pool`."""
    wide = np.float64 if count > cells else x.dtype  # a cell may then be in very many windows
    out = np.zeros(_resized(x, axis, cells).shape, wide)
    lines = np.moveaxis(out, axis, 0)
    for window, value in zip(_windows(cells, count), np.moveaxis(x, axis, 0)):
        lines[window] += value / np.float32(window.stop - window.start)  # beyond float16's range
    return out.astype(x.dtype, copy=False)


adaptive_avg_pool.backward("x")(by_transpose(adaptive_avg_spread))
adaptive_avg_spread.backward("x")(by_transpose(adaptive_avg_pool))
adaptive_avg_pool.shape(lambda x, *, axis, cells, count: _resized(x, axis, count))
adaptive_avg_spread.shape(lambda x, *, axis, cells, count: _resized(x, axis, cells))


@adaptive_avg_pool.cost
@adaptive_avg_spread.cost
def pool_cost(out: Spec, x: Spec, *, axis: int, cells: Size, count: int) -> Size:
    return _resized(x, axis, sum(w.stop - w.start for w in _windows(cells, count))).size
