"""Recurrent layers: the steps of `cells.py`, run over whole sequences."""

from typing import Any

from minigrad.engine import ArrayLike, DType, Tensor, as_tensor, same
from minigrad.frontend import require, warn_user
from minigrad.nn.cells import Gated, GRUStep, LSTMStep, RNNStep, State
from minigrad.nn.dropout import dropout, read_probability
from minigrad.nn.function_layer import with_arguments_of
from minigrad.nn.layer import shape_error
from minigrad.ops.functions import concatenate, stack
from minigrad.ops.nn.linear import linear, operands
from minigrad.ops.nn.recurrent_linear import recurrent_linear
from minigrad.ops.shape import in_common_dtype
from minigrad.transforms.scan_op import run_turns

__all__ = ["GRU", "LSTM", "RNN"]


class _Recurrent(Gated):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self.num_layers = self._read_size("num_layers", num_layers)
        self.batch_first, self.bidirectional = batch_first, bidirectional
        self.dropout = read_probability(type(self).__name__, dropout)
        if dropout and num_layers == 1:
            message = "dropout acts between layers, so with num_layers=1 it does nothing."
            warn_user(f"{type(self).__name__}: {message}")
        between = (self.proj_size or hidden_size) * len(self._suffixes(0))  # what a layer passes on
        for layer in range(num_layers):
            for suffix in self._suffixes(layer):
                self._add_parameters(suffix, between if layer else input_size, device, dtype)
        self.reset_parameters()

    def flatten_parameters(self) -> None:
        """Does nothing, as on PyTorch's CPU: it packs the weights for cuDNN."""

    def _suffixes(self, layer: int) -> list[str]:
        """How the names of a layer's parameters end, for each direction."""
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def _scan(self, x: Tensor, state: State, suffix: str) -> tuple[Tensor, State]:
        """One layer in one direction, with time on axis 0: the outputs, and the last state."""
        weight_ih, bias_ih, weight_hh, bias_hh, weight_hr = (
            getattr(self, name + suffix, None)
            for name in ("weight_ih", "bias_ih", "weight_hh", "bias_hh", "weight_hr")
        )
        assert weight_ih is not None and weight_hh is not None
        if self._adds_maps and bias_ih is not None and bias_hh is not None:  # one serves for both
            bias_ih, bias_hh = bias_ih + bias_hh, None
        from_xs = linear(x, weight_ih, bias_ih)  # one product for all steps
        from_xs, weight_hh, bias_hh, *start = in_common_dtype(from_xs, weight_hh, bias_hh, *state)
        # Through a view of its own, the weight's gradient is summed as soon as the steps are swept.
        weight_hh = operands(start[0], weight_hh, bias_hh)[1].reshape(weight_hh.shape)

        def turn(state: list[Tensor], slices: list[Tensor]) -> list[Tensor]:
            from_h = recurrent_linear(state[0], weight_hh, bias_hh)
            h, *rest = self._step(slices[0], from_h, tuple(state))
            h = h if weight_hr is None else linear(h, weight_hr)
            return [h, *rest, h]

        # This is `scan` without its checks of each turn's results, which a layer does not need.
        is_reversed = suffix.endswith("reverse")
        *last, outputs = run_turns(turn, start, [from_xs], from_xs.shape[0], is_reversed)
        return outputs, tuple(last)

    def _time_major(self, x: Tensor) -> Tensor:
        name, size = type(self).__name__, self.input_size
        if x.ndim not in (2, 3) or not same(x.shape[-1], size):
            shapes = f"({'N, L' if self.batch_first else 'L, N'}, {size}) or (L, {size})"
            raise shape_error(name, f"{shapes} with batch_first={self.batch_first}", x)
        x = self._swap(x)
        require(name, x.shape[0] != 0, "a sequence", "at least one step long", x.shape[0])
        return x

    def _swap(self, x: Tensor) -> Tensor:
        return x.swapaxes(0, 1) if self.batch_first and x.ndim == 3 else x

    def forward(self, input: ArrayLike, hx: Any = None) -> tuple[Tensor, Any]:
        input = as_tensor(input)
        x = self._time_major(input)
        leading = (self.num_layers * len(self._suffixes(0)), *x.shape[1:-1])
        first = self._read_state(input, hx, leading, next(self.parameters()).dtype)
        starts = zip(*first)  # a State for each layer and direction
        ends: list[State] = []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training and layer > 0)
            outputs, states = zip(*(self._scan(x, next(starts), s) for s in self._suffixes(layer)))
            x = concatenate(outputs, -1) if self.bidirectional else outputs[0]
            ends += states
        last = tuple(stack(parts) for parts in zip(*ends))
        return self._swap(x), last if self._has_cell_state else last[0]


class RNN(RNNStep, _Recurrent):
    """An Elman network over a sequence: `outputs, h = rnn(x, h)`. Its shapes are those of `GRU`."""

    __init__ = with_arguments_of(_Recurrent.__init__, nonlinearity="bias")(RNNStep.__init__)


class GRU(_Recurrent, GRUStep):
    """Gated recurrent units over a sequence: `outputs, h = gru(x, h)`, from zeros by default.

    `x` is (L, N, input_size), or (N, L, input_size) if `batch_first`. Either way `h` is
    (num_layers * directions, N, hidden_size). For a single sequence, leave N out of both.

    >>> outputs, h = mg.nn.GRU(3, 5, bidirectional=True)(mg.ones((7, 4, 3), "float32"))
    >>> outputs.shape, h.shape
    ((7, 4, 10), (2, 4, 5))
    """


class LSTM(_Recurrent, LSTMStep):
    """A long short-term memory over a sequence: `outputs, (h, c) = lstm(x, (h, c))`.

    Its shapes are those of `GRU`. With `proj_size`, a linear map narrows `h` at every step.

    >>> outputs, (h, c) = mg.nn.LSTM(3, 5, batch_first=True)(mg.ones((4, 7, 3), "float32"))
    >>> outputs.shape, h.shape, c.shape
    ((4, 7, 5), (1, 4, 5), (1, 4, 5))
    """

    @with_arguments_of(_Recurrent.__init__, proj_size="device")
    def __init__(self, hidden_size: int, proj_size: int = 0, **others: Any) -> None:
        self.proj_size = 0 if proj_size == 0 else self._read_size("proj_size", proj_size)
        if proj_size and proj_size >= hidden_size:
            raise ValueError(f"LSTM: proj_size={proj_size} must be below {hidden_size=}.")
        super().__init__(hidden_size=hidden_size, **others)
