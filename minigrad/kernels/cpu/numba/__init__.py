"""The hand-tuned kernels, in Numba: compiled, threaded and vectorised."""

# mypy: implicit-reexport
# ruff: noqa: F401

from minigrad.kernels.cpu.numba.convolution import conv, conv_grad_input, conv_grad_weight
from minigrad.kernels.cpu.numba.coordinates import argwhere
from minigrad.kernels.cpu.numba.layout import contiguous
from minigrad.kernels.cpu.numba.linear import matmul
from minigrad.kernels.cpu.numba.planes import pools_planes
from minigrad.kernels.cpu.numba.pool import avg_pool, avg_pool_grad, max_pool, max_pool_grad
from minigrad.kernels.cpu.numba.scatter import add_rows
from minigrad.kernels.numpy import max_pool_pick  # Only second derivatives need it.
