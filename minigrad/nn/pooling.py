"""Pooling layers with a window of fixed size."""

from typing import ClassVar

from minigrad.autograd.tensor import Tensor
from minigrad.kernels.window import IntOrInts, Padding
from minigrad.nn.images import batch_optional, read_format
from minigrad.nn.layer import Layer, only_default
from minigrad.ops.nn import pool
from minigrad.ops.registry import ArrayLike

__all__ = ["AvgPool1d", "AvgPool2d", "AvgPool3d", "MaxPool1d", "MaxPool2d", "MaxPool3d"]

max_pool1d = batch_optional(pool.max_pool1d, 1, return_indices=False)
max_pool2d = batch_optional(pool.max_pool2d, 2, return_indices=False)
max_pool3d = batch_optional(pool.max_pool3d, 3, return_indices=False)
avg_pool1d = batch_optional(pool.avg_pool1d, 1, divisor_override=None)
avg_pool2d = batch_optional(pool.avg_pool2d, 2, divisor_override=None)
avg_pool3d = batch_optional(pool.avg_pool3d, 3, divisor_override=None)

_MAX_POOLS = {1: max_pool1d, 2: max_pool2d, 3: max_pool3d}
_AVG_POOLS = {1: avg_pool1d, 2: avg_pool2d, 3: avg_pool3d}


class _Pool(Layer):
    _rank: ClassVar[int]

    def __init__(
        self,
        kernel_size: IntOrInts,
        stride: IntOrInts | None,
        padding: Padding,
        ceil_mode: bool,
        data_format: str | None,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode
        self.data_format = read_format(type(self).__name__, data_format, self._rank)


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: IntOrInts,
        stride: IntOrInts | None = None,
        padding: Padding = 0,
        dilation: IntOrInts = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        *,
        data_format: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, data_format)
        only_default(type(self).__name__, "return_indices", return_indices, False)
        self.dilation = dilation

    def forward(self, input: ArrayLike) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return _MAX_POOLS[self._rank](input, *window, data_format=self.data_format)


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: IntOrInts,
        stride: IntOrInts | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool | None = None,
        divisor_override: int | None = None,
        *,
        data_format: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, data_format)
        only_default(type(self).__name__, "divisor_override", divisor_override, None)
        self.count_include_pad = count_include_pad

    def forward(self, input: ArrayLike) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad
        return _AVG_POOLS[self._rank](input, *window, data_format=self.data_format)


class MaxPool1d(_MaxPool):
    """`mg.max_pool1d` as a layer."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """`mg.max_pool2d` as a layer.

    >>> mg.nn.MaxPool2d(2)(mg.arange(8.0).reshape(1, 1, 2, 4))
    Tensor([[[[5., 7.]]]])
    """

    _rank = 2


class MaxPool3d(_MaxPool):
    """`mg.max_pool3d` as a layer."""

    _rank = 3


class AvgPool1d(_AvgPool):
    """`mg.avg_pool1d` as a layer."""

    _rank = 1


class AvgPool2d(_AvgPool):
    """`mg.avg_pool2d` as a layer."""

    _rank = 2


class AvgPool3d(_AvgPool):
    """`mg.avg_pool3d` as a layer."""

    _rank = 3
