"""An LSTM's cell as one op: as fourteen small ones, its time would go to Python."""

from typing import Any

import numpy as np

from minigrad.autograd.op import Array
from minigrad.autograd.spec import Size, Spec
from minigrad.kernels import choose
from minigrad.kernels.lstm import Cell, quarters
from minigrad.ops.activation import sigmoid
from minigrad.ops.registry import op

Pair = tuple[Array, Array]


@op(outputs=2, keeps=("gates", "c"))
def lstm_cell(gates: Array, c: Array) -> Pair:
    """The new `h` and `c`. `gates` is (..., 4 * units), before the activations."""
    return choose(16 * gates.size, c.dtype).lstm_cell(gates, c)


@lstm_cell.backward("gates", "c")
def lstm_cell_backward(grad: Pair, out: Pair, gates: Array, c: Array, needed: set[str]) -> Any:
    return lstm_cell_grad(*grad, gates, c, chained="c" in needed)


lstm_cell.shape(lambda gates, c: (c, c))
lstm_cell.cost(lambda out, gates, c: 18 * c.size)


@op(outputs=2, keeps=("grad_h", "grad_new_c", "gates", "c"))
def lstm_cell_grad(
    grad_h: Array, grad_new_c: Array, gates: Array, c: Array, *, chained: bool
) -> Pair:
    """The gradients of `gates` and `c`. The latter goes on to an earlier step if `chained`.

    A unit that gets no gradient sends none, even if it is NaN, as when `where` leaves out padding.
    That hides no fault, since the cell's slopes are finite wherever its inputs are.
    """
    kernels = choose(16 * gates.size, c.dtype)
    grad_gates, grad_c = kernels.lstm_cell_grad(grad_h, grad_new_c, gates, c)
    if not np.isnan(grad_gates).any():
        return grad_gates, grad_c
    is_used = (grad_h != 0) | (grad_new_c != 0)
    return np.where(np.tile(is_used, 4), grad_gates, 0), np.where(is_used, grad_c, 0)


@lstm_cell_grad.backward("grad_h", "grad_new_c", "gates", "c")
def lstm_cell_grad_backward(grad: Pair, out: Pair, *inputs: Array, chained: bool) -> Any:
    """In the usual letters: gates i, f, g and o, each with its slope d, and t = tanh(new c)."""
    (grad_h, grad_new_c, gates, c), parts = inputs, quarters(inputs[3].shape[-1])
    cell = Cell([gates[part] for part in parts], c, sigmoid, np.tanh)
    i, f, g, o, t = cell.admit, cell.forget, cell.candidate, cell.emit, cell.squashed
    di, df, dg, do, dt = i * (1 - i), f * (1 - f), 1 - g * g, o * (1 - o), 1 - t * t
    # `grad` is a direction in which `gates` and `c` move. This is how `h` and the new `c` follow.
    (vi, vf, vg, vo), vc = (grad[0][part] for part in parts), grad[1]
    c_change = vi * di * g + vg * dg * i + vf * df * c + vc * f
    h_change = c_change * dt * o + vo * do * t
    # The rest is the gradient of `grad_h * h_change + grad_new_c * c_change`.
    total, through_t = (
        cell.total(grad_h, grad_new_c),
        grad_h * dt * (vo * do - 2 * t * o * c_change),
    )
    of_gates = [
        di * (through_t * g + total * (vi * g * (1 - 2 * i) + vg * dg)),
        df * (through_t * c + total * (vf * c * (1 - 2 * f) + vc)),
        dg * (through_t * i + total * (vi * di - 2 * vg * g * i)),
        do * grad_h * (c_change * dt + vo * t * (1 - 2 * o)),
    ]
    return h_change, c_change, np.concatenate(of_gates, -1), through_t * f + total * vf * df


lstm_cell_grad.shape(lambda grad_h, grad_new_c, gates, c, chained: (gates, c))


@lstm_cell_grad.cost
def lstm_cell_grad_cost(out: tuple[Spec, Spec], *inputs: Spec, chained: bool) -> Size:
    """As if forward's activations were kept. A link to an earlier step is a product and a sum."""
    return (24 + 2 * chained) * out[1].size
