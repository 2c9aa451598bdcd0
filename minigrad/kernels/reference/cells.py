"""The LSTM's cell, as its formulas in float64."""

import numpy as np

from minigrad.kernels.lstm import Cell
from minigrad.kernels.protocol import Array
from minigrad.kernels.reference.activations import sigmoid


def _wide_cell(gates: Array, c: Array) -> Cell:
    return Cell(np.split(gates.astype(np.float64), 4, -1), c, sigmoid, np.tanh)


def lstm_cell(gates: Array, c: Array) -> tuple[Array, Array]:
    h, new_c = _wide_cell(gates, c).outputs()
    return h.astype(c.dtype), new_c.astype(c.dtype)


def lstm_cell_grad(grad_h: Array, grad_new_c: Array, gates: Array, c: Array) -> tuple[Array, Array]:
    grad_gates, grad_c = _wide_cell(gates, c).grads(grad_h, grad_new_c)
    return np.concatenate(grad_gates, -1).astype(c.dtype), grad_c.astype(c.dtype)
