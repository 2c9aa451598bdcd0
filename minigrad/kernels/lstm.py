"""The formulas of an LSTM's cell, for any values with arithmetic: arrays, Tensors or a compiler's.

The four gates lie side by side on the last axis, in PyTorch's order.
"""

from collections.abc import Callable, Sequence
from typing import Any

Values = Any
Activation = Callable[[Values], Values]


def quarters(size: int) -> list[tuple[Any, ...]]:
    """The index of each gate, if the cell has `size` units."""
    return [(..., slice(k * size, (k + 1) * size)) for k in range(4)]


class Cell:
    """One step from the memory `c`, given the four gates before their activations."""

    def __init__(
        self, gates: Sequence[Values], c: Values, sigmoid: Activation, tanh: Activation
    ) -> None:
        self.admit, self.forget, self.emit = (sigmoid(gates[k]) for k in (0, 1, 3))
        self.candidate, self.c = tanh(gates[2]), c
        self.new_c = self.forget * c + self.admit * self.candidate
        self.squashed = tanh(self.new_c)

    def outputs(self) -> tuple[Values, Values]:
        return self.emit * self.squashed, self.new_c

    def total(self, grad_h: Values, grad_new_c: Values) -> Values:
        """The whole gradient of the new memory, which also goes into `h`."""
        return grad_new_c + grad_h * self.emit * (1 - self.squashed * self.squashed)

    def grads(self, grad_h: Values, grad_new_c: Values) -> tuple[list[Values], Values]:
        """The gradients of the four gates, and that of `c`."""
        total = self.total(grad_h, grad_new_c)
        gates = [
            total * self.candidate * self.admit * (1 - self.admit),
            total * self.c * self.forget * (1 - self.forget),
            total * self.admit * (1 - self.candidate * self.candidate),
            grad_h * self.squashed * self.emit * (1 - self.emit),
        ]
        return gates, total * self.forget
