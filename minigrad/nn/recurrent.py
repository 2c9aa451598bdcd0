"""Recurrent cells: one step of an LSTM or a GRU. A Python loop makes the sequence."""

import math
from typing import ClassVar

from minigrad.autograd.op import Array
from minigrad.autograd.spec import same, same_shape
from minigrad.autograd.tensor import Tensor, as_tensor
from minigrad.nn import init
from minigrad.nn.layer import DType, Layer
from minigrad.ops.activation import sigmoid
from minigrad.ops.assemble import split
from minigrad.ops.creation import zeros
from minigrad.ops.elementary import tanh
from minigrad.ops.nn.linear import linear
from minigrad.ops.registry import ArrayLike


class _Cell(Layer):
    _gates: ClassVar[int]  # their weights are stacked, so that one product serves them all

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: object = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.input_size = self._read_size("input_size", input_size)
        self.hidden_size = self._read_size("hidden_size", hidden_size)
        self.bias, rows = bool(bias), self._gates * hidden_size
        self.weight_ih = self._new_parameter((rows, input_size), device, dtype)
        self.weight_hh = self._new_parameter((rows, hidden_size), device, dtype)
        self.bias_ih = self._new_parameter((rows,), device, dtype) if bias else None
        self.bias_hh = self._new_parameter((rows,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _read_input(self, input: ArrayLike) -> Tensor:
        x = as_tensor(input)
        if x.ndim not in (1, 2) or not same(x.shape[-1], self.input_size):
            raise ValueError(
                f"{type(self).__name__}: expected one step, of shape (N, {self.input_size}) or "
                f"({self.input_size},), got {x.shape}. Loop over the steps of a sequence."
            )
        return x

    def _read_state(self, x: Tensor, state: ArrayLike | None) -> Tensor:
        shape = (*x.shape[:-1], self.hidden_size)
        tensor = zeros(shape, self.weight_hh.dtype) if state is None else as_tensor(state)
        if not same_shape(tensor.shape, shape):
            raise ValueError(
                f"{type(self).__name__}: an input of shape {x.shape} needs a state of shape "
                f"{shape}, got {tensor.shape}."
            )
        return tensor


class LSTMCell(_Cell):
    """One step of a long short-term memory: `h, c = cell(x, (h, c))`, from zeros by default.

    >>> h, c = mg.nn.LSTMCell(3, 5)(mg.ones((2, 3), "float32"))
    >>> h.shape, c.shape
    ((2, 5), (2, 5))
    """

    _gates = 4

    def forward(
        self, input: ArrayLike, hx: tuple[Array, Array] | None = None
    ) -> tuple[Tensor, Tensor]:
        if hx is not None and not (isinstance(hx, (tuple, list)) and len(hx) == 2):
            raise TypeError(f"LSTMCell: the state is a pair (h, c), got {type(hx).__name__}.")
        x = self._read_input(input)
        h, c = (self._read_state(x, state) for state in hx or (None, None))
        gates = linear(x, self.weight_ih, self.bias_ih) + linear(h, self.weight_hh, self.bias_hh)
        admit, forget, candidate, emit = split(gates, 4, axis=-1)
        c = sigmoid(forget) * c + sigmoid(admit) * tanh(candidate)
        return sigmoid(emit) * tanh(c), c


class GRUCell(_Cell):
    """One step of a gated recurrent unit: `h = cell(x, h)`, from zeros by default.

    >>> mg.nn.GRUCell(3, 5)(mg.ones((2, 3), "float32")).shape
    (2, 5)
    """

    _gates = 3

    def forward(self, input: ArrayLike, hx: ArrayLike | None = None) -> Tensor:
        x = self._read_input(input)
        h = self._read_state(x, hx)
        reset_x, update_x, new_x = split(linear(x, self.weight_ih, self.bias_ih), 3, axis=-1)
        reset_h, update_h, new_h = split(linear(h, self.weight_hh, self.bias_hh), 3, axis=-1)
        reset, update = sigmoid(reset_x + reset_h), sigmoid(update_x + update_h)
        candidate = tanh(new_x + reset * new_h)
        return candidate + update * (h - candidate)
