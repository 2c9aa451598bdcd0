"""Recurrent cells: one step of an RNN, an LSTM or a GRU.

Each step function takes the input and the hidden state after their linear maps, so that the
layers of `recurrent.py` can map the inputs of all steps in one product.
"""

import math
from typing import ClassVar

import numpy as np

from minigrad.autograd.op import Array
from minigrad.autograd.spec import Shape, same, same_shape
from minigrad.autograd.tensor import Tensor, as_tensor
from minigrad.nn import init
from minigrad.nn.layer import DType, Layer
from minigrad.ops.activation import sigmoid
from minigrad.ops.assemble import split
from minigrad.ops.clamp import relu
from minigrad.ops.creation import zeros
from minigrad.ops.elementary import tanh
from minigrad.ops.nn.linear import linear
from minigrad.ops.nn.lstm import lstm_cell
from minigrad.ops.registry import ArrayLike

__all__ = ["GRUCell", "LSTMCell", "RNNCell"]


def rnn_step(from_x: Tensor, from_h: Tensor, nonlinearity: str) -> Tensor:
    return (tanh if nonlinearity == "tanh" else relu)(from_x + from_h)


def lstm_step(from_x: Tensor, from_h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    gates = from_x + from_h
    if gates.dtype != c.dtype:
        dtype = np.result_type(gates.dtype, c.dtype)
        gates, c = gates.astype(dtype), c.astype(dtype)
    h, c = lstm_cell(gates, c)
    return h, c


def gru_step(from_x: Tensor, from_h: Tensor, h: Tensor) -> Tensor:
    reset_x, update_x, new_x = split(from_x, 3, axis=-1)
    reset_h, update_h, new_h = split(from_h, 3, axis=-1)
    reset, update = sigmoid(reset_x + reset_h), sigmoid(update_x + update_h)
    candidate = tanh(new_x + reset * new_h)
    return candidate + update * (h - candidate)


class Gated(Layer):
    """What the cells and the layers over sequences share."""

    _gates: ClassVar[int]  # their weights are stacked, so that one product serves them all
    hidden_size: int

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _read_nonlinearity(self, value: str) -> str:
        if value not in ("tanh", "relu"):
            raise ValueError(
                f"{type(self).__name__}: nonlinearity must be 'tanh' or 'relu', got {value!r}."
            )
        return value

    def _read_pair(self, hx: tuple[Array, Array] | None) -> tuple[Array | None, Array | None]:
        if hx is not None and not (isinstance(hx, (tuple, list)) and len(hx) == 2):
            raise TypeError(
                f"{type(self).__name__}: the state is a pair (h, c), got {type(hx).__name__}."
            )
        return hx or (None, None)

    def _read_state(
        self, x: Tensor, state: ArrayLike | None, shape: Shape, weight: Tensor
    ) -> Tensor:
        tensor = zeros(shape, weight.dtype) if state is None else as_tensor(state)
        if not same_shape(tensor.shape, shape):
            raise ValueError(
                f"{type(self).__name__}: an input of shape {x.shape} needs a state of shape "
                f"{shape}, got {tensor.shape}."
            )
        return tensor


class _Cell(Gated):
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

    def _read_input(self, input: ArrayLike) -> Tensor:
        x = as_tensor(input)
        if x.ndim not in (1, 2) or not same(x.shape[-1], self.input_size):
            raise ValueError(
                f"{type(self).__name__}: expected one step, of shape (N, {self.input_size}) or "
                f"({self.input_size},), got {x.shape}. Loop over the steps of a sequence."
            )
        return x

    def _read_hidden(self, x: Tensor, state: ArrayLike | None) -> Tensor:
        return self._read_state(x, state, (*x.shape[:-1], self.hidden_size), self.weight_hh)

    def _map(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        return linear(x, self.weight_ih, self.bias_ih), linear(h, self.weight_hh, self.bias_hh)


class RNNCell(_Cell):
    """One step of an Elman network: `h = cell(x, h)`, from zeros by default.

    >>> mg.nn.RNNCell(3, 5)(mg.ones((2, 3), "float32")).shape
    (2, 5)
    """

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: object = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = self._read_nonlinearity(nonlinearity)

    def forward(self, input: ArrayLike, hx: ArrayLike | None = None) -> Tensor:
        x = self._read_input(input)
        return rnn_step(*self._map(x, self._read_hidden(x, hx)), self.nonlinearity)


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
        x = self._read_input(input)
        h, c = (self._read_hidden(x, state) for state in self._read_pair(hx))
        return lstm_step(*self._map(x, h), c)


class GRUCell(_Cell):
    """One step of a gated recurrent unit: `h = cell(x, h)`, from zeros by default.

    >>> mg.nn.GRUCell(3, 5)(mg.ones((2, 3), "float32")).shape
    (2, 5)
    """

    _gates = 3

    def forward(self, input: ArrayLike, hx: ArrayLike | None = None) -> Tensor:
        x = self._read_input(input)
        h = self._read_hidden(x, hx)
        return gru_step(*self._map(x, h), h)
