"""Matrix products, and column sums as products, by way of BLAS."""

# NumPy's stubs give `Any` for sums and products of arrays.
# mypy: no-warn-return-any

import functools

import numpy as np

from minigrad.kernels.types import Array

SMALL = 1 << 12  # cells
LONG = 1 << 14  # products in one sum, beyond which it would drift in float32
RUN = 128  # rows that may be summed in their own precision


def accurate_matmul(a: Array, b: Array) -> Array:
    """`np.matmul`. BLAS adds in float32, so a very long inner axis is taken block by block."""
    if a.size <= LONG or a.shape[-1] <= LONG:
        return np.matmul(a, b)
    dtype, axis = np.result_type(a, b), max(b.ndim - 2, 0)
    if dtype.char not in "ef" or b.shape[axis : axis + 1] != a.shape[-1:]:
        return np.matmul(a, b)
    cuts = range(1024, a.shape[-1], 1024)
    blocks = zip(np.split(a, cuts, -1), np.split(b, cuts, axis))
    total = sum(np.matmul(*pair, dtype=np.float32).astype(np.float64) for pair in blocks)
    return np.asarray(total, dtype)


def matmul(a: Array, b: Array, bias: Array | None = None) -> Array:
    # `dot` starts sooner, but first zeroes `out`.
    out = a.dot(b) if a.size < SMALL and a.ndim == 2 else accurate_matmul(a, b)
    if bias is not None:
        out += bias
    return out


def wide_column_sums(x: Array) -> Array:
    """The column sums in float64. Short runs of rows, which BLAS adds far sooner, come first."""
    if len(x) < RUN or x.dtype.char not in "fd" or not x.flags.c_contiguous:
        return np.add.reduce(x, axis=0, dtype=np.float64)
    runs, channels = len(x) // RUN, x.shape[1]
    parts = _ones(RUN, x.dtype) @ x[: runs * RUN].reshape(RUN, runs * channels)
    rest = np.concatenate([parts.reshape(runs, channels), x[runs * RUN :]])
    return np.add.reduce(rest, axis=0, dtype=np.float64)


@functools.lru_cache
def _ones(n: int, dtype: np.dtype[np.floating]) -> Array:
    return np.ones(n, dtype)


def column_sums(x: Array) -> Array:
    if len(x) <= RUN and x.dtype.char in "fd":
        return _ones(len(x), x.dtype).dot(x)
    if len(x) <= RUN * 32 and x.dtype.char in "fd" and x.flags.c_contiguous:  # in two short sums
        runs, channels = len(x) // 32, x.shape[1]
        parts = _ones(runs, x.dtype).dot(x[: 32 * runs].reshape(runs, 32 * channels))
        return column_sums(np.concatenate([parts.reshape(32, channels), x[32 * runs :]]))
    return wide_column_sums(x).astype(x.dtype)
