"""The kernels as plain loops that can be checked by eye: the others' oracle."""

# mypy: implicit-reexport
# ruff: noqa: F401

from minigrad.kernels.reference.products import matmul
from minigrad.kernels.reference.windows import (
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
