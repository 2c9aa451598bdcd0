"""Pooling layers with a window of fixed size."""

from typing import Any

from minigrad.frontend import arguments_in
from minigrad.kernels import IntOrInts, Padding
from minigrad.nn.function_layer import FunctionLayer
from minigrad.nn.images import batch_optional, read_format
from minigrad.ops.nn import pool

__all__ = ["AvgPool1d", "AvgPool2d", "AvgPool3d", "MaxPool1d", "MaxPool2d", "MaxPool3d"]

max_pool1d = batch_optional(pool.max_pool1d, 1, lacking="return_indices")
max_pool2d = batch_optional(pool.max_pool2d, 2, lacking="return_indices")
max_pool3d = batch_optional(pool.max_pool3d, 3, lacking="return_indices")
avg_pool1d = batch_optional(pool.avg_pool1d, 1, lacking="divisor_override")
avg_pool2d = batch_optional(pool.avg_pool2d, 2, lacking="divisor_override")
avg_pool3d = batch_optional(pool.avg_pool3d, 3, lacking="divisor_override")


class _Pool(FunctionLayer):
    """As in PyTorch, these layers order their arguments otherwise than their functions do."""

    def _keep(self, settings: dict[str, Any]) -> None:
        super()._keep(settings)
        self.stride = self.kernel_size if settings["stride"] is None else settings["stride"]
        rank = vars(self._function)["rank"]
        self.data_format = read_format(type(self).__name__, settings["data_format"], rank)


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
        super().__init__(**arguments_in(locals()))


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
        super().__init__(**arguments_in(locals()))


class MaxPool1d(_MaxPool, function=max_pool1d):
    """`mg.max_pool1d` as a layer."""


class MaxPool2d(_MaxPool, function=max_pool2d):
    """`mg.max_pool2d` as a layer.

    >>> mg.nn.MaxPool2d(2)(mg.arange(8.0).reshape(1, 1, 2, 4))
    Tensor([[[[5., 7.]]]])
    """


class MaxPool3d(_MaxPool, function=max_pool3d):
    """`mg.max_pool3d` as a layer."""


class AvgPool1d(_AvgPool, function=avg_pool1d):
    """`mg.avg_pool1d` as a layer."""


class AvgPool2d(_AvgPool, function=avg_pool2d):
    """`mg.avg_pool2d` as a layer."""


class AvgPool3d(_AvgPool, function=avg_pool3d):
    """`mg.avg_pool3d` as a layer."""
