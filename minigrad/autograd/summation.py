"""Sums that stay accurate in float32 and float16, however long they are.

NumPy adds in pairs along a contiguous axis, but one value after another along any other. A float32
total of a million values is then 1% off, and a float16 one stops growing at 2,048.
"""

import math

import numpy as np

from minigrad.autograd.op import Array

RUN = 256  # so many values may be added one after another in float32


def accurate_sum(x: Array, axes: tuple[int, ...], keepdims: bool = False) -> Array:
    """`x.sum`, of an array or a Tensor. float16 gives float32."""
    dtype = np.float32 if x.dtype == np.float16 else None
    if type(x) is not np.ndarray or x.size <= RUN or x.dtype.char not in "ef":
        return x.sum(axes, dtype, keepdims=keepdims)  # a Tensor's op comes back here with its array
    is_one_row = x.flags.c_contiguous and min(axes, default=0) + len(axes) == x.ndim
    if is_one_row or math.prod([x.shape[axis] for axis in axes]) <= RUN:
        return x.sum(axes, dtype, keepdims=keepdims)
    parts = _shortened(x, max(axes, key=x.shape.__getitem__))
    total: Array = sum(part.sum(axes, np.float64, keepdims=keepdims) for part in parts)
    return total.astype(np.float32)


def _shortened(x: Array, axis: int) -> list[Array]:
    """Arrays that sum to the same along `axis`. Adding short runs in float32 first is quicker."""
    runs = x.shape[axis] // 32
    if x.shape[axis] < 16:  # the result would be nearly as large as `x`
        return [x]
    if runs < 2 or x.strides[axis] == x.itemsize:
        return [x.sum(axis, np.float32, keepdims=True)]
    whole, rest = np.split(x, [32 * runs], axis)
    return [whole.reshape(*x.shape[:axis], 32, runs, *x.shape[axis + 1 :]).sum(axis, "f"), rest]
