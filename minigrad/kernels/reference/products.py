"""The matrix product, one term at a time."""

import numpy as np

from minigrad.kernels.types import Array


def matmul(a: Array, b: Array, bias: Array | None = None) -> Array:
    """`a @ b + bias`, for two matrices or two stacks of one shape. Long sums do not drift."""
    out = np.zeros((*a.shape[:-1], b.shape[-1]), np.float64 if a.dtype.char in "ef" else a.dtype)
    for k in range(a.shape[-1]):
        out += a[..., :, k, None] * b[..., None, k, :]
    return (out if bias is None else out + bias).astype(a.dtype)
