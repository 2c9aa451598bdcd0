"""The kernels in whole-array NumPy, for every dtype."""

# mypy: implicit-reexport
# ruff: noqa: F401

from minigrad.kernels.numpy.products import matmul
from minigrad.kernels.numpy.windows import (
    argwhere,
    avg_pool,
    avg_pool_grad,
    contiguous,
    conv,
    conv_grad_input,
    conv_grad_weight,
    max_pool,
    max_pool_grad,
    max_pool_pick,
    pools_planes,
)
