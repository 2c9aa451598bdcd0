"""Recurrent cells: one step of an RNN, an LSTM or a GRU.

Each kind of step takes the input and the hidden state after their linear maps, so that the
layers of `recurrent.py` can map the inputs of all steps in one product.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar

from minigrad.autograd.spec import DType
from minigrad.engine import ArrayLike, Shape, Tensor, as_constant, as_tensor, same, same_shape
from minigrad.frontend import check_choice
from minigrad.nn import init
from minigrad.nn.function_layer import with_arguments_of
from minigrad.nn.layer import Layer, shape_error
from minigrad.ops.functions import relu, tanh, zeros
from minigrad.ops.nn.gru import gru_cell
from minigrad.ops.nn.linear import operands
from minigrad.ops.nn.lstm import lstm_cell
from minigrad.ops.nn.recurrent_linear import recurrent_linear
from minigrad.ops.shape import in_common_dtype

__all__ = ["GRUCell", "LSTMCell", "RNNCell"]

State = tuple[Tensor, ...]  # (h,), or an LSTM's (h, c)


class Gated(Layer):
    """What the cells and the layers over sequences share: their parameters and their state."""

    _gates: ClassVar[int]  # their weights are stacked, so that one product serves them all
    _has_cell_state = False
    _adds_maps = True  # whether a step reads only the sum of `from_x` and `from_h`
    proj_size = 0

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.input_size = self._read_size("input_size", input_size)
        self.hidden_size = self._read_size("hidden_size", hidden_size)
        self.bias = bool(bias)

    def _add_parameters(self, suffix: str, columns: int, device: str | None, dtype: DType) -> None:
        rows, width = self._gates * self.hidden_size, self.proj_size or self.hidden_size
        shapes: dict[str, Shape] = {"weight_ih": (rows, columns), "weight_hh": (rows, width)}
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if self.proj_size:
            shapes |= {"weight_hr": (width, self.hidden_size)}
        for name, shape in shapes.items():
            setattr(self, name + suffix, self._new_parameter(shape, device, dtype))

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _step(self, from_x: Tensor, from_h: Tensor, state: State) -> State:
        raise NotImplementedError

    def _read_state(self, x: Tensor, hx: Any, leading: Shape, dtype: DType) -> State:
        """`hx` as a State, with zeros for what is None."""
        name, state = type(self).__name__, []
        parts = hx if self._has_cell_state and hx is not None else [hx] * (1 + self._has_cell_state)
        if self._has_cell_state and not (isinstance(parts, (tuple, list)) and len(parts) == 2):
            raise TypeError(f"{name}: the state is a pair (h, c), got {type(hx).__name__}.")
        for part, width in zip(parts, (self.proj_size or self.hidden_size, self.hidden_size)):
            shape = (*leading, width)
            part = as_constant(zeros(shape, dtype, device=x.device)) if part is None else part
            state.append(as_tensor(part))
            if not same_shape(state[-1].shape, shape):
                expected = f"a state of shape {shape} for an input of shape {x.shape}"
                raise shape_error(name, expected, state[-1])
        return tuple(state)


NONLINEARITIES: dict[str, Callable[[Tensor], Tensor]] = {"tanh": tanh, "relu": relu}


class RNNStep(Gated):
    """It comes first among the bases, and hands the other arguments to a cell or a layer."""

    _gates = 1

    def __init__(self, nonlinearity: str = "tanh", **others: Any) -> None:
        super().__init__(**others)
        check_choice(type(self).__name__, "nonlinearity", nonlinearity, NONLINEARITIES)
        self.nonlinearity = nonlinearity

    def _step(self, from_x: Tensor, from_h: Tensor, state: State) -> State:
        return (NONLINEARITIES[self.nonlinearity](from_x + from_h),)


class LSTMStep(Gated):
    _gates, _has_cell_state = 4, True

    def _step(self, from_x: Tensor, from_h: Tensor, state: State) -> State:
        return tuple(lstm_cell(*in_common_dtype(from_x + from_h, state[1])))


class GRUStep(Gated):
    _gates, _adds_maps = 3, False

    def _step(self, from_x: Tensor, from_h: Tensor, state: State) -> State:
        return (gru_cell(from_x, from_h, state[0]),)


class _Cell(Gated):
    weight_ih: Tensor
    weight_hh: Tensor

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_parameters("", input_size, device, dtype)
        if not bias:
            self.bias_ih = self.bias_hh = None
        self.reset_parameters()

    def forward(self, input: ArrayLike, hx: Any = None) -> Any:
        x = as_tensor(input)
        if x.ndim not in (1, 2) or not same(x.shape[-1], self.input_size):
            step = f"one step, of shape (N, {self.input_size}) or ({self.input_size},)"
            raise shape_error(type(self).__name__, step, x, "Loop over the steps of a sequence.")
        state = self._read_state(x, hx, x.shape[:-1], self.weight_hh.dtype)
        from_x = recurrent_linear(*operands(x, self.weight_ih, self.bias_ih))
        from_h = recurrent_linear(*operands(state[0], self.weight_hh, self.bias_hh))
        state = self._step(from_x, from_h, state)
        return state if self._has_cell_state else state[0]


class RNNCell(RNNStep, _Cell):
    """One step of an Elman network: `h = cell(x, h)`, from zeros by default.

    >>> mg.nn.RNNCell(3, 5)(mg.ones((2, 3), "float32")).shape
    (2, 5)
    """

    __init__ = with_arguments_of(_Cell.__init__, nonlinearity="device")(RNNStep.__init__)


class LSTMCell(_Cell, LSTMStep):
    """One step of a long short-term memory: `h, c = cell(x, (h, c))`, from zeros by default.

    >>> h, c = mg.nn.LSTMCell(3, 5)(mg.ones((2, 3), "float32"))
    >>> h.shape, c.shape
    ((2, 5), (2, 5))
    """


class GRUCell(_Cell, GRUStep):
    """One step of a gated recurrent unit: `h = cell(x, h)`, from zeros by default.

    >>> mg.nn.GRUCell(3, 5)(mg.ones((2, 3), "float32")).shape
    (2, 5)
    """
