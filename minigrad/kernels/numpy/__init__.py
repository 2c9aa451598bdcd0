"""The `Kernels` in whole-array NumPy, for every dtype."""

# mypy: implicit-reexport
# ruff: noqa: F401

from minigrad.kernels.numpy.activations import (
    gelu,
    gelu_grad,
    sigmoid,
    softmax,
    softmax_grad,
    softplus,
    standardise,
    standardise_grad,
)
from minigrad.kernels.numpy.cells import lstm_cell, lstm_cell_grad
from minigrad.kernels.numpy.layers import (
    adam_update,
    clamp,
    clamp_grad,
    column_sums,
    matmul,
    moments,
    normalise,
    normalise_grad,
    normalise_sums,
)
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
