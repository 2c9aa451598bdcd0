"""An LSTM's cell as one op: as fourteen small ones, its time would go to Python."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.engine import Array, Size, Spec
from minigrad.ops.activation import sigmoid
from minigrad.ops.registry import op

Pair = tuple[Array, Array]


def _quarters(gates: Array) -> list[Array]:
    """The four gates lie side by side on the last axis, in PyTorch's order."""
    units = gates.shape[-1] // 4
    return [gates[..., k * units : (k + 1) * units] for k in range(4)]


class Cell:
    """One step from the memory `c`, given the gates before their activations."""

    def __init__(self, gates: Array, c: Array, sigmoid: Callable[[Array], Array]) -> None:
        i, f, g, o = _quarters(gates)
        self.input_gate, self.forget_gate, self.output_gate = sigmoid(i), sigmoid(f), sigmoid(o)
        self.candidate = np.tanh(g)
        self.new_c = self.forget_gate * c + self.input_gate * self.candidate
        self.tanh_c = np.tanh(self.new_c)

    def grad_of_memory(self, grad_h: Array, grad_new_c: Array) -> Array:
        """The whole gradient of the new memory, which also goes into `h`."""
        return grad_new_c + grad_h * self.output_gate * (1 - self.tanh_c * self.tanh_c)


@op(outputs=2, keeps=("gates", "c"), along=-1, passes=16)
def lstm_cell(gates: Array, c: Array) -> Pair:
    """The new `h` and `c`. `gates` is (..., 4 * units), before the activations."""
    cell = Cell(gates, c, sigmoid.forward)
    return cell.output_gate * cell.tanh_c, cell.new_c


@lstm_cell.backward("gates", "c")
def lstm_cell_backward(grad: Pair, out: Pair, gates: Array, c: Array, needed: set[str]) -> Any:
    return lstm_cell_grad(*grad, gates, c, chained="c" in needed)


lstm_cell.shape(lambda gates, c: (c, c))
lstm_cell.cost(lambda out, gates, c: 18 * c.size)


@op(outputs=2, keeps=("grad_h", "grad_new_c", "gates", "c"), along=-1, passes=64)
def lstm_cell_grad(
    grad_h: Array, grad_new_c: Array, gates: Array, c: Array, *, chained: bool
) -> Pair:
    """The gradients of `gates` and `c`. The latter goes on to an earlier step if `chained`.

    A unit that gets no gradient sends none, even if it is NaN, as when `where` leaves out padding.
    That hides no fault, since the cell's slopes are finite wherever its inputs are.
    """
    cell = Cell(gates, c, sigmoid.forward)
    total = cell.grad_of_memory(grad_h, grad_new_c)
    grads = [
        total * cell.candidate * cell.input_gate * (1 - cell.input_gate),
        total * c * cell.forget_gate * (1 - cell.forget_gate),
        total * cell.input_gate * (1 - cell.candidate * cell.candidate),
        grad_h * cell.tanh_c * cell.output_gate * (1 - cell.output_gate),
        total * cell.forget_gate,
    ]
    is_used = (grad_h != 0) | (grad_new_c != 0)
    *grad_gates, grad_c = (np.where(is_used, grad, 0) for grad in grads)
    return np.concatenate(grad_gates, -1), grad_c


@lstm_cell_grad.backward("grad_h", "grad_new_c", "gates", "c")
def lstm_cell_grad_backward(grad: Pair, out: Pair, *inputs: Array, chained: bool) -> Any:
    """In the usual letters: gates i, f, g and o, each with its slope d, and t = tanh(new c)."""
    grad_h, grad_new_c, gates, c = inputs
    cell = Cell(gates, c, sigmoid)
    i, f, g, o, t = cell.input_gate, cell.forget_gate, cell.candidate, cell.output_gate, cell.tanh_c
    di, df, dg, do, dt = i * (1 - i), f * (1 - f), 1 - g * g, o * (1 - o), 1 - t * t
    # `grad` is a direction in which `gates` and `c` move. This is how `h` and the new `c` follow.
    (vi, vf, vg, vo), vc = _quarters(grad[0]), grad[1]
    c_change = vi * di * g + vg * dg * i + vf * df * c + vc * f
    h_change = c_change * dt * o + vo * do * t
    # The rest is the gradient of `grad_h * h_change + grad_new_c * c_change`.
    total = cell.grad_of_memory(grad_h, grad_new_c)
    through_t = grad_h * dt * (vo * do - 2 * t * o * c_change)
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
