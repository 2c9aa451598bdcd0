"""The LSTM's cell in NumPy."""

import numpy as np

from minigrad.kernels.lstm import Cell, quarters
from minigrad.kernels.numpy.activations import sigmoid
from minigrad.kernels.protocol import Array


def _cell(gates: Array, c: Array) -> Cell:
    return Cell([gates[part] for part in quarters(c.shape[-1])], c, sigmoid, np.tanh)


def lstm_cell(gates: Array, c: Array) -> tuple[Array, Array]:
    return _cell(gates, c).outputs()


def lstm_cell_grad(grad_h: Array, grad_new_c: Array, gates: Array, c: Array) -> tuple[Array, Array]:
    grad_gates, grad_c = _cell(gates, c).grads(grad_h, grad_new_c)
    return np.concatenate(grad_gates, -1), grad_c
