"""NumPy's own functions, with large results in memory that is used again (see `cpu/memory.py`)."""

from collections.abc import Callable, Sequence

import numpy as np

from minigrad.engine import Array, context
from minigrad.kernels.cpu import memory


def _is_like(x: Array, first: Array) -> bool:
    return type(x) is np.ndarray and x.dtype == first.dtype and x.flags.c_contiguous


def lending(ufunc: Callable[..., Array]) -> Callable[..., Array]:
    """For one that gives floats of the dtype that it gets."""

    def run(x: Array, y: Array) -> Array:
        if type(x) is not np.ndarray or x.nbytes < memory.SMALLEST or context.kernels != "auto":
            return ufunc(x, y)
        fits = type(y) in (int, float) or (_is_like(y, x) and x.shape[-y.ndim :] == y.shape)
        is_simple = fits and x.dtype.kind == "f" and x.flags.c_contiguous
        return ufunc(x, y, out=memory.empty(x.shape, x.dtype) if is_simple else None)

    return run


def concatenate(xs: Sequence[Array], axis: int = 0) -> Array:
    first = xs[0]
    is_large = type(first) is np.ndarray and first.nbytes * len(xs) >= memory.SMALLEST
    if not (is_large and context.kernels == "auto" and all(_is_like(x, first) for x in xs)):
        return np.concatenate(xs, axis)
    shape = (*first.shape[:axis], sum(x.shape[axis] for x in xs), *first.shape[axis + 1 :])
    return np.concatenate(xs, axis, out=memory.empty(shape, first.dtype))
