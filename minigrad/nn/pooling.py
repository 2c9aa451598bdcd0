"""Pooling layers with a window of fixed size."""

from inspect import Parameter
from typing import Any

from minigrad.nn.function_layer import FunctionLayer
from minigrad.nn.images import batch_optional, read_format
from minigrad.nn.layer import UNSUPPORTED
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

    @classmethod
    def _arguments(cls, settings: list[Parameter]) -> list[Parameter]:
        *positional, data_format = settings
        name = vars(cls._function)["lacking"]
        lacking = Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=UNSUPPORTED[name])
        positional.insert(-1 if name == "return_indices" else len(positional), lacking)
        return [*positional, data_format.replace(default=None, annotation=str | None)]

    def _check(self, settings: dict[str, Any]) -> None:
        self.stride = self.kernel_size if settings["stride"] is None else settings["stride"]
        rank = vars(self._function)["rank"]
        self.data_format = read_format(type(self).__name__, settings["data_format"], rank)


class MaxPool1d(_Pool, function=max_pool1d):
    """`mg.max_pool1d` as a layer."""


class MaxPool2d(_Pool, function=max_pool2d):
    """`mg.max_pool2d` as a layer.

    >>> mg.nn.MaxPool2d(2)(mg.arange(8.0).reshape(1, 1, 2, 4))
    Tensor([[[[5., 7.]]]])
    """


class MaxPool3d(_Pool, function=max_pool3d):
    """`mg.max_pool3d` as a layer."""


class AvgPool1d(_Pool, function=avg_pool1d):
    """`mg.avg_pool1d` as a layer."""


class AvgPool2d(_Pool, function=avg_pool2d):
    """`mg.avg_pool2d` as a layer."""


class AvgPool3d(_Pool, function=avg_pool3d):
    """`mg.avg_pool3d` as a layer."""
