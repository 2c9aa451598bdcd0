"""The LSTM's cell and its gradient, in one pass each. They are for float32; NumPy does the rest."""

import numpy as np

from minigrad.kernels import numpy as numpy_kernels
from minigrad.kernels.cpu.numba.activations import WIDTH, Vector, logistic, tanh
from minigrad.kernels.cpu.numba.layout import contiguous
from minigrad.kernels.cpu.numba.runtime import simd
from minigrad.kernels.cpu.numba.runtime.jit import Input, Output, ceil_divide, inline, kernel
from minigrad.kernels.protocol import Array

TASK = 1 << 10  # units, each with five exponentials


def lstm_cell(gates: Array, c: Array) -> tuple[Array, Array]:
    if c.dtype != np.float32 or not c.size:
        return numpy_kernels.lstm_cell(gates, c)
    h, new_c = np.empty(c.shape, c.dtype), np.empty(c.shape, c.dtype)
    _forward(*_split(c), contiguous(gates).ravel(), contiguous(c).ravel(), h.ravel(), new_c.ravel())
    return h, new_c


def lstm_cell_grad(grad_h: Array, grad_new_c: Array, gates: Array, c: Array) -> tuple[Array, Array]:
    if c.dtype != np.float32 or not c.size:
        return numpy_kernels.lstm_cell_grad(grad_h, grad_new_c, gates, c)
    grad_gates, grad_c = np.empty(gates.shape, c.dtype), np.empty(c.shape, c.dtype)
    grads = contiguous(grad_h).ravel(), contiguous(grad_new_c).ravel()
    inputs = contiguous(gates).ravel(), contiguous(c).ravel()
    _backward(*_split(c), *grads, *inputs, grad_gates.ravel(), grad_c.ravel())
    return grad_gates, grad_c


def _split(c: Array) -> tuple[int, int, int]:
    """The number of tasks, the units in a task, and those in a row."""
    size = c.shape[-1]
    span = ceil_divide(TASK, size) * size
    return ceil_divide(c.size, span), span, size


@inline
def _gates(gates: Input, at: int, size: int, count: int) -> tuple[Vector, ...]:
    admit = logistic(simd.load(gates, at, WIDTH, count))
    forget = logistic(simd.load(gates, at + size, WIDTH, count))
    candidate = tanh(simd.load(gates, at + 2 * size, WIDTH, count))
    return admit, forget, candidate, logistic(simd.load(gates, at + 3 * size, WIDTH, count))


@kernel
def _forward(
    task: int, span: int, size: int, gates: Input, c: Input, h: Output, new_c: Output
) -> None:
    for row in range(task * span, min(task * span + span, len(c)), size):
        for at in range(row, row + size, WIDTH):
            count = row + size - at
            admit, forget, candidate, emit = _gates(gates, 3 * row + at, size, count)
            memory = forget * simd.load(c, at, WIDTH, count) + admit * candidate
            simd.store(new_c, at, memory, count)
            simd.store(h, at, emit * tanh(memory), count)


@kernel
def _backward(
    task: int,
    span: int,
    size: int,
    grad_h: Input,
    grad_new_c: Input,
    gates: Input,
    c: Input,
    grad_gates: Output,
    grad_c: Output,
) -> None:
    for row in range(task * span, min(task * span + span, len(c)), size):
        for at in range(row, row + size, WIDTH):
            count, first = row + size - at, 3 * row + at
            admit, forget, candidate, emit = _gates(gates, first, size, count)
            old = simd.load(c, at, WIDTH, count)
            squashed = tanh(forget * old + admit * candidate)
            emitted = simd.load(grad_h, at, WIDTH, count) * emit
            total = simd.load(grad_new_c, at, WIDTH, count) + emitted * (1 - squashed * squashed)
            admitted, kept = total * admit, total * forget
            simd.store(grad_gates, first, admitted * candidate * (1 - admit), count)
            simd.store(grad_gates, first + size, kept * old * (1 - forget), count)
            simd.store(grad_gates, first + 2 * size, admitted * (1 - candidate * candidate), count)
            simd.store(grad_gates, first + 3 * size, emitted * squashed * (1 - emit), count)
            simd.store(grad_c, at, kept, count)
