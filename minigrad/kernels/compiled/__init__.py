"""The kernels in Numba: threaded and vectorised. `reference.py` says what each one means."""

from minigrad.kernels.compiled.convolution import conv, conv_grad_input, conv_grad_weight
from minigrad.kernels.compiled.coordinates import argwhere
from minigrad.kernels.compiled.layers import *  # noqa: F403
from minigrad.kernels.compiled.layout import contiguous
from minigrad.kernels.compiled.planes import pools_planes
from minigrad.kernels.compiled.pool import avg_pool, avg_pool_grad, max_pool, max_pool_grad
from minigrad.kernels.vectorised import max_pool_pick  # Only second derivatives need it.

__all__ = [
    "argwhere",
    "avg_pool",
    "avg_pool_grad",
    "contiguous",
    "conv",
    "conv_grad_input",
    "conv_grad_weight",
    "max_pool",
    "max_pool_grad",
    "max_pool_pick",
    "pools_planes",
]
