"""Batch norm, which standardises each channel, and layer and RMS norm, for each example."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from minigrad.autograd.spec import DType, Shape, same, same_shape
from minigrad.engine import ArrayLike, Tensor, array_of, as_tensor, assign, upkeep
from minigrad.nn import init
from minigrad.nn.images import read_format
from minigrad.nn.layer import Layer, shape_error
from minigrad.nn.parameter import Parameter
from minigrad.ops.arguments import check_floats, check_shape
from minigrad.ops.creation import read_shape
from minigrad.ops.functions import full
from minigrad.ops.nn.batch_norm import batch_norm
from minigrad.ops.nn.standardise import standardise

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "LayerNorm", "RMSNorm"]

_STATISTICS = {"running_mean": 0, "running_var": 1, "num_batches_tracked": 0}  # as they start


class Norm(Layer):
    """After standardising, a norm layer may scale by `weight` and shift by `bias`."""

    weight: Parameter | None
    bias: Parameter | None

    def __init__(
        self, shape: Shape, scale: bool, shift: bool, device: str | None, dtype: DType
    ) -> None:
        super().__init__()
        weight, bias = (self._new_parameter(shape, device, dtype) for _ in range(2))
        self.weight = weight if scale else None
        self.bias = bias if scale and shift else None

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class ChannelNorm(Norm):
    """It has a scale and a shift for each channel, and may keep their running averages."""

    _rank: ClassVar[int]
    _input_ranks: ClassVar[tuple[int, ...]]
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: str | None = None,
        dtype: DType = None,
        *,
        bias: bool = True,
        data_format: str | None = None,
    ) -> None:
        self.num_features = self._read_size("num_features", num_features)
        super().__init__((num_features,), affine, bias, device, dtype)
        self.eps, self.momentum = eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self.data_format = read_format(type(self).__name__, data_format, self._rank)
        for name, start in _STATISTICS.items():
            shape, kind = ((), "int64") if name == "num_batches_tracked" else (num_features, dtype)
            tensor = full(shape, start, kind or "float32", device=device)
            self.register_buffer(name, tensor if track_running_stats else None)
        super().reset_parameters()

    def reset_running_stats(self) -> None:
        for name, start in _STATISTICS.items():
            if (buffer := getattr(self, name)) is not None:
                init.constant_(buffer, start)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input(self, x: Tensor, axis: int) -> None:
        if x.ndim not in self._input_ranks or not same(x.shape[axis], self.num_features):
            axes = " or ".join(map(str, self._input_ranks))
            expected = f"{self.data_format} with {self.num_features} channels and {axes} axes"
            mend = "For another order of axes pass data_format."
            raise shape_error(type(self).__name__, expected, x, mend)


class _BatchNorm(ChannelNorm):
    def forward(self, input: ArrayLike) -> Tensor:
        x, axis = as_tensor(input), 1 if self.data_format[1] == "C" else -1
        self._check_input(x, axis)
        mean, var, count = self.running_mean, self.running_var, self.num_batches_tracked
        if self.training and not self.track_running_stats:
            mean = var = count = None
        with upkeep():
            seen = count + 1 if count is not None and self.training else None
            average = 1.0 if seen is None or self.momentum is not None else 1 / seen
        momentum = average if self.momentum is None else self.momentum
        from_batch = self.training or mean is None
        affine = self.weight, self.bias
        out = batch_norm(x, mean, var, *affine, from_batch, momentum, self.eps, axis=axis)
        if count is not None and seen is not None:
            assign(count, array_of(seen))
        return out


class BatchNorm1d(_BatchNorm):
    """`BatchNorm2d` for (N, C), and for sequences as "NCW" or "NWC"."""

    _rank, _input_ranks = 1, (2, 3)


class BatchNorm2d(_BatchNorm):
    """Standardises each channel: by the batch in training, by running averages in evaluation.

    >>> layer = mg.nn.BatchNorm2d(1)
    >>> layer(np.float32([[[[0, 20]]]])).round(3).tolist(), layer.running_mean.tolist()
    ([[[[-1.0, 1.0]]]], [1.0])
    """

    _rank, _input_ranks = 2, (4,)


class BatchNorm3d(_BatchNorm):
    """`BatchNorm2d` for volumes, as "NCDHW" or "NDHWC"."""

    _rank, _input_ranks = 3, (5,)


def _normalise(
    x: Tensor, sizes: int | Sequence[int], weight: Any, bias: Any, eps: float | None, centre: bool
) -> Tensor:
    """Layer norm or, without `centre`, RMS norm."""
    name = "layer_norm" if centre else "rms_norm"
    shape = read_shape(name, sizes)
    if not shape or not same_shape(x.shape[-len(shape) :], shape):
        raise ValueError(f"{name}: expected a shape that ends in {shape}, got {x.shape}.")
    for role, given in ("a weight", weight), ("a bias", bias):
        if given is not None:
            check_shape(name, role, as_tensor(given).shape, shape)
    check_floats(name, x)
    if x.dtype == np.float16:  # its squares overflow at 256
        return _normalise(x.astype(np.float32), shape, weight, bias, eps, centre).astype(x.dtype)
    eps = float(np.finfo(x.dtype).eps if eps is None else eps)
    out = standardise(x, axes=tuple(range(x.ndim - len(shape), x.ndim)), eps=eps, centre=centre)
    out = out if weight is None else out * weight
    return out if bias is None else out + bias


def layer_norm(
    input: ArrayLike,
    normalized_shape: int | Sequence[int],
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise over the last axes, whose sizes are `normalized_shape`; then scale and shift.

    >>> mg.nn.functional.layer_norm([[1.0, 3.0], [7.0, 7.0]], 2).round(3).tolist()
    [[-1.0, 1.0], [0.0, 0.0]]
    """
    return _normalise(as_tensor(input), normalized_shape, weight, bias, eps, centre=True)


class _ExampleNorm(Norm):
    """It works over the last axes of each example, whose sizes are `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: str | None = None,
        dtype: DType = None,
    ) -> None:
        self.normalized_shape = read_shape(type(self).__name__, normalized_shape, least=1)
        super().__init__(self.normalized_shape, elementwise_affine, bias, device, dtype)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.reset_parameters()


class LayerNorm(_ExampleNorm):
    """`layer_norm` with a scale and a shift to train."""

    def forward(self, input: ArrayLike) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


def rms_norm(
    input: ArrayLike,
    normalized_shape: int | Sequence[int],
    weight: ArrayLike | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divide by the root mean square over the last axes; then scale.

    `eps` is by default the machine epsilon of the input's dtype, or of float32 for float16.

    >>> mg.nn.functional.rms_norm([[1.0, 7.0]], 2)
    Tensor([[0.2, 1.4]])
    """
    return _normalise(as_tensor(input), normalized_shape, weight, None, eps, centre=False)


class RMSNorm(_ExampleNorm):
    """`rms_norm` with a scale to train."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, False, device, dtype)  # type: ignore[arg-type]

    def forward(self, input: ArrayLike) -> Tensor:
        return rms_norm(input, self.normalized_shape, self.weight, self.eps)
